"""A packet of any size is either delivered or rejected with an ICMP error."""

import itertools
from dataclasses import replace

import pytest
from scapy.layers.inet import TCP

from harness import sprat
from harness.capture import Capture
from harness.esp_fixture import EspFixture
from harness.keys import make_manual_keys
from harness.packets import decrement_ttl
from harness.polling import wait_until
from harness.size_probe import PacketTooBig, SizeProbe
from harness.suites import compute_tunnel_mtu
from harness.traffic import can_ping, can_transfer_tcp

MAX_PACKET_SIZE = 2000
# Suites differ here only by their IV, block and tag sizes. This is one of each combination.
LAYOUT_SUITES = ["aes128gcm16"] + [
    f"{cipher}-{mac}"
    for cipher in ("aes128", "aes128ctr", "blowfish128")
    for mac in ("sha1", "sha256", "sha384", "sha512")
]
TRANSPORTS = [(4, "udp"), (6, "raw"), (6, "udp"), (4, "raw")]
TCP_IP_HEADER_BYTES = {4: 40, 6: 60}

parametrize_ip_version = pytest.mark.parametrize("inner_version", [4, 6], ids="inside{}".format)


@parametrize_ip_version
@pytest.mark.parametrize(
    ("suite", "outer_version", "encapsulation"),
    [(suite, *transport) for suite, transport in zip(LAYOUT_SUITES, itertools.cycle(TRANSPORTS))],
)
def test_every_size_is_delivered_or_gets_too_big_error(
    lab, suite, outer_version, encapsulation, inner_version
):
    a, b = lab.add_two_sites(outer_version, inner_version)
    lan = lab.add_lan_host(a, mtu=MAX_PACKET_SIZE)
    left, _ = sprat.start_pair(a, b, esp=[suite], encapsulation=encapsulation)
    mtu = compute_tunnel_mtu(suite, 1500, outer_version, encapsulation)
    assert left.get_tunnel_status()["mtu"] == mtu

    probe = SizeProbe(lan, b)
    for size in range(probe.min_size, MAX_PACKET_SIZE + 1):
        assert probe.send(size) == (None if size <= mtu else PacketTooBig(mtu)), size
    assert b.host.read_counters("IpReasmReqds", "Ip6ReasmReqds") == 0, "ESP was fragmented"

    probe = SizeProbe(lan, b, dont_fragment=False)
    for size in range(probe.min_size, MAX_PACKET_SIZE + 1):
        assert probe.send(size) is None, size


@parametrize_ip_version
def test_tunnel_mtu_below_interface_mtu_gets_too_big_error(lab, inner_version):
    a, b = lab.add_two_sites(inner_version=inner_version)
    lan = lab.add_lan_host(a)
    other_site = replace(
        b, outer="192.0.2.3", subnet={4: "10.3.0.0/24", 6: "fd00:3::/64"}[inner_version]
    )
    larger_tunnel = sprat.make_manual_tunnel(
        a, other_site, make_manual_keys(), name="larger", mtu=1400
    )
    right = sprat.start_daemon(b, sprat.make_responder_tunnel(b, a))
    left = sprat.start_daemon(a, sprat.make_tunnel(a, b, mtu=1300), larger_tunnel)
    left.wait_until_up()
    right.wait_until_up()
    assert "mtu 1400" in a.host.run_ip("link show sprat0")

    for sender in (lan, a):
        probe = SizeProbe(sender, b)
        assert [probe.send(size) for size in (1300, 1301, 1400)] == [
            None,
            *[PacketTooBig(1300)] * 2,
        ]
    assert left.wait_for_drops(4) == {"too_big": 4}

    probe = SizeProbe(lan, b, dont_fragment=False)
    assert [probe.send(size) for size in (1301, 1400, 1500)] == [None] * 3


@pytest.mark.parametrize(("outer_version", "encapsulation"), TRANSPORTS)
def test_mtu_follows_one_path_without_affecting_others(lab, outer_version, encapsulation):
    router, (hub, narrow, wide) = lab.add_routed_sites(3, outer_version)
    gateway = sprat.start_daemon(
        hub,
        sprat.make_responder_tunnel(hub, narrow, name="narrow", encapsulation=encapsulation),
        sprat.make_responder_tunnel(hub, wide, name="wide"),
    )
    sprat.start_daemon(
        narrow, sprat.make_tunnel(narrow, hub, encapsulation=encapsulation)
    ).wait_until_up()
    sprat.start_daemon(wide, sprat.make_tunnel(wide, hub)).wait_until_up()
    assert can_transfer_tcp(hub, narrow)

    def reduce_path_mtu():
        router.run_ip("link set port2 mtu 1360")
        narrow.host.run_ip("link set wan mtu 1360")

    assert can_transfer_tcp(hub, narrow, size=2_000_000, on_connect=reduce_path_mtu)
    mtu = compute_tunnel_mtu("aes128gcm16", 1360, outer_version, encapsulation)
    wait_until(
        "the MTU to follow",
        lambda: can_ping(hub, narrow) and gateway.get_tunnel_status()["mtu"] == mtu,
    )
    probe = SizeProbe(hub, narrow)
    wait_until("too-big errors", lambda: probe.send(mtu + 1) == PacketTooBig(mtu))
    assert probe.send(mtu) is None

    capture = Capture(router, "port1")
    assert can_transfer_tcp(hub, wide, size=1_000_000)
    assert gateway.get_tunnel_status("wide")["mtu"] == compute_tunnel_mtu(
        "aes128gcm16", 1500, outer_version, "udp"
    )
    assert max(map(len, capture.get_captured_packets())) > 1500, "segmentation offload was disabled"


@pytest.mark.parametrize(("outer_version", "encapsulation"), TRANSPORTS)
def test_mtu_above_path_mtu_fragments_esp(lab, outer_version, encapsulation):
    a, b = lab.add_two_sites(outer_version)
    sprat.start_pair(a, b, mtu=1500, encapsulation=encapsulation)
    assert SizeProbe(a, b).send(1500) is None
    assert b.host.read_counters("IpReasmOKs", "Ip6ReasmOKs") == 1
    assert can_transfer_tcp(a, b)


@parametrize_ip_version
@pytest.mark.parametrize("flags", ["S", "SA"])
def test_mss_is_clamped_in_both_directions(lab, inner_version, flags):
    esp_fixture = EspFixture(lab, inner_version=inner_version)
    max_mss = esp_fixture.sprat.get_tunnel_status()["mtu"] - TCP_IP_HEADER_BYTES[inner_version]

    def make_syn(mss, nop_count):
        options = [*[("NOP", None)] * nop_count, ("MSS", mss), ("WScale", 7)]
        return TCP(sport=40001, dport=40002, flags=flags, options=options)

    # After one NOP, the MSS value spans two 16-bit words of the checksum.
    for offered_mss, nop_count in itertools.product((1460, max_mss + 1, max_mss, 536), (0, 1)):
        sent, expected = (
            make_syn(offered_mss, nop_count),
            make_syn(min(offered_mss, max_mss), nop_count),
        )
        esp_fixture.send_from_lan(esp_fixture.make_outbound_packet(sent))
        assert esp_fixture.peer.receive().inner == decrement_ttl(
            esp_fixture.make_outbound_packet(expected)
        )
        esp_fixture.send_from_peer(esp_fixture.make_inbound_packet(sent))
        assert esp_fixture.receive_on_lan() == decrement_ttl(
            esp_fixture.make_inbound_packet(expected)
        )
