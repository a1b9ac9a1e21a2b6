"""Configures, runs and queries the daemon."""

import ipaddress
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from .errors import HarnessError, UnavailableError
from .host import Host
from .keys import PSK, ManualKeys
from .lab import Site, get_ip_version
from .polling import DEFAULT_TIMEOUT, wait_until
from .process import Process
from .suites import needs_legacy

ROOT = Path(__file__).resolve().parents[2]

Table = dict[str, Any]


def get_binary() -> str:
    """Returns the path of the binary under test: `$SPRAT`, or else the release build."""
    path = Path(os.environ.get("SPRAT", ROOT / "target/release/sprat")).resolve()
    if not path.exists():
        raise UnavailableError(f"{path} is missing: run `cargo build --release`")
    return str(path)


def make_tunnel(site: Site, peer: Site, **settings: Any) -> Table:
    """Returns a `[[tunnel]]` table. A setting whose value is None is omitted."""
    table = {
        "name": "site",
        "remote": peer.outer,
        "local_subnets": [site.subnet],
        "remote_subnets": [peer.subnet],
        "psk": PSK,
        **settings,
    }
    if any(needs_legacy(proposal) for key in ("esp", "ike") for proposal in table.get(key) or ()):
        table.setdefault("legacy", True)
    return {key: value for key, value in table.items() if value is not None}


def make_responder_tunnel(site: Site, peer: Site, **settings: Any) -> Table:
    """Returns a tunnel that never initiates."""
    return make_tunnel(site, peer, **{"remote": "any", "remote_id": peer.outer, **settings})


def make_manual_tunnel(site: Site, peer: Site, keys: ManualKeys, **settings: Any) -> Table:
    manual = {
        direction: {
            "spi": sa.spi,
            "encryption_key": sa.encryption_key.hex(),
            "integrity_key": sa.integrity_key.hex(),
        }
        for direction, sa in (("outbound", keys.outbound), ("inbound", keys.inbound))
    }
    return make_tunnel(site, peer, psk=None, esp=[keys.suite], manual=manual, **settings)


