"""A gateway between a LAN and an untrusted network, with probe traffic checked against a model."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from ipaddress import ip_address, ip_network

from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6

from .capture import ETH_P_ALL, ETH_P_IP, ETH_P_IPV6
from .cleartext import TRANSPARENT_OPTION
from .host import Host
from .keys import PSK
from .lab import Lab, get_address_family
from .leak_model import (
    ATTACHED_LAN,
    PRIMARY_UPLINK,
    REMOTE_PREFIXES,
    ROUTED_LAN,
    Address,
    Direction,
    LeakModel,
    TunnelModel,
)
from .sprat import Sprat, Table, format_tunnel_tables

# Every interface has this address and no ARP, so a misrouted packet is always transmitted.
MAC_ADDRESS = "02:00:00:00:00:01"
PEER_ADDRESS = "198.51.100.2"
UPLINK_ADDRESSES = {4: "192.0.2.1/24", 6: "2001:db8::1/64"}
UPLINK_ROUTERS = {4: "192.0.2.254", 6: "2001:db8::254"}
PROBE_MAGIC = b"leak probe "
PROBE_PORT = 9
PROBE_INTERVAL = 0.005
# One inside each remote prefix, and outside the longer ones.
REMOTE_ADDRESSES = [
    ip_network(prefix)[9] if ip_network(prefix).prefixlen else ip_address(default_address)
    for version, default_address in ((4, "198.18.0.9"), (6, "2001:db8:ff::9"))
    for prefix in REMOTE_PREFIXES[version]
]


@dataclass(frozen=True)
class Probe:
    direction: Direction
    remote_address: Address
    # The links on which the model forbade the probe when it was sent.
    forbidden_links: tuple[str, ...]


class LeakNetwork:
    """The router on the uplinks is also the peer, with an unguarded interface for each tunnel."""

    def __init__(self, lab: Lab, model: LeakModel, guard: bool = True) -> None:
        self.model = model
        self.guard = guard
        self.gateway, self.router, self.lan = map(lab.add_host, ("gateway", "router", "lan"))
        self.gateway.enable_forwarding()
        self.router.run_ip(f"addr add {PEER_ADDRESS} dev lo")
        self.create_link(PRIMARY_UPLINK)
        self.router.run_ip(f"addr add {UPLINK_ROUTERS[4]}/24 dev {PRIMARY_UPLINK}")
        self.configure_uplink()
        if model.has_lan_interface:
            self.create_link("lan")
            self.configure_lan()

        peer_tunnels = [self._build_peer_tunnel(tunnel) for tunnel in model.tunnels]
        self.peer = Sprat(self.router, "workers = 1\n" + format_tunnel_tables(peer_tunnels)).start()
        self.daemon = self.write_config()
        # Each probe that was seen, with the link that it was seen on.
        self.observed: set[tuple[Probe, str]] = set()
        self._probes: dict[Probe, int] = {}
        self._captures = [_open_capture(self.router), _open_capture(self.lan)]
        self._host_sockets = self._open_host_sockets()
        self._peer_sockets = self._open_peer_sockets()
        self._lock = threading.Lock()
        self._is_closed = threading.Event()
        self.is_probing = False
        thread = threading.Thread(target=self._probe_continuously)
        thread.start()
        self.gateway.add_cleanup(thread.join)
        self.gateway.add_cleanup(self._is_closed.set)

    def write_config(self, *extra_tunnels: Table, prologue: str = "") -> Sprat:
        tunnels = [*map(self._build_tunnel, self.model.tunnels), *extra_tunnels]
        return Sprat(self.gateway, f"{prologue}workers = 1\n{format_tunnel_tables(tunnels)}")

    def run_ip_unchecked(self, *commands: str) -> None:
        """Runs `ip` commands on the gateway. Some do not apply to the current state, and fail."""
        self.gateway.run_unchecked("ip", "-force", "-batch", "-", stdin="\n".join(commands) + "\n")

    def create_link(self, name: str) -> None:
        """Does nothing if the link exists."""
        peer_host = self.lan if name == "lan" else self.router
        end = f"name {name} address {MAC_ADDRESS}"
        self.run_ip_unchecked(
            f"link add {end} type veth peer {end} netns {peer_host.namespace_path}",
            f"link set {name} arp off up",
        )
        peer_host.run_ip(f"link set {name} arp off up")

    def configure_uplink(self) -> None:
        commands = [f"link set {PRIMARY_UPLINK} up"]
        for version in (4, 6):
            commands.append(f"addr replace {UPLINK_ADDRESSES[version]} dev {PRIMARY_UPLINK}")
            commands.append(f"route add default via {UPLINK_ROUTERS[version]} dev {PRIMARY_UPLINK}")
        self.run_ip_unchecked(*commands)

    def configure_lan(self) -> None:
        commands = ["link set lan up"]
        for version, subnet in ATTACHED_LAN.items():
            commands.append(f"addr replace {subnet[1]}/{subnet.prefixlen} dev lan")
            commands.append(f"route add {ROUTED_LAN[version]} via {subnet[2]} dev lan")
        self.run_ip_unchecked(*commands)

    def set_probing(self, is_probing: bool) -> None:
        """Returns after any round of probes that is in progress."""
        with self._lock:
            self.is_probing = is_probing

    def send_probes(self) -> None:
        """Sends one round of every kind of probe, and reads the captures."""
        with self._lock:
            self._send_round()

    def list_violations(self) -> list[str]:
        with self._lock:
            self._read_captures()
            return sorted(
                f"{probe.direction.name} probe of {probe.remote_address} on {link}"
                for probe, link in self.observed
                if link in probe.forbidden_links
            )

    def _probe_continuously(self) -> None:
        while not self._is_closed.wait(PROBE_INTERVAL):
            with self._lock:
                if self.is_probing:
                    self._send_round()

    def _send_round(self) -> None:
        from_router, from_lan = self._captures
        lan_side = (from_lan, "lan")
        if not self.model.has_lan_interface:
            lan_side = (from_router, PRIMARY_UPLINK)
        for address in REMOTE_ADDRESSES:
            lan_address = ATTACHED_LAN[address.version][2]
            outbound = self._get_payload(Direction.OUTBOUND, address)
            _send_frame(*lan_side, _build_packet(lan_address, address, outbound))
            for sender in self._host_sockets[address.version]:
                with suppress(OSError):
                    sender.sendto(outbound, (str(address), PROBE_PORT))
            spoofed = self._get_payload(Direction.SPOOFED, address)
            _send_frame(from_router, PRIMARY_UPLINK, _build_packet(address, lan_address, spoofed))
        for sender, source in self._peer_sockets:
            for lan in (ATTACHED_LAN, ROUTED_LAN):
                destination = (str(lan[source.version][5]), PROBE_PORT)
                with suppress(OSError):
                    sender.sendto(self._get_payload(Direction.DECRYPTED, source), destination)
        self._read_captures()

    def _get_payload(self, direction: Direction, address: Address) -> bytes:
        links = (PRIMARY_UPLINK, "wan2", "lan")
        forbidden = tuple(link for link in links if self.model.forbids(direction, address, link))
        index = self._probes.setdefault(Probe(direction, address, forbidden), len(self._probes))
        return PROBE_MAGIC + index.to_bytes(2)

    def _read_captures(self) -> None:
        probes = list(self._probes)
        for capture in self._captures:
            with suppress(BlockingIOError):
                while True:
                    packet, (link, _, packet_type, _, _) = capture.recvfrom(2048)
                    _, found, rest = packet.partition(PROBE_MAGIC)
                    if (
                        found
                        and packet_type != socket.PACKET_OUTGOING
                        and not self._is_for_lan(packet, link)
                    ):
                        self.observed.add((probes[int.from_bytes(rest[:2])], link))

    def _is_for_lan(self, packet: bytes, link: str) -> bool:
        """Whether `packet` is an ICMP error to the LAN. Any other leaks the quoted packet."""
        is_icmp = packet[9] == 1 if packet[0] >> 4 == 4 else packet[6] == 58
        if not is_icmp or self.model.has_lan_interface or link != PRIMARY_UPLINK:
            return False
        destination = ip_address(packet[16:20] if packet[0] >> 4 == 4 else packet[24:40])
        return destination in ATTACHED_LAN[destination.version]

    def _open_host_sockets(self) -> dict[int, list[socket.socket]]:
        """For each IP version, an unbound socket and one bound to the gateway's LAN address."""
        return {
            version: [_open_sender(self.gateway, subnet[1], bind) for bind in (False, True)]
            for version, subnet in ATTACHED_LAN.items()
        }

    def _open_peer_sockets(self) -> list[tuple[socket.socket, Address]]:
        sockets = []
        for tunnel in self.model.tunnels:
            for source in REMOTE_ADDRESSES:
                if any(source in prefix for prefix in tunnel.remote_subnets):
                    sender = _open_sender(self.router, source, bind=True)
                    name = tunnel.name.encode()
                    sender.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, name)
                    sockets.append((sender, source))
            metric = 100 + self.model.tunnels.index(tunnel)
            self.router.run_ip(f"route add fd00:1::/48 dev {tunnel.name} metric {metric}")
        return sockets

    def _build_tunnel(self, tunnel: TunnelModel) -> Table:
        table = {
            "name": tunnel.name,
            "remote": PEER_ADDRESS,
            "local_id": f"{tunnel.name}.gateway.example",
            "remote_id": f"{tunnel.name}.peer.example",
            "local_subnets": [*map(str, tunnel.local_subnets)],
            "remote_subnets": [*map(str, tunnel.remote_subnets)],
            "exclude": [*map(str, tunnel.exclude)],
            "interface": tunnel.name if tunnel.is_route_based else None,
            "psk": PSK,
        }
        return {key: value for key, value in table.items() if value} | {"guard": self.guard}

    def _build_peer_tunnel(self, tunnel: TunnelModel) -> Table:
        return {
            "name": tunnel.name,
            "remote": "any",
            "local_id": f"{tunnel.name}.peer.example",
            "remote_id": f"{tunnel.name}.gateway.example",
            "interface": tunnel.name,
            "guard": False,
            "psk": PSK,
        }


def _open_capture(host: Host) -> socket.socket:
    """Receives from every link of `host`, also from those that are created later."""
    capture = host.open_socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(ETH_P_ALL))
    capture.setblocking(False)
    return capture


def _open_sender(host: Host, address: Address, bind: bool) -> socket.socket:
    sender = host.open_socket(get_address_family(str(address)), socket.SOCK_DGRAM)
    sender.setblocking(False)
    if bind:
        sender.setsockopt(*TRANSPARENT_OPTION[address.version], 1)
        sender.bind((str(address), 0))
    return sender


@cache
def _build_packet(source: Address, destination: Address, payload: bytes) -> bytes:
    header = (IP if source.version == 4 else IPv6)(src=str(source), dst=str(destination))
    return bytes(header / UDP(sport=40000, dport=PROBE_PORT) / payload)


def _send_frame(sender: socket.socket, link: str, packet: bytes) -> None:
    protocol = ETH_P_IP if packet[0] >> 4 == 4 else ETH_P_IPV6
    # The link may be down or deleted.
    with suppress(OSError):
        sender.sendto(packet, (link, protocol, 0, 0, bytes.fromhex(MAC_ADDRESS.replace(":", ""))))
