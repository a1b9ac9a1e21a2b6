"""Tunnels through the simulated board, and the rules that decide which packets it gets."""

import time

import pytest

from harness import sprat
from harness.board import Board
from harness.capture import Capture
from harness.flows import NumberedFlows
from harness.iperf import run_iperf
from harness.marks import uses_simulator
from harness.polling import wait_until
from harness.strongswan import StrongSwan
from harness.traffic import can_ping, can_transfer_tcp, open_udp_pair

pytestmark = uses_simulator

THRESHOLD_BYTES = 128
OUTER_HEADER_BYTES = 20 + 8
# The ESP header, the IV, the two bytes that follow the padding, and the tag.
ESP_OVERHEAD = {"3des-md5": 30, "aes128-sha256": 42, "aes128gcm16": 34, "idea-sha1": 30}


def read_esp_lengths(captures):
    """Returns the lengths of new ESP packets. IKE messages start with four zero bytes."""
    datagrams = (packet for capture in captures for packet in capture.get_captured_packets())
    esp = (
        packet[OUTER_HEADER_BYTES:] for packet in datagrams if packet[22:24] == (4500).to_bytes(2)
    )
    return [len(packet) for packet in esp if any(packet[:4]) and len(packet) > 1]


@pytest.mark.parametrize("suite", ESP_OVERHEAD)
def test_small_packets_use_cpu_and_large_packets_use_board(lab, suite):
    a, b = lab.add_two_sites()
    for site in (a, b):
        # Without segmentation offload, the captures contain individual datagrams.
        site.host.run("ethtool", "--offload", "wan", "tx-udp-segmentation", "off")
    captures = [Capture(site.host, "wan") for site in (a, b)]
    if "idea" in suite:
        sprat.start_daemon(
            b, sprat.make_responder_tunnel(b, a, esp=[suite]), crypto={"backend": "software"}
        )
    else:
        StrongSwan(b, a, esp=suite)
    settings = Board(a.host).start().make_settings(small_packet_bytes=THRESHOLD_BYTES)
    gateway = sprat.start_daemon(
        a, sprat.make_tunnel(a, b, esp=[suite]), **settings
    ).wait_until_up()

    # The small window keeps the board below saturation, however slow it is.
    assert run_iperf(a, b, 2, "--bidir", "--window", "8K", "--length", "4K") > 0

    lengths = []

    def get_status_if_all_counted():
        lengths.extend(read_esp_lengths(captures))
        status = gateway.get_status()
        return (
            sum(backend["packets"] for backend in status["backends"].values()) == len(lengths)
            and status
        )

    status = wait_until("every packet on the wire to be counted", get_status_if_all_counted)
    large = [length for length in lengths if length - ESP_OVERHEAD[suite] >= THRESHOLD_BYTES]
    fpga_counters = status["backends"].pop("fpga")
    assert (fpga_counters["packets"], fpga_counters["bytes"]) == (len(large), sum(large))
    assert sum(backend["bytes"] for backend in status["backends"].values()) == sum(lengths) - sum(
        large
    )
    assert 10 < len(large) < len(lengths) - 10
    assert fpga_counters["batches"]["largest"] > 1
    assert status["fpga"]["thresholds"][suite]["bytes"] == THRESHOLD_BYTES
    assert not any(status["fpga"]["spills"].values())
    assert gateway.get_drops() == {}


def test_suite_unsupported_by_board_runs_on_cpu(lab):
    a, b = lab.add_two_sites()
    gateway = sprat.start_with_default_peer(
        a, b, Board(a.host).start().make_settings(), esp=["chacha20poly1305"]
    )
    assert can_transfer_tcp(a, b)
    status = gateway.get_status()
    assert status["backends"]["fpga"]["packets"] == 0
    assert status["fpga"]["spills"]["unsupported_suite"] > 100


