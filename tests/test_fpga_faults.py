"""A board that is missing, exits, stalls, disconnects or returns corrupt results."""

import pytest

from harness import sprat
from harness.board import Board
from harness.flows import NumberedFlows
from harness.marks import uses_simulator
from harness.polling import wait_until
from harness.sprat import Sprat
from harness.traffic import can_ping, open_udp_pair

pytestmark = uses_simulator

REATTACH_TIMEOUT = 10


def get_log_warnings(gateway):
    return [line for line in gateway.process.read_log().splitlines() if " WARN " in line]


def wait_for_backend_packets(gateway, backend, **wait_options):
    before = gateway.get_backend_packet_count(backend)
    wait_until(
        f"packets on {backend}",
        lambda: gateway.get_backend_packet_count(backend) > before + 5,
        **wait_options,
    )


def wait_until_board_failed(gateway):
    wait_until(
        "the board to be marked as failed",
        lambda: gateway.get_status()["fpga"]["health"] == "failed",
    )


def start_with_board(lab, **fpga_settings):
    a, b = lab.add_two_sites()
    board = Board(a.host).start()
    return (
        a,
        b,
        board,
        sprat.start_with_default_peer(
            a, b, board.make_settings(small_packet_bytes=128, **fpga_settings)
        ),
    )


@pytest.mark.parametrize(
    ("fault", "interrupts"), [("kill", True), ("kill", False), ("stall", True), ("vanish", True)]
)
def test_fault_during_traffic_loses_no_packet_and_board_reattaches(lab, fault, interrupts):
    a, b, board, gateway = start_with_board(lab, interrupts=interrupts)
    with NumberedFlows(a, b, burst_size=2, size=(300, 20, 20), interval=0.02) as flows:
        wait_for_backend_packets(gateway, "fpga")
        # Stalling first ensures that the board has outstanding jobs when the fault occurs.
        board.send_command("stall")
        sent = flows.sent
        wait_until("more packets", lambda: flows.sent >= sent + 6)
        if fault == "kill":
            board.process.kill()
        else:
            board.send_command(fault)
        wait_until_board_failed(gateway)
        wait_until(
            "the CPU to take over", lambda: gateway.get_status()["fpga"]["spills"]["no_device"] > 20
        )
        if fault == "kill":
            board.start()
        else:
            board.send_command("heal")
        wait_for_backend_packets(gateway, "fpga", timeout=REATTACH_TIMEOUT)
    assert flows.find_lost_packets() == []
    assert flows.is_in_order()
    assert gateway.get_drops() == {}
    fpga_status = gateway.get_status()["fpga"]
    assert (fpga_status["health"], fpga_status["failovers"]) == ("healthy", 1)
    assert fpga_status["spills"]["redone"] > 0
    [line] = get_log_warnings(gateway)
    assert fpga_status["last_fault"] in line
    assert fpga_status["last_fault"] in gateway.get_status_text()


def test_board_with_corrupt_results_is_detected_and_detached(lab):
    a, b, board, gateway = start_with_board(lab)
    with NumberedFlows(a, b, size=300, interval=0.02):
        wait_for_backend_packets(gateway, "fpga")
        board.send_command("corrupt")
        wait_until_board_failed(gateway)
    wait_until("reattachment to fail", lambda: gateway.get_status()["fpga"]["attach_error"])
    assert can_ping(a, b, "-s1000")
    fpga_status = gateway.get_status()["fpga"]
    assert (fpga_status["health"], fpga_status["failovers"]) == ("failed", 1)
    assert fpga_status["failed_spot_checks"] > 0
    assert len(get_log_warnings(gateway)) == 1


def test_daemon_stops_while_stalled_board_has_pending_jobs(lab):
    a, b, board, gateway = start_with_board(lab)
    sender, _ = open_udp_pair(a, b)
    board.send_command("stall")
    sender.send(bytes(1000))
    wait_until(
        "the packet to get a sequence number", lambda: gateway.wait_for_child_sa()["packets_out"]
    )
    assert gateway.process.stop() == 0


def test_board_has_one_owner_and_stops_when_owner_exits(lab):
    a, _, board, gateway = start_with_board(lab)
    info_argv = [sprat.get_binary(), "fpga", "info", "--device", board.device]
    assert "running" in a.host.run(*info_argv)
    result = a.host.run_unchecked(sprat.get_binary(), "fpga", "selftest", "--device", board.device)
    assert result.returncode == 1
    assert "in use" in result.stderr
    assert gateway.process.stop() == 0
    assert "stopped" in a.host.run(*info_argv)


@pytest.mark.parametrize("fault", ["missing", "dead", "corrupt"])
def test_unusable_board_fails_startup_and_selftest(lab, fault):
    a, b = lab.add_two_sites()
    board = Board(a.host)
    if fault == "dead":
        board.start().process.kill()
    elif fault == "corrupt":
        board.start("--corrupt")
    expected_error = {"missing": "sprat-sim", "dead": "sprat-sim", "corrupt": "wrong"}[fault]
    log = Sprat.configure(
        a, [sprat.make_tunnel(a, b)], **board.make_settings()
    ).start_expecting_failure()
    assert board.device in log
    assert expected_error in log
    assert "sprat0" not in a.host.run_ip("link show")
    selftest = a.host.run_unchecked(
        sprat.get_binary(), "fpga", "selftest", "--device", board.device
    )
    assert selftest.returncode == 1
    assert expected_error in selftest.stderr


def test_auto_starts_without_board_and_attaches_it_later(lab):
    a, b = lab.add_two_sites()
    board = Board(a.host)
    gateway = sprat.start_with_default_peer(a, b, board.make_settings("auto"))
    assert can_ping(a, b, "-s1000")
    status = gateway.get_status()
    assert status["backends"]["fpga"]["packets"] == 0
    assert str(board.path) in status["fpga"]["attach_error"]
    board.start()
    wait_until("the board", lambda: gateway.get_status()["fpga"]["health"] == "healthy")
    [line] = get_log_warnings(gateway)
    assert board.device in line
