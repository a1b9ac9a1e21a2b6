"""Builds test networks from namespaces. None has a link to the machine's own network."""

import ipaddress
import itertools
import shutil
import socket
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from .host import Host
from .middleboxes import enable_source_nat
from .polling import wait_until

# Address templates by IP version. The placeholder is the host number.
OUTER_NETWORKS = {
    4: ("192.0.2.{}", "198.51.100.{}", "203.0.113.{}"),
    6: ("2001:db8::{}", "2001:db8:1::{}", "2001:db8:2::{}"),
}
PREFIX_LENGTH = {4: 24, 6: 64}
ROUTER_HOST_NUMBER = 254


@dataclass(frozen=True)
class Site:
    """A host with an outer (tunnel endpoint) address, and an inner address in `subnet`."""

    host: Host
    outer: str
    inner: str
    subnet: str

    def add_inner_address(self, inner: str) -> Site:
        """Adds `inner` to the host, and returns a copy of the site with that inner address."""
        self.host.run_ip(f"addr add {inner} dev lo")
        return replace(self, inner=inner, subnet=get_subnet(inner))


class Lab:
    def __init__(self) -> None:
        # The path is short because it holds Unix sockets. Unprivileged processes must traverse it.
        self.directory = Path(tempfile.mkdtemp(prefix="sprat-"))
        self.directory.chmod(0o711)
        self.hosts: list[Host] = []
        self._interface_indexes = itertools.count(100)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for host in self.hosts:
            host.close()
        shutil.rmtree(self.directory)

    def add_host(self, name: str) -> Host:
        self.hosts.append(Host(self.directory / name))
        return self.hosts[-1]

    def add_link(self, *ends: tuple[Host, str, str], mtu: int = 1500) -> None:
        """Creates a veth pair. Each of the two `ends` is (host, interface name, address)."""
        # The kernel may take a second to notice the carrier if both ends have the same index.
        first_end, second_end = (
            f"name {device} index {next(self._interface_indexes)} mtu {mtu}"
            for _, device, _ in ends
        )
        ends[0][0].run_ip(
            f"link add {first_end} type veth peer {second_end} netns {ends[1][0].namespace_path}"
        )
        for host, device, address in ends:
            host.run_ip(
                f"addr add {append_prefix_length(address)} dev {device}", f"link set {device} up"
            )
        for host, device, _ in ends:
            _wait_for_carrier(host, device)

    def get_host(self, name: str) -> Host:
        return next(host for host in self.hosts if host.directory.name == name)

    def add_site(self, number: int, outer: str, inner_version: int = 4) -> Site:
        """Site 1 protects 10.1.0.0/24 or fd00:1::/64, and so on. It has no link yet."""
        inner = {4: f"10.{number}.0.1", 6: f"fd00:{number}::1"}[inner_version]
        return Site(self.add_host(f"site{number}"), outer, "", "").add_inner_address(inner)

    def connect_sites(self, a: Site, b: Site) -> tuple[Site, Site]:
        self.add_link((a.host, "wan", a.outer), (b.host, "wan", b.outer))
        return a, b

    def add_two_sites(self, outer_version: int = 4, inner_version: int = 4) -> tuple[Site, Site]:
        """Creates two sites on one link, with the given outer and inner IP versions."""
        a, b = (
            self.add_site(n, OUTER_NETWORKS[outer_version][0].format(n), inner_version)
            for n in (1, 2)
        )
        return self.connect_sites(a, b)

    def add_routed_sites(self, count: int, outer_version: int = 4) -> tuple[Host, list[Site]]:
        """Creates a router and `count` sites. Its interface to site 1 is `port1`, and so on."""
        router = self.add_host("router")
        router.enable_forwarding()
        sites = []
        for number in range(1, count + 1):
            network = OUTER_NETWORKS[outer_version][number - 1]
            site, gateway = (
                self.add_site(number, network.format(number)),
                network.format(ROUTER_HOST_NUMBER),
            )
            self.add_link((site.host, "wan", site.outer), (router, f"port{number}", gateway))
            site.host.run_ip(f"route add default via {gateway}")
            sites.append(site)
        return router, sites

    def add_sites_across_nat(self) -> tuple[Site, Site, str]:
        """Returns a site behind a port-translating NAT, a public site, and the NAT's address."""
        router, (private, public) = self.add_routed_sites(2)
        enable_source_nat(router, ports="40000-40999")
        public.host.run_ip("route del default")
        return private, public, OUTER_NETWORKS[4][1].format(ROUTER_HOST_NUMBER)

    def add_lan_host(self, gateway: Site, mtu: int = 1500) -> Site:
        """Creates a host on the LAN of `gateway`."""
        addresses = ipaddress.ip_network(gateway.subnet)
        address, next_hop = str(addresses[2]), str(addresses[ROUTER_HOST_NUMBER])
        host = self.add_host(f"{gateway.host.directory.name}-lan")
        self.add_link((gateway.host, "lan", next_hop), (host, "lan", address), mtu=mtu)
        gateway.host.enable_forwarding()
        host.run_ip(f"route add default via {next_hop}")
        return replace(gateway, host=host, inner=address)

    def collect_logs(self, line_count: int = 40) -> str:
        """Returns the last `line_count` lines of every process's log."""
        return "\n".join(
            line
            for host in self.hosts
            for process in host.processes
            for line in (
                f"--- {process.log_path.relative_to(self.directory)}",
                *process.read_log().splitlines()[-line_count:],
            )
        )


def get_ip_version(address: str) -> int:
    return ipaddress.ip_address(address).version


def get_address_family(address: str) -> socket.AddressFamily:
    return socket.AF_INET if get_ip_version(address) == 4 else socket.AF_INET6


def append_prefix_length(address: str) -> str:
    return f"{address}/{PREFIX_LENGTH[get_ip_version(address)]}"


def get_subnet(address: str) -> str:
    return str(ipaddress.ip_interface(append_prefix_length(address)).network)


def _wait_for_carrier(host: Host, device: str) -> None:
    wait_until(f"a carrier on {device}", lambda: "state UP" in host.run_ip(f"link show {device}"))
