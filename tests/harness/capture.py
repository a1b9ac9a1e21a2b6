"""Captures the IP packets that a network interface receives."""

import socket
from contextlib import suppress

from .host import Host
from .polling import DEFAULT_TIMEOUT

ETH_P_ALL = 3
ETH_P_IP = 0x0800
ETH_P_IPV6 = 0x86DD


class Capture:
    def __init__(self, host: Host, device: str) -> None:
        self._socket = host.open_socket(socket.AF_PACKET, socket.SOCK_DGRAM)
        self._socket.bind((device, ETH_P_ALL))

    def receive_packet(self) -> bytes:
        """Returns the next unicast packet that is received, skipping neighbour discovery."""
        while True:
            packet, (_, protocol, packet_type, _, _) = self._socket.recvfrom(1 << 17)
            if packet_type not in (socket.PACKET_HOST, socket.PACKET_OTHERHOST):
                continue
            if protocol == ETH_P_IP or (
                protocol == ETH_P_IPV6 and not _is_neighbour_discovery(packet)
            ):
                return packet

    def get_captured_packets(self) -> list[bytes]:
        """Returns the packets that are queued on the socket, without blocking."""
        packets = []
        self._socket.setblocking(False)
        with suppress(BlockingIOError):
            while True:
                packets.append(self.receive_packet())
        self._socket.settimeout(DEFAULT_TIMEOUT)
        return packets


def _is_neighbour_discovery(packet: bytes) -> bool:
    return packet[6] == socket.IPPROTO_ICMPV6 and 133 <= packet[40] <= 137
