"""The tunnel implementations that `compare` measures, and how to start each."""

import os
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import sprat
from harness.errors import HarnessError, require_program
from harness.lab import Lab, Site
from harness.polling import wait_until
from harness.process import Process
from harness.strongswan import SYSTEM_RELEASE, StrongSwan
from harness.traffic import wait_until_reachable

DEFAULT_SUITE = "aes128gcm16"
WIREGUARD_PORT = "51820"

Options = dict[str, str]


@dataclass(frozen=True)
class Tunnel:
    a: Site
    b: Site
    daemons: list[Process]


@dataclass(frozen=True)
class TunnelType:
    start: Callable[[Site, Site, Options], list[Process]]
    # Raises if a program is missing.
    check_installed: Callable[[], object]
    # A regular expression for one option.
    option_pattern: str = "(?!)"


class Implementation:
    """A tunnel type and its options, parsed from a name such as `sprat:ipv6:workers=2`."""

    def __init__(self, name: str) -> None:
        self.name = name
        type_name, *options = name.split(":")
        if type_name not in TUNNEL_TYPES:
            raise HarnessError(
                f"unknown implementation {type_name}: expected one of {', '.join(TUNNEL_TYPES)}"
            )
        self._type = TUNNEL_TYPES[type_name]
        for option in options:
            if not re.fullmatch(self._type.option_pattern, option):
                raise HarnessError(f"{type_name} does not take the option {option}: see --help")
        self._options = dict(option.partition("=")[::2] for option in options)
        self._type.check_installed()

    def start(self, lab: Lab, disable_segmentation: bool, congestion: str | None) -> Tunnel:
        version = 6 if "ipv6" in self._options else 4
        a, b = lab.add_two_sites(outer_version=version, inner_version=version)
        if congestion:
            # iperf3's own option is set too late: a socket created with BBR stays paced.
            for site in (a, b):
                site.host.set_sysctl("ipv4/tcp_congestion_control", congestion)
        if disable_segmentation:
            features = ("tx-udp-segmentation", "off", "tso", "off", "gro", "on")
            for site in (a, b):
                site.host.run("ethtool", "--offload", "wan", *features)
        daemons = self._type.start(a, b, self._options)
        wait_until_reachable(a, b)
        return Tunnel(a, b, daemons)


def start_link(a: Site, b: Site, _options: Options) -> list[Process]:
    for site, peer in ((a, b), (b, a)):
        site.host.run_ip(f"route add {peer.subnet} via {peer.outer}")
    return []


def start_sprat(a: Site, b: Site, options: Options) -> list[Process]:
    settings: sprat.Table = {"crypto": {"backend": options.get("backend", "auto")}}
    if "workers" in options:
        settings["workers"] = int(options["workers"])
    if "offload" in options:
        settings["offload"] = options["offload"] == "true"
    esp = [options.get("esp", DEFAULT_SUITE)]
    encapsulation = "raw" if "raw" in options else "udp"
    daemons = []
    for site, peer, make_config in ((b, a, sprat.make_responder_tunnel), (a, b, sprat.make_tunnel)):
        unreachable_tunnels = sprat.make_unreachable_tunnels(
            site, peer, int(options.get("tunnels", 1)) - 1
        )
        measured_tunnel = make_config(site, peer, esp=esp, encapsulation=encapsulation)
        daemons.append(
            sprat.start_daemon(site, *unreachable_tunnels, measured_tunnel, **settings).process
        )
    return daemons


def start_strongswan(a: Site, b: Site, options: Options) -> list[Process]:
    esp = options.get("esp", DEFAULT_SUITE)
    left, right = StrongSwan(a, b, esp), StrongSwan(b, a, esp)
    left.initiate()
    return [left.process, right.process]


def start_wireguard(command: list[str], a: Site, b: Site, _options: Options) -> list[Process]:
    private_keys = {site: site.host.run("wg", "genkey") for site in (a, b)}
    daemons = []
    for site, peer in ((a, b), (b, a)):
        # All namespaces share one directory of control sockets, so device names must be unique.
        device = f"wg{secrets.token_hex(4)}"
        control_socket = Path(f"/var/run/wireguard/{device}.sock")
        daemons.append(site.host.spawn(*command, device))
        wait_until(command[0], control_socket.exists)
        key_file = site.host.write_file("private-key", private_keys[site])
        site.host.run(
            *("wg", "set", device, "listen-port", WIREGUARD_PORT, "private-key", str(key_file)),
            *("peer", site.host.run("wg", "pubkey", stdin=private_keys[peer]).strip()),
            *("endpoint", f"{peer.outer}:{WIREGUARD_PORT}", "allowed-ips", peer.subnet),
        )
        site.host.add_cleanup(partial(control_socket.unlink, missing_ok=True))
        site.host.run_ip(f"link set {device} mtu 1420")
        add_tunnel_route(device, site, peer)
    return daemons


def start_openvpn(a: Site, b: Site, _options: Options) -> list[Process]:
    # One self-signed certificate is both peers' identity and their CA.
    key, certificate = str(a.host.directory / "key.pem"), str(a.host.directory / "certificate.pem")
    a.host.run(
        *("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=compare"),
        *("-keyout", key, "-out", certificate),
    )
    daemons = []
    for site, peer, role in ((b, a, ["--tls-server", "--dh", "none"]), (a, b, ["--tls-client"])):
        daemons.append(
            site.host.spawn(
                *("openvpn", *role, "--dev", "tun0", "--remote", peer.outer, "--fast-io"),
                *("--ca", certificate, "--cert", certificate, "--key", key),
                *("--data-ciphers", "AES-128-GCM"),
            )
        )
        add_tunnel_route("tun0", site, peer)
    return daemons


def add_tunnel_route(device: str, site: Site, peer: Site) -> None:
    wait_until(device, lambda: device in site.host.run_ip("link show"))
    site.host.run_ip(f"link set {device} up", f"route add {peer.subnet} dev {device}")


def make_program_check(*programs: str) -> Callable[[], object]:
    return lambda: [require_program(program) for program in programs]


def make_wireguard_type(*command: str) -> TunnelType:
    return TunnelType(partial(start_wireguard, list(command)), make_program_check(command[0], "wg"))


TUNNEL_TYPES = {
    "link": TunnelType(start_link, make_program_check()),
    "sprat": TunnelType(
        start_sprat,
        sprat.get_binary,
        r"ipv6|raw|offload=(true|false)|(workers|tunnels)=[1-9]\d*|(esp|backend)=[\w-]+",
    ),
    "strongswan": TunnelType(start_strongswan, SYSTEM_RELEASE.require_programs, r"esp=[\w-]+"),
    "openvpn": TunnelType(start_openvpn, make_program_check("openvpn", "openssl")),
    "boringtun": make_wireguard_type(
        "boringtun-cli", "-f", "--threads", str(os.cpu_count()), "--disable-drop-privileges"
    ),
    "gotatun": make_wireguard_type("gotatun", "-f", "-v", "error", "--disable-drop-privileges"),
    "wireguard-go": make_wireguard_type("wireguard", "-f"),
}
