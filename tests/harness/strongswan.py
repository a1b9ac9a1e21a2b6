"""strongSwan with its userspace ESP (kernel-libipsec), which needs only a TUN device."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .errors import require_program
from .keys import PSK
from .lab import Site
from .polling import DEFAULT_TIMEOUT, wait_until
from .process import Process
from .sprat import ROOT
from .suites import SUITES

# strongSwan has no keyword for IDEA, and its plugins lack 192-bit Twofish and 96-bit SHA-256.
SHARED_SUITES = [suite for suite in SUITES if not re.search("idea|twofish192|sha256_96", suite)]

DAEMON_PLUGINS = "random nonce hmac kdf kernel-libipsec kernel-netlink socket-default vici"
CREDENTIAL_PLUGINS = "pem pkcs1 pkcs8 x509 pubkey"

# Part of strongswan.conf or swanctl.conf. A list is joined with commas, and None leaves a key out.
Section = Mapping[str, Any]


@dataclass(frozen=True)
class Release:
    charon: str
    swanctl: str
    plugins: str

    def require_programs(self) -> None:
        require_program(self.charon)
        require_program(self.swanctl)


SYSTEM_RELEASE = Release(
    "/usr/lib/ipsec/charon",
    "swanctl",
    f"openssl gcrypt ctr gcm {CREDENTIAL_PLUGINS} revocation constraints",
)
# Built by scripts/install-test-tools, for its ML-KEM.
VERSION_6 = Release(
    str(ROOT / "target/strongswan6/libexec/ipsec/charon"),
    str(ROOT / "target/strongswan6/sbin/swanctl"),
    "ml openssl",
)


class StrongSwan:
    """Runs charon with the connection `site` and the child `lan`, as a responder by default.

    `connection`, `child`, `swanctl` and `charon` are merged into the sections of those names;
    `swanctl` is the whole of swanctl.conf. `files` are written to that file's directory, under
    paths such as `x509/site.pem`, `x509ca/ca.pem`, `x509crl/ca.crl`, `private/site.pem` and
    `pubkey/peer.pem`. `text` replaces the generated swanctl.conf.
    """

    process: Process

    def __init__(
        self,
        site: Site,
        peer: Site,
        esp: str = "aes128gcm16",
        ike: str = "aes128gcm16-prfsha256-x25519",
        *,
        connection: Section | None = None,
        child: Section | None = None,
        swanctl: Section | None = None,
        charon: Section | None = None,
        files: Mapping[str, str | bytes] | None = None,
        text: str | None = None,
        release: Release = SYSTEM_RELEASE,
    ) -> None:
        release.require_programs()
        self._host, self._release = site.host, release
        self._vici = site.host.directory / "vici"
        self._write_settings(charon, has_credentials=bool(files))
        for name, content in (files or {}).items():
            path = site.host.directory / name
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        site_connection = merge_sections(
            make_connection(site, peer, esp, ike), {"children": {"lan": child or {}}}
        )
        config = {
            "connections": {"site": merge_sections(site_connection, connection)},
            "secrets": {"ike": {"secret": f'"{PSK}"'}},
        }
        self._sections = merge_sections(config, swanctl)
        self._config = site.host.write_file("swanctl.conf", text or _render_section(self._sections))
        self.start()

    def start(self) -> None:
        """Starts the daemon, or restarts it after it has exited."""
        self._vici.unlink(missing_ok=True)
        # The path of the PID file is compiled in, so each daemon gets a /run of its own.
        script = f"mount -t tmpfs none /run && exec {self._release.charon}"
        self.process = self._host.spawn(
            *("unshare", "--mount", "sh", "-c", script),
            name="charon",
            env={"STRONGSWAN_CONF": str(self._settings)},
        )
        wait_until("charon", lambda: "worker threads" in self.process.read_log())
        self._load_config()

    def reconfigure(self, swanctl: Section) -> None:
        """Merges `swanctl` into the generated swanctl.conf, and reloads it."""
        self._sections = merge_sections(self._sections, swanctl)
        self._config.write_text(_render_section(self._sections))
        self._load_config()

    def initiate(self, child: str = "lan") -> None:
        """Returns once the child SA is up, and raises with strongSwan's log if it fails."""
        self.run_swanctl("--initiate", "--child", child)

    def initiate_without_waiting(self, child: str = "lan") -> None:
        self.run_swanctl("--initiate", "--child", child, "--timeout", "-1")

    def rekey_child(self, child: str = "lan") -> None:
        self.run_swanctl("--rekey", "--child", child)

    def rekey_ike(self) -> None:
        self.run_swanctl("--rekey", "--ike", "site")

    def reauthenticate(self) -> None:
        self.run_swanctl("--rekey", "--ike", "site", "--reauth")

    def delete_child(self, child: str = "lan") -> None:
        self.run_swanctl("--terminate", "--child", child)

    def delete_ike(self) -> None:
        self.run_swanctl("--terminate", "--ike", "site")

    def list_ike_sas(self) -> list[dict[str, str]]:
        """The established IKE SAs, with the field names of the vici protocol."""
        return self._list_sas("ESTABLISHED")

    def list_child_sas(self) -> list[dict[str, str]]:
        """The child SAs in use, with the field names of the vici protocol."""
        return self._list_sas("INSTALLED")

    def run_swanctl(self, *arguments: str, timeout: float = DEFAULT_TIMEOUT) -> str:
        """Runs swanctl and returns its stdout. Raises if it fails."""
        return self._host.run(
            *("env", f"STRONGSWAN_CONF={self._settings}", f"SWANCTL_DIR={self._host.directory}"),
            *(self._release.swanctl, *arguments, "--uri", f"unix://{self._vici}"),
            timeout=timeout,
        )

    def _load_config(self) -> None:
        self.run_swanctl(
            "--load-all", "--noprompt", "--file", str(self._config), timeout=3 * DEFAULT_TIMEOUT
        )

    def _list_sas(self, state: str) -> list[dict[str, str]]:
        sections = self.run_swanctl("--list-sas", "--raw").split("{")
        fields = (dict(re.findall(r"([\w-]+)=(\[.*?]|[^\s}]+)", section)) for section in sections)
        return [sa for sa in fields if sa.get("state") == state]

    def _write_settings(self, charon: Section | None, has_credentials: bool) -> None:
        defaults = {
            "load": f"{self._release.plugins} {DAEMON_PLUGINS}",
            # Serpent and Twofish have only private transform numbers.
            "accept_private_algs": "yes",
            "plugins": {"vici": {"socket": f"unix://{self._vici}"}},
            "filelog": {"stderr": {"default": 1}},
        }
        # swanctl needs none of its plugins for a pre-shared key, and is slow to load them.
        swanctl = {"load": f"openssl {CREDENTIAL_PLUGINS}" if has_credentials else "random"}
        settings = {"charon": merge_sections(defaults, charon), "swanctl": swanctl}
        self._settings = self._host.write_file("strongswan.conf", _render_section(settings))


def make_connection(site: Site, peer: Site, esp: str, ike: str) -> Section:
    lan = {"local_ts": site.subnet, "remote_ts": peer.subnet, "esp_proposals": esp}
    return {
        "version": 2,
        "local_addrs": site.outer,
        "remote_addrs": [peer.outer, "%any"],
        "proposals": ike,
        "local": {"auth": "psk", "id": site.outer},
        "remote": {"auth": "psk", "id": peer.outer},
        "children": {"lan": lan},
    }


def merge_sections(base: Section, changes: Section | None) -> Section:
    result = dict(base)
    for key, value in (changes or {}).items():
        both_sections = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merge_sections(base[key], value) if both_sections else value
    return result


def _render_section(section: Section) -> str:
    def render_entry(key: str, value: object) -> str:
        if isinstance(value, Mapping):
            return f"{key} {{\n{_render_section(value)}}}\n"
        return f"{key} = {', '.join(value) if isinstance(value, list) else value}\n"

    return "".join(render_entry(key, value) for key, value in section.items() if value is not None)
