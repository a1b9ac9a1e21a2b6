"""Inner packets leave the tunnel byte for byte as they entered it."""

import random

import pytest
from scapy.layers.inet import TCP, UDP, IPOption_NOP, IPOption_Router_Alert, fragment
from scapy.layers.inet6 import (
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
    IPv6ExtHdrHopByHop,
    fragment6,
)

from harness.esp_fixture import EspFixture
from harness.packets import decrement_ttl, make_ip_header

DATA = random.Random(0).randbytes(3000)
FLOW_LENGTH = 8


def make_udp(index=0, **fields):
    return UDP(sport=40001, dport=40002, **fields) / DATA[100 * index : 100 * index + 100]


def make_tcp(index=0, **fields):
    header = TCP(sport=40001, dport=40002, seq=100 * index, ack=1, **{"flags": "A", **fields})
    return header / DATA[100 * index : 100 * index + 100]


def make_flow(source, destination, transport):
    """Returns packets of one flow, which GRO can coalesce unless `transport` prevents it."""
    return [
        make_ip_header(source, destination, identification=n + 1) / transport(n)
        for n in range(FLOW_LENGTH)
    ]


def make_flow_with_ip_options(source, destination):
    packets = make_flow(source, destination, make_tcp)
    for packet in packets:
        packet.options = [IPOption_NOP()] * 4 + [IPOption_Router_Alert()]
    return packets


def make_flow_with_extension_headers(source, destination):
    return make_flow(
        source, destination, lambda n: IPv6ExtHdrHopByHop() / IPv6ExtHdrDestOpt() / make_tcp(n)
    )


def make_ipv4_fragments(source, destination):
    packet = make_ip_header(source, destination) / UDP(sport=40001, dport=40002) / DATA
    packet.flags = 0
    return fragment(packet, 1000)


def make_ipv6_fragments(source, destination):
    headers = make_ip_header(source, destination) / IPv6ExtHdrFragment(id=7)
    return fragment6(headers / UDP(sport=40001, dport=40002) / DATA, 1000)


def make_flow_builder(transport):
    return lambda source, destination: make_flow(source, destination, transport)


def make_bad_checksum_builder(transport, position):
    return make_flow_builder(
        lambda n: transport(n, chksum=0x1234) if n == position else transport(n)
    )


CASES = {
    "ipv4-fragments": (4, make_ipv4_fragments),
    "ipv6-fragments": (6, make_ipv6_fragments),
    "ip-options": (4, make_flow_with_ip_options),
    "extension-headers": (6, make_flow_with_extension_headers),
    "udp-checksum-zero": (4, make_flow_builder(lambda n: make_udp(n, chksum=0))),
    "tcp-flags": (
        4,
        make_flow_builder(
            lambda n: make_tcp(n, flags=["A", "A", "PA", "A", "AU", "AC", "A", "FA"][n])
        ),
    ),
    "tcp-windows": (4, make_flow_builder(lambda n: make_tcp(n, window=1000 + n // 2))),
    "tcp-gaps": (4, make_flow_builder(lambda n: make_tcp([0, 1, 3, 2, 4, 4, 5, 9][n]))),
}
for version in (4, 6):
    for transport in (make_tcp, make_udp):
        name = f"{transport.__name__.removeprefix('make_')}{version}"
        CASES[name] = (version, make_flow_builder(transport))
        for position in (0, 3, FLOW_LENGTH - 1):
            CASES[f"{name}-wrong-checksum-{position}"] = (
                version,
                make_bad_checksum_builder(transport, position),
            )


@pytest.mark.parametrize(("inner_version", "make_packets"), CASES.values(), ids=CASES)
def test_batch_is_unchanged_in_both_directions(lab, inner_version, make_packets):
    esp_fixture = EspFixture(lab, inner_version=inner_version)

    inbound = [
        bytes(packet)
        for packet in make_packets(esp_fixture.remote_address, esp_fixture.lan_address)
    ]
    with esp_fixture.sprat.process.suspend():
        esp_fixture.peer.send_gso_batch([esp_fixture.peer.seal(packet) for packet in inbound])
    assert [esp_fixture.receive_on_lan() for _ in inbound] == [
        decrement_ttl(packet) for packet in inbound
    ]

    outbound = [
        bytes(packet)
        for packet in make_packets(esp_fixture.lan_address, esp_fixture.remote_address)
    ]
    with esp_fixture.sprat.process.suspend():
        esp_fixture.send_from_lan(*outbound)
    assert [esp_fixture.peer.receive().inner for _ in outbound] == [
        decrement_ttl(packet) for packet in outbound
    ]


@pytest.mark.parametrize("inner_version", [4, 6])
def test_padding_after_the_inner_packet_is_removed(lab, inner_version):
    """RFC 4303, section 2.7."""
    esp_fixture = EspFixture(lab, inner_version=inner_version)
    packet = esp_fixture.make_inbound_packet()
    esp_fixture.send_from_peer(packet + bytes(200))
    assert esp_fixture.receive_on_lan() == decrement_ttl(packet)


@pytest.mark.parametrize("encapsulation", ["udp", "raw"])
@pytest.mark.parametrize("outer_version", [4, 6])
def test_fragmented_esp_is_decrypted(lab, outer_version, encapsulation):
    esp_fixture = EspFixture(lab, outer_version, encapsulation=encapsulation)
    esp_fixture.remote.host.run_ip("link set wan mtu 1280")
    packet = esp_fixture.make_inbound_packet(DATA[:1300])
    esp_fixture.send_from_peer(packet)
    assert esp_fixture.receive_on_lan() == decrement_ttl(packet)
    assert esp_fixture.gateway.host.read_counters("IpReasmOKs", "Ip6ReasmOKs") == 1


def test_esp_in_udp_with_zero_checksum_is_decrypted(esp_fixture):
    esp_fixture.peer.omit_udp_checksums()
    assert esp_fixture.delivers_only_new_traffic()


def test_ivs_and_sequence_numbers_never_repeat(esp_fixture):
    packet = esp_fixture.make_outbound_packet()
    decrypted = []
    for _ in range(4):
        with esp_fixture.sprat.process.suspend():
            esp_fixture.send_from_lan(*[packet] * 50)
        decrypted += [esp_fixture.peer.receive() for _ in range(50)]
    assert [received.sequence for received in decrypted] == list(range(1, 201))
    # A counter would leave most of its bytes unchanged.
    assert all(len({received.iv[index] for received in decrypted}) > 80 for index in range(16))
    assert len({received.iv for received in decrypted}) == 200