def make_unreachable_tunnels(site: Site, peer: Site, count: int) -> list[Table]:
    """Returns `count` tunnels whose IKE requests are routed to `peer`, which drops them."""
    remotes = ipaddress.ip_network(
        {4: "198.18.0.0/16", 6: "2001:db8:ff::/64"}[get_ip_version(site.outer)]
    )
    site.host.run_ip(f"route add {remotes} via {peer.outer}")
    subnet = {4: "10.{}.{}.0/24", 6: "fd00:{}:{}::/64"}[get_ip_version(site.inner)]
    return [
        make_tunnel(
            site,
            peer,
            name=f"silent{n}",
            remote=str(remotes[n + 1]),
            remote_subnets=[subnet.format(100 + n // 256, n % 256)],
        )
        for n in range(count)
    ]


class Sprat:
    """One configuration file, and the daemon most recently started from it."""

    process: Process
    # The command prefix that runs the daemon.
    wrapper: Sequence[str] = ()
    # Additional arguments for `sprat run`.
    arguments: Sequence[str] = ()

    def __init__(self, host: Host, config: str, name: str = "sprat") -> None:
        self.host = host
        self.control_socket = host.directory / f"{name}.control"
        self.state_dir = host.directory / f"{name}.state"
        paths = {"control_socket": str(self.control_socket), "state_dir": str(self.state_dir)}
        self.config_path = host.write_file(f"{name}.toml", _format_assignments(paths) + config)

    @classmethod
    def configure(
        cls, site: Site, tunnels: Sequence[Table], name: str = "sprat", **settings: Any
    ) -> Self:
        return cls(site.host, _format_assignments(settings) + format_tunnel_tables(tunnels), name)

    def launch(self, **env: str) -> Self:
        argv = [
            *self.wrapper,
            get_binary(),
            "run",
            "--config",
            str(self.config_path),
            *self.arguments,
        ]
        self.process = self.host.spawn(*argv, name="sprat", env=env)
        return self

    def start(self) -> Self:
        return self.launch().wait_until_ready()

    def start_expecting_failure(self) -> str:
        """Starts the daemon, checks that it exits with an error, and returns its log."""
        # Any other status means success, a panic or a signal.
        if (status := self.launch().process.wait()) not in (1, 2):
            raise HarnessError(
                f"sprat exited with {status}, expected 1 or 2:\n{self.process.read_log()}"
            )
        return self.process.read_log()

    def wait_until_ready(self) -> Self:
        def is_ready() -> bool:
            if not self.process.is_running():
                raise HarnessError(f"sprat exited during startup:\n{self.process.read_log()}")
            return (
                self.control_socket.exists()
                and not self.host.run_unchecked(*self._build_status_argv()).returncode
            )

        wait_until("the control socket", is_ready)
        return self

    def wait_until_up(self, name: str | None = None) -> Self:
        wait_until("the tunnel to come up", lambda: self.get_tunnel_status(name)["state"] == "up")
        return self

    def wait_for_error(self, name: str | None = None) -> str:
        """Returns `last_error`, ignoring a responder's initial "waiting for" message."""

        def get_error() -> str:
            text = self.get_tunnel_status(name)["last_error"] or ""
            return "" if text.startswith("waiting for") else text

        return wait_until("an error in status", get_error)

    def run_control_command(self, *arguments: str) -> str:
        """Runs a command such as `rekey NAME` and returns its stdout. Raises if it fails."""
        argv = [get_binary(), *arguments, "--socket", str(self.control_socket)]
        return self.host.run(*argv, timeout=2 * DEFAULT_TIMEOUT)

    def get_status_text(self) -> str:
        return self.host.run(*self._build_status_argv())

    def get_status(self) -> Table:
        status: Table = json.loads(self.host.run(*self._build_status_argv(), "--json"))
        return status

    def get_tunnel_status(self, name: str | None = None) -> Table:
        """Returns the status of the tunnel `name`, or of the first tunnel."""
        tunnels: list[Table] = self.get_status()["tunnels"]
        return next(proposal for proposal in tunnels if name in (None, proposal["name"]))

    def wait_for_child_sa(self, name: str | None = None) -> Table:
        """Waits until the tunnel has a Child SA that it sends on, and returns its status."""

        def find_sending_child() -> Table | None:
            return next(
                (child for child in self.get_tunnel_status(name)["children"] if child["sending"]),
                None,
            )

        return wait_until("a child SA", find_sending_child)

    def get_backend_packet_count(self, backend: str) -> int:
        return int(self.get_status()["backends"][backend]["packets"])

    def get_drops(self) -> dict[str, int]:
        """Returns the non-zero drop counters.

        Omits `no_policy`, which the kernel's own multicast on a new interface may increment.
        """
        drops = self.get_status()["drops"]
        return {reason: n for reason, n in drops.items() if n and reason != "no_policy"}

    def wait_for_drops(self, total: int) -> dict[str, int]:
        wait_until(f"{total} drops", lambda: sum(self.get_drops().values()) >= total)
        return self.get_drops()

    def _build_status_argv(self) -> list[str]:
        return [get_binary(), "status", "--socket", str(self.control_socket)]


def start_daemon(site: Site, *tunnels: Table, **settings: Any) -> Sprat:
    return Sprat.configure(site, tunnels, **settings).start()


def start_pair(
    a: Site, b: Site, daemon_settings: Mapping[str, Any] | None = None, **settings: Any
) -> tuple[Sprat, Sprat]:
    """Establishes one tunnel, which `a` initiates. `daemon_settings` apply to both daemons."""
    responder = start_daemon(b, make_responder_tunnel(b, a, **settings), **daemon_settings or {})
    initiator = start_daemon(a, make_tunnel(a, b, **settings), **daemon_settings or {})
    return initiator.wait_until_up(), responder.wait_until_up()


def start_with_default_peer(
    a: Site, b: Site, daemon_settings: Mapping[str, Any], **settings: Any
) -> Sprat:
    """Like `start_pair`, but applies `daemon_settings` only to `a`, and returns its daemon."""
    responder = start_daemon(b, make_responder_tunnel(b, a, **settings))
    initiator = start_daemon(a, make_tunnel(a, b, **settings), **daemon_settings).wait_until_up()
    responder.wait_until_up()
    return initiator


def format_tunnel_tables(tunnels: Sequence[Table]) -> str:
    return "".join(f"\n[[tunnel]]\n{_format_assignments(table)}" for table in tunnels)


def _format_assignments(table: Mapping[str, Any]) -> str:
    return "".join(f"{key} = {_format_toml_value(value)}\n" for key, value in table.items())


def _format_toml_value(value: object) -> str:
    if isinstance(value, dict):
        return (
            "{ "
            + ", ".join(f"{key} = {_format_toml_value(item)}" for key, item in value.items())
            + " }"
        )
    return json.dumps(value)
