"""Inner packets of either IP version."""

from scapy.layers.inet import IP
from scapy.layers.inet6 import IPv6
from scapy.packet import Packet

from .lab import get_ip_version


def make_ip_header(
    source: str, destination: str, traffic_class: int = 0, identification: int = 1
) -> Packet:
    """`identification` applies only to IPv4."""
    if get_ip_version(source) == 4:
        return IP(src=source, dst=destination, tos=traffic_class, id=identification, flags="DF")
    return IPv6(src=source, dst=destination, tc=traffic_class)


def parse_packet(packet: bytes) -> Packet:
    return IP(packet) if packet[0] >> 4 == 4 else IPv6(packet)


def decrement_ttl(packet: bytes) -> bytes:
    """Returns `packet` as a router forwards it, with its TTL or hop limit decremented."""
    if packet[0] >> 4 == 6:
        return packet[:7] + bytes([packet[7] - 1]) + packet[8:]
    header_length = 4 * (packet[0] & 15)
    header = IP(packet[:header_length])
    header.ttl -= 1
    del header.chksum
    return bytes(header) + packet[header_length:]
