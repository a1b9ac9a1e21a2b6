"""One gateway, with packet-level control of its LAN side and its ESP side."""

import ipaddress
import socket
from typing import Any

from scapy.layers.inet import UDP
from scapy.packet import Packet

from . import sprat
from .capture import Capture
from .esp_peer import EspPeer
from .keys import make_manual_keys
from .lab import Lab, get_address_family
from .packets import decrement_ttl, make_ip_header


class EspFixture:
    """A LAN, sprat with manual keys, and scapy as its ESP peer.

    No host has `lan_address`, so the packets sent to it get no replies.
    """

    def __init__(
        self,
        lab: Lab,
        outer_version: int = 4,
        inner_version: int = 4,
        encapsulation: str = "udp",
        **daemon_settings: Any,
    ) -> None:
        self.gateway, self.remote = lab.add_two_sites(outer_version, inner_version)
        lan = lab.add_lan_host(self.gateway)
        self.lan_address = str(ipaddress.ip_address(lan.inner) + 1)
        self.remote_address = self.remote.inner
        self.gateway.host.run_ip(f"neigh add {self.lan_address} lladdr 02:00:00:00:00:01 dev lan")
        # Makes the kernel segment and checksum what sprat has coalesced, as a NIC would.
        self.gateway.host.run("ethtool", "--offload", "lan", "tx", "off")
        self._capture = Capture(lan.host, "lan")
        self._raw_socket = lan.host.open_socket(
            get_address_family(self.lan_address), socket.SOCK_RAW, socket.IPPROTO_RAW
        )

        self.keys = make_manual_keys()
        self.peer = EspPeer(self.remote, self.gateway, self.keys.swap_directions(), encapsulation)
        self.tunnel = sprat.make_manual_tunnel(
            self.gateway, self.remote, self.keys, encapsulation=encapsulation
        )
        self.sprat = sprat.start_daemon(
            self.gateway, self.tunnel, **daemon_settings
        ).wait_until_up()

    def make_inbound_packet(self, payload: Packet | bytes = b"inbound", **header: int) -> bytes:
        """Returns an inner packet for the LAN. A `bytes` payload is wrapped in UDP."""
        return _make_packet(self.remote_address, self.lan_address, payload, **header)

    def make_outbound_packet(self, payload: Packet | bytes = b"outbound", **header: int) -> bytes:
        """Returns an inner packet for the remote subnet. A `bytes` payload is wrapped in UDP."""
        return _make_packet(self.lan_address, self.remote_address, payload, **header)

    def send_from_lan(self, *packets: bytes) -> None:
        for packet in packets:
            self._raw_socket.sendto(packet, (self.remote_address, 0))

    def send_from_peer(self, *packets: bytes) -> None:
        self.peer.send(*map(self.peer.seal, packets))

    def receive_on_lan(self) -> bytes:
        """Returns the next packet that reaches the LAN."""
        return self._capture.receive_packet()

    def delivers_only_new_traffic(self) -> bool:
        """Whether a new packet is delivered, and no earlier packet is delivered before it."""
        marker = self.make_inbound_packet(b"marker")
        self.send_from_peer(marker)
        return self.receive_on_lan() == decrement_ttl(marker)


def _make_packet(source: str, destination: str, payload: Packet | bytes, **header: int) -> bytes:
    if isinstance(payload, bytes):
        payload = UDP(sport=40001, dport=40002) / payload
    return bytes(make_ip_header(source, destination, **header) / payload)
