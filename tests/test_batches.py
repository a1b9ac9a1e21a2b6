"""Batching, offloads and several workers neither lose nor reorder packets."""

import pytest

from harness import sprat
from harness.flows import NumberedFlows
from harness.marks import saturates_cpu
from harness.polling import wait_until
from harness.traffic import can_transfer_tcp, open_udp_pair, send_segmented

parametrize_encapsulation = pytest.mark.parametrize("encapsulation", ["udp", "raw"])


def make_numbered_datagrams(sizes):
    return [number.to_bytes(2).ljust(size, b".") for number, size in enumerate(sizes)]


def is_delivered_as_one_batch(gateway, a, b, datagrams):
    sender, receiver = open_udp_pair(a, b)
    with gateway.process.suspend():
        for datagram in datagrams:
            sender.send(datagram)
    return [receiver.recv(2000) for _ in datagrams] == datagrams


@parametrize_encapsulation
@pytest.mark.parametrize(
    "sizes",
    [[20] * 300, [1300] * 200, [20, 1300, 1300, 600, 1300, 21] * 40],
    ids=["too-many-segments", "too-many-bytes", "mixed"],
)
def test_batch_too_large_for_one_send_is_split(lab, sizes, encapsulation):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(a, b, encapsulation=encapsulation)
    assert is_delivered_as_one_batch(left, a, b, make_numbered_datagrams(sizes))


@pytest.mark.parametrize("inner_version", [4, 6])
def test_gso_read_that_exceeds_one_datagram_when_sealed_is_delivered(lab, inner_version):
    a, b = lab.add_two_sites(inner_version=inner_version)
    sprat.start_pair(a, b, esp=["aes128-sha512"])
    sender, receiver = open_udp_pair(a, b)
    datagrams = make_numbered_datagrams([1020] * 63 + [500])
    send_segmented(sender, datagrams, receiver.getsockname())
    assert [receiver.recv(2000) for _ in datagrams] == datagrams


@parametrize_encapsulation
def test_tcp_with_hundreds_of_segments_per_read_is_delivered(lab, encapsulation):
    a, b = lab.add_two_sites()
    left, right = sprat.start_pair(a, b, encapsulation=encapsulation)
    assert can_transfer_tcp(a, b, size=2_000_000, mss=100)
    assert set(left.get_drops()) | set(right.get_drops()) <= {"socket_overflow", "tun_overflow"}


def test_disabling_checksum_offload_on_running_tunnel_loses_no_packet(lab):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(a, b)
    datagrams = make_numbered_datagrams([1000] * 40)
    assert is_delivered_as_one_batch(left, a, b, datagrams)
    a.host.run("ethtool", "--offload", "wan", "tx", "off")
    for _ in range(3):
        assert is_delivered_as_one_batch(left, a, b, datagrams)
    assert left.get_drops() == {}
    # Newer kernels segment in software instead of returning an error, so nothing is logged.
    assert left.process.read_log().count("unsegmented") <= 1


@parametrize_encapsulation
@saturates_cpu
def test_multiple_workers_do_not_reorder_a_flow(lab, encapsulation):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(a, b, {"workers": 4}, encapsulation=encapsulation)
    assert left.get_status()["workers"] == 4
    # Each flow has replies, because Linux steers a flow to the TUN queue that received its replies.
    with NumberedFlows(a, b, flow_count=8, burst_size=16, size=1000) as flows:
        wait_until("traffic", lambda: flows.get_min_received_count() > 5000, timeout=60)
    assert flows.is_in_order()
