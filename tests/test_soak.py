"""Short runs of `benches/soak`, `benches/loading` and `benches/link-events`."""

import json
import sys

from harness import sprat
from harness.marks import saturates_cpu

pytestmark = saturates_cpu


def run_benchmark(lab, script, *arguments):
    sprat.get_binary()
    argv = [sys.executable, str(sprat.ROOT / "benches" / script), *arguments, "--json"]
    result = lab.add_host(script).run_unchecked(*argv, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


def test_memory_and_descriptors_do_not_grow(lab):
    # A run this short is all warm-up. One worker's buffers are ten times this tolerance.
    result = run_benchmark(lab, "soak", "--seconds=6", "--slack-kb=2000")
    events = ("rekeys", "reloads", "link flaps", "frames lost", "frames delayed", "delivered")
    assert all(result["counts"][event] > 0 for event in events)
    assert {"a gateway memory_kb", "b warden descriptors"} <= set(result["samples"])


def test_large_configs_are_timed(lab):
    metrics = run_benchmark(lab, "loading", "--tunnels=50", "--rounds=1")
    assert list(metrics) == ["hub", "dialling", "manual"]
    assert all(row[step][0] > 0 for row in metrics.values() for step in ("check", "start", "all"))


def test_link_events_are_timed(lab):
    metrics = run_benchmark(lab, "link-events", "--routes=50", "--rounds=1")
    assert list(metrics) == ["no routes", "main table", "other table"]
    assert all(row[step][0] > 0 for row in metrics.values() for step in ("start", "repair"))