def test_auto_does_not_use_slow_board(lab):
    a, b = lab.add_two_sites()
    gateway = sprat.start_with_default_peer(a, b, Board(a.host).start().make_settings("auto"))
    wait_until(
        "the crossover benchmark",
        lambda: gateway.get_status()["fpga"]["thresholds"]["aes128gcm16"]["measured"],
    )
    assert can_transfer_tcp(a, b)
    status = gateway.get_status()
    assert status["fpga"]["health"] == "healthy"
    assert status["fpga"]["thresholds"]["aes128gcm16"]["bytes"] is None
    assert status["backends"]["fpga"]["packets"] == 0
    assert "aes128gcm16: nothing" in gateway.get_status_text()


def test_rekeys_through_board_lose_no_packet(lab):
    a, b = lab.add_two_sites()
    settings = Board(a.host).start().make_settings(small_packet_bytes=THRESHOLD_BYTES)
    gateway = sprat.start_with_default_peer(a, b, settings, rekey_after="1s")
    with NumberedFlows(a, b, size=200, interval=0.03) as flows:
        wait_until("four rekeys", lambda: gateway.get_tunnel_status()["rekeys"] >= 4)
    assert flows.find_lost_packets() == []
    assert flows.is_in_order()
    assert gateway.get_backend_packet_count("fpga") == 2 * flows.sent


@pytest.mark.parametrize("interrupts", [True, False], ids=["interrupts", "polling"])
def test_workers_sleep_during_board_jobs_and_when_idle(lab, interrupts):
    a, b = lab.add_two_sites()
    board = Board(a.host).start()
    settings = board.make_settings(small_packet_bytes=THRESHOLD_BYTES, interrupts=interrupts)
    gateway = sprat.start_with_default_peer(a, b, {**settings, "workers": 2}, esp=["3des-md5"])
    assert can_ping(a, b, "-s1000")

    # Exceeds the board's throughput, so that batches wait for it and for the other worker.
    with NumberedFlows(
        a, b, flow_count=4, burst_size=2, size=(1200, 20, 20), interval=0.05
    ) as flows:
        busy_cpu_seconds = gateway.process.measure_cpu_seconds(1.5)
    assert flows.find_lost_packets(timeout=60) == []
    assert flows.is_in_order()
    assert gateway.get_backend_packet_count("fpga") > 20
    # A busy-polling worker would use a whole core.
    assert busy_cpu_seconds < 0.3
    assert gateway.process.measure_cpu_seconds(1) < 0.01


@pytest.mark.parametrize("direction", ["out", "in"])
def test_one_direction_progresses_while_other_waits_for_board(lab, direction):
    a, b = lab.add_two_sites()
    settings = {
        **Board(a.host).start().make_settings(small_packet_bytes=THRESHOLD_BYTES),
        "workers": 1,
    }
    gateway = sprat.start_with_default_peer(a, b, settings, esp=["3des-md5"])
    sender, receiver = open_udp_pair(a, b) if direction == "out" else open_udp_pair(b, a)
    backlog = [bytes([number]) * 1300 for number in range(150)]
    for datagram in backlog:
        sender.send(datagram)
        # Each datagram gets its own batch, until the batch pool is empty.
        time.sleep(0.0005)

    receiver.send(b"small")
    assert sender.recv(100) == b"small"
    assert gateway.get_backend_packet_count("fpga") < len(backlog)
    assert [receiver.recv(2000) for _ in backlog] == backlog
    assert gateway.get_backend_packet_count("fpga") == len(backlog)


def test_ring_overflow_spills_to_cpu_in_order(lab):
    a, b = lab.add_two_sites()
    settings = Board(a.host).start().make_settings(small_packet_bytes=THRESHOLD_BYTES)
    gateway = sprat.start_with_default_peer(a, b, settings)
    sender, receiver = open_udp_pair(a, b)
    burst = [number.to_bytes(200) for number in range(400)]
    with gateway.process.suspend():
        for datagram in burst:
            sender.send(datagram)
    assert [receiver.recv(2000) for _ in burst] == burst
    spill_count = gateway.get_status()["fpga"]["spills"]["ring_full"]
    assert 0 < spill_count == len(burst) - gateway.get_backend_packet_count("fpga")
