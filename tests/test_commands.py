"""`check`, `status`, `genkey`, `bench` and `fpga`."""

import json
import re
import shutil
from dataclasses import replace

import pytest

from harness import sprat
from harness.board import Board
from harness.keys import PSK, make_manual_keys
from harness.marks import uses_simulator
from harness.polling import wait_until
from harness.sprat import Sprat
from harness.traffic import can_ping


def run_command(site, *arguments):
    return site.host.run_unchecked(sprat.get_binary(), *arguments)


def test_check_needs_no_root_and_changes_nothing(lab, nobody_wrapper, public_binary):
    a, b = lab.add_two_sites()
    gateway = Sprat.configure(a, [sprat.make_tunnel(a, b, name="branch")])
    shutil.chown(gateway.config_path, "nobody")
    before = a.host.get_network_state()
    output = a.host.run(
        *nobody_wrapper, public_binary, "check", "--config", str(gateway.config_path)
    )
    for setting in ("branch", b.outer, a.subnet, b.subnet, "aes128gcm16"):
        assert setting in output
    assert a.host.get_network_state() == before
    assert not gateway.state_dir.exists()


def test_secrets_appear_in_no_output(lab):
    a, b = lab.add_two_sites()
    keys = make_manual_keys()
    other_site = replace(b, outer="192.0.2.3", subnet="10.3.0.0/24")
    tunnels = [
        sprat.make_tunnel(a, b),
        sprat.make_manual_tunnel(a, other_site, keys, name="manual"),
    ]
    sprat.start_daemon(b, sprat.make_responder_tunnel(b, a))
    gateway = Sprat.configure(a, tunnels).launch(RUST_LOG="trace").wait_until_ready()
    gateway.wait_until_up()
    assert can_ping(a, b)
    output = gateway.get_status_text() + json.dumps(gateway.get_status())
    output += a.host.run(sprat.get_binary(), "check", "--config", str(gateway.config_path))
    gateway.process.stop()
    output += gateway.process.read_log()

    secrets = [PSK.encode()]
    for sa in (keys.inbound, keys.outbound):
        secrets += [sa.encryption_key, sa.integrity_key]
    for prefix in (secret[:8] for secret in secrets):
        for encoding in (prefix.hex(), str(list(prefix))[1:-1], prefix.decode("latin-1")):
            assert encoding not in output


@pytest.mark.parametrize("line", ['psk = "{}', "psk = {}", 'pks = "{}"', 'psk = ["{}"]'])
def test_syntax_error_on_secret_line_does_not_quote_the_secret(lab, line):
    a, b = lab.add_two_sites()
    path = Sprat.configure(a, [sprat.make_tunnel(a, b, psk=None)]).config_path
    path.write_text(path.read_text() + line.format(PSK) + "\n")
    result = run_command(a, "check", "--config", str(path))
    assert result.returncode != 0
    assert str(path) in result.stderr
    assert PSK[:8] not in result.stdout + result.stderr


def test_status_counts_packets_and_bytes(lab):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(a, b, name="branch")
    assert all(can_ping(a, b, "-s972") for _ in range(5))
    wait_until("the counters", lambda: left.wait_for_child_sa()["packets_in"] == 5)
    child = left.wait_for_child_sa()
    assert child["packets_out"] == 5
    assert 5000 <= child["bytes_in"] == child["bytes_out"] < 5500
    assert (child["local_selectors"], child["remote_selectors"]) == ([a.subnet], [b.subnet])
    assert sum(backend["packets"] for backend in left.get_status()["backends"].values()) == 10
    assert {"branch", "up"} <= set(re.findall(r"\w+", left.get_status_text()))


def test_status_without_daemon_reports_the_socket_path(lab):
    a, _ = lab.add_two_sites()
    missing = str(lab.directory / "missing")
    result = run_command(a, "status", "--socket", missing)
    assert result.returncode != 0
    assert missing in result.stderr


def test_genkey_output_works_as_psk_file(lab):
    a, b = lab.add_two_sites()
    key, other_key = (a.host.run(sprat.get_binary(), "genkey") for _ in range(2))
    assert key != other_key
    assert len(key.strip()) >= 32
    right = sprat.start_daemon(b, sprat.make_responder_tunnel(b, a, psk=key.strip()))
    tunnel = sprat.make_tunnel(a, b, psk=None, psk_file=str(a.host.write_file("key", key)))
    sprat.start_daemon(a, tunnel).wait_until_up()
    right.wait_until_up()
    assert can_ping(a, b)


def test_bench_covers_each_backend_suite_and_size(lab):
    suites = ["aes128gcm16", "3des-md5"]
    arguments = ["bench", "--json", "--millis", "5", *(f"--esp={suite}" for suite in suites)]
    rows = json.loads(lab.add_host("bench").run(sprat.get_binary(), *arguments))
    assert {(row["backend"], row["suite"]) for row in rows} >= {
        ("software", "aes128gcm16"),
        ("software", "3des-md5"),
        ("simd", "aes128gcm16"),
        ("simd", "3des-md5"),
    }
    assert {row["suite"] for row in rows} == set(suites)
    assert len({row["bytes"] for row in rows}) > 1
    assert all(row["seal_gbps"] > 0 and row["open_gbps"] > 0 for row in rows)


@uses_simulator
def test_bench_marks_board_results_as_simulated(lab):
    host = lab.add_host("bench")
    arguments = ["bench", "--json", "--millis=5", "--esp=aes128gcm16", "--esp=chacha20poly1305"]
    rows = json.loads(
        host.run(sprat.get_binary(), *arguments, "--device", Board(host).start().device)
    )
    assert all(row["simulated"] == (row["backend"] == "fpga") for row in rows)
    fpga_rows = [row for row in rows if row["backend"] == "fpga"]
    assert [row["suite"] for row in fpga_rows] == ["aes128gcm16"] * 4
    assert all(row["seal_gbps"] > 0 and row["open_gbps"] > 0 for row in fpga_rows)


@uses_simulator
def test_working_board_reports_info_and_passes_selftest(lab):
    host = lab.add_host("board")
    board = Board(host).start()
    assert "idea" in host.run(sprat.get_binary(), "fpga", "info", "--device", board.device)
    output = host.run(sprat.get_binary(), "fpga", "selftest", "--device", board.device, timeout=120)
    assert "3des" in output
