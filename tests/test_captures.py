"""Replays captures from tcpdump's test suite to a running gateway."""

import pytest
from scapy.layers.inet import ICMP, IP, UDP
from scapy.utils import rdpcap

from harness import sprat
from harness.esp_peer import EspPeer
from harness.keys import ManualKeys, ManualSa, make_manual_keys
from harness.lab import Site

CAPTURED_SA = ManualSa(
    spi=0x12345678,
    encryption_key=bytes.fromhex("4043434545464649494a4a4c4c4f4f515152525454575758"),
    integrity_key=bytes.fromhex("87658765876587658765876587658765"),
)


def read_ip_packets(path):
    return [frame[IP] for frame in rdpcap(str(path)) if IP in frame]


def get_payload(packet):
    return packet.original[28 if UDP in packet else 20 : packet.len]


@pytest.mark.parametrize(
    ("capture", "encapsulation"), [("02-sunrise-sunset-esp.pcap", "raw"), ("espudp1.pcap", "udp")]
)
def test_captured_echo_requests_are_answered_once(vectors_directory, lab, capture, encapsulation):
    # Only the inner addresses must match the capture.
    a, b = lab.connect_sites(
        Site(lab.add_host("gateway"), "198.51.100.1", "", "").add_inner_address("192.0.1.1"),
        Site(lab.add_host("peer"), "198.51.100.2", "192.0.2.1", "192.0.2.0/24"),
    )
    keys = ManualKeys("3des-md5", make_manual_keys("3des-md5").outbound, CAPTURED_SA)
    peer = EspPeer(b, a, keys.swap_directions(), encapsulation)
    gateway = sprat.start_daemon(
        a, sprat.make_manual_tunnel(a, b, keys, encapsulation=encapsulation)
    )
    datagrams = [
        get_payload(packet) for packet in read_ip_packets(vectors_directory / "tcpdump" / capture)
    ]

    peer.send(*datagrams)
    replies = [IP(peer.receive().inner) for _ in range(8)]
    assert {(packet.dst, packet.len, packet[ICMP].type) for packet in replies} == {(b.inner, 84, 0)}
    assert len({packet[ICMP].seq for packet in replies}) == 8

    peer.send(*datagrams)
    assert gateway.wait_for_drops(8) == {"replayed": 8}


def test_esp_keepalives_and_ikev1_on_one_port_are_demultiplexed(vectors_directory, esp_fixture):
    packets = read_ip_packets(vectors_directory / "tcpdump/isakmp4500.pcap")
    # 8 of ESP, 4 keepalives and 11 of IKEv1.
    esp_fixture.peer.send(*(get_payload(packet) for packet in packets if packet[UDP].dport == 4500))
    drops = esp_fixture.sprat.wait_for_drops(19)
    assert drops.pop("unknown_spi") == 8
    assert all(reason.startswith("ike_") for reason in drops)
    assert sum(drops.values()) == 11
    assert esp_fixture.delivers_only_new_traffic()
