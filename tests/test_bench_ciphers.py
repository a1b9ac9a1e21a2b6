"""RC4, RC6 and MARS, which `sprat bench` times and no tunnel can use."""

import json

import pytest

from harness import sprat
from harness.board import Board
from harness.keys import PSK
from harness.marks import uses_simulator

CIPHER_NAMES = ["rc4", "rc6", "mars"]


def test_default_bench_lists_standalone_ciphers_last(lab):
    rows = json.loads(
        lab.add_host("bench").run(sprat.get_binary(), "bench", "--millis=1", "--json")
    )
    assert [row["suite"] for row in rows[-12::4]] == CIPHER_NAMES


def test_bench_lists_selected_ciphers_after_the_suites(lab):
    host = lab.add_host("bench")
    arguments = [
        "bench",
        "--millis=1",
        "--esp=des-md5",
        *(f"--cipher={name}" for name in CIPHER_NAMES),
    ]
    rows = json.loads(host.run(sprat.get_binary(), *arguments, "--json"))
    assert [row["suite"] for row in rows[-12:]] == [name for name in CIPHER_NAMES for _ in range(4)]
    assert all(row["seal_gbps"] > 0 and row["open_gbps"] > 0 for row in rows)
    assert all(row.keys() == rows[0].keys() for row in rows)
    heading, *lines = host.run(sprat.get_binary(), *arguments).splitlines()
    assert heading.startswith("suite")
    assert [line.split()[:3] for line in lines] == [
        [row["suite"], row["backend"], str(row["bytes"])] for row in rows
    ]


@uses_simulator
def test_bench_on_board_measures_only_supported_ciphers(lab):
    host = lab.add_host("bench")
    arguments = ["bench", "--json", "--millis=1", "--cipher=rc4", "--cipher=aes128"]
    rows = json.loads(
        host.run(sprat.get_binary(), *arguments, "--device", Board(host).start().device)
    )
    fpga_rows = [row for row in rows if row["backend"] == "fpga"]
    assert [row["suite"] for row in fpga_rows] == ["aes128"] * 4
    assert all(row["simulated"] and row["seal_gbps"] > 0 for row in fpga_rows)


@pytest.mark.parametrize("name", CIPHER_NAMES)
def test_suite_with_standalone_cipher_is_rejected_with_reason(lab, name):
    host = lab.add_host("gateway")
    config = host.directory / "sprat.toml"
    config.touch(0o600)
    config.write_text(
        '[[tunnel]]\nname = "branch"\nremote = "192.0.2.2"\nlocal_subnets = ["10.1.0.0/24"]\n'
        f'remote_subnets = ["10.2.0.0/24"]\npsk = "{PSK}"\nesp = ["{name}-sha256"]\n'
    )
    for arguments in (["bench", f"--esp={name}-sha1"], ["check", f"--config={config}"]):
        result = host.run_unchecked(sprat.get_binary(), *arguments)
        assert result.returncode
        assert f"{name} cannot carry a tunnel, as no ESP transform" in result.stderr
