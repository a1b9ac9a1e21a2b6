"""Smoke tests of the benchmark commands. The measured values are not evaluated."""

import json
import sys

import pytest

from harness import sprat
from harness.marks import saturates_cpu

pytestmark = saturates_cpu


def run_benchmark(lab, script, *arguments):
    sprat.get_binary()
    argv = [sys.executable, str(sprat.ROOT / "benches" / script), *arguments, "--rounds=1"]
    return lab.add_host(script).run_unchecked(*argv, timeout=120)


def run_compare(lab, *arguments):
    return run_benchmark(lab, "compare", "--seconds=1", *arguments)


def test_compare_measures_sprat_variants(lab):
    names = [
        "sprat:ipv6:raw:workers=2",
        "sprat:esp=3des-md5:backend=software:offload=false:tunnels=3",
    ]
    options = ["--json", "--wire", "--congestion=reno", "--loads=ping,tcp,memory"]
    result = run_compare(lab, *options, *names)
    assert result.returncode == 0, result.stderr
    metrics = json.loads(result.stdout)
    assert list(metrics) == names
    assert all(row[load] > 0 for row in metrics.values() for load in ("ping", "tcp", "memory"))


def test_compare_rejects_unknown_option(lab):
    result = run_compare(lab, "sprat:worker=2")
    assert result.returncode == 1
    assert "worker=2" in result.stderr


def test_keying_measures_every_hub(lab):
    result = run_benchmark(lab, "keying", "hub", "--tunnels=20", "--json")
    assert result.returncode == 0, result.stderr
    metrics = json.loads(result.stdout)
    assert list(metrics) == ["sprat", "sprat:mlkem", "strongswan", "strongswan:pooled"]
    assert all(row["seconds"][0] > 0 and row["messages"][0] >= 80 for row in metrics.values())


@pytest.mark.parametrize(
    ("arguments", "metric"),
    [
        (["flood", "one-address", "--rate=500", "--seconds=1"], "connect_seconds"),
        (["restart", "sprat/sprat"], "seconds"),
    ],
    ids=["flood", "restart"],
)
def test_keying_prints_a_table(lab, arguments, metric):
    result = run_benchmark(lab, "keying", *arguments)
    assert result.returncode == 0, result.stderr
    assert {arguments[1], metric} <= set(result.stdout.split())
