"""CPU time when idle, and memory under load."""

import random
import time
from dataclasses import replace

import pytest

from harness import sprat
from harness.iperf import run_iperf
from harness.marks import saturates_cpu
from harness.traffic import can_transfer_tcp, open_udp_socket, wait_until_reachable

MEMORY_LIMIT_MB = 32


@pytest.mark.parametrize(
    "daemon_settings", [{"workers": 2}, {"offload": False}], ids=["workers", "plain"]
)
def test_idle_tunnel_uses_no_cpu(lab, daemon_settings):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(a, b, daemon_settings)
    assert can_transfer_tcp(a, b)
    # The limit allows for a few timers, but not for polling.
    assert left.process.measure_cpu_seconds(2) < 0.01


@saturates_cpu
def test_memory_is_bounded_under_floods(lab):
    a, b = lab.add_two_sites()
    gateways = sprat.start_pair(a, b, {"workers": 1})
    run_iperf(a, b, 1, "--parallel", "8", "--bidir")
    run_iperf(a, b, 1, "--udp", "--bitrate", "0", "--length", "64")

    sender, random_data = (
        open_udp_socket(replace(b, inner=b.outer)),
        random.Random(0).randbytes(1400),
    )
    deadline = time.monotonic() + 2
    while time.monotonic() < deadline:
        sender.sendto(random_data, (a.outer, 500))
        sender.sendto(random_data, (a.outer, 4500))
        sender.sendto(bytes(4) + random_data, (a.outer, 4500))

    wait_until_reachable(a, b)
    assert max(gateway.process.get_peak_memory_mb() for gateway in gateways) <= MEMORY_LIMIT_MB
