"""No key or plaintext remains in the board, regardless of how the daemon exits."""

import os
import signal

import pytest

from bench import layout
from harness import sprat
from harness.board import Board
from harness.config_reload import reload_config
from harness.keys import make_manual_keys
from harness.marks import uses_simulator
from harness.polling import wait_until
from harness.traffic import can_ping, open_udp_pair

pytestmark = uses_simulator

PLAINTEXT = b"confidential payload " * 40


def get_board_state(board):
    offset = layout.get_register_offset("state")
    return layout.get_enum_name("state", (board.path / "registers").read_bytes()[offset])


def read_memory(board):
    return (board.path / "memory").read_bytes()


def get_monitor_pid(gateway):
    (pid,) = set(gateway.process.list_session_pids()) - {gateway.process.pid}
    return pid


def start_gateway(lab):
    """Returns both sites, the board, and a gateway whose keys are in the board's slots."""
    a, b = lab.add_two_sites()
    board = Board(a.host).start()
    gateway = sprat.start_with_default_peer(a, b, board.make_settings(small_packet_bytes=128))
    assert can_ping(a, b, "-s300")
    assert gateway.get_backend_packet_count("fpga") > 0
    assert get_board_state(board) == "running"
    return a, b, board, gateway


def leave_job_in_memory(a, b, board, gateway):
    """Stalls the board, and suspends the gateway before it can time out the job."""
    sender, _ = open_udp_pair(a, b)
    board.send_command("stall")
    sender.send(PLAINTEXT)
    wait_until("the job in packet memory", lambda: PLAINTEXT in read_memory(board))
    os.kill(gateway.process.pid, signal.SIGSTOP)


def test_monitor_erases_board_when_gateway_is_killed(lab):
    a, b, board, gateway = start_gateway(lab)
    leave_job_in_memory(a, b, board, gateway)
    board.send_command("heal")
    gateway.process.stop(signal.SIGKILL)
    wait_until("the monitor to exit", lambda: not gateway.process.list_session_pids())
    assert get_board_state(board) == "stopped"
    assert not any(read_memory(board))
    assert f"erased the keys and the packet memory of {board.device}" in gateway.process.read_log()


def test_monitor_zeroes_memory_and_warns_when_board_does_not_stop(lab):
    a, b, board, gateway = start_gateway(lab)
    leave_job_in_memory(a, b, board, gateway)
    gateway.process.stop(signal.SIGKILL)
    wait_until("the monitor to exit", lambda: not gateway.process.list_session_pids())
    assert not any(read_memory(board))
    assert "may still hold keys" in gateway.process.read_log()


def test_restart_after_kill_attaches_board_immediately(lab):
    a, b, _, gateway = start_gateway(lab)
    gateway.process.stop(signal.SIGKILL)
    gateway.start().wait_until_up()
    assert can_ping(a, b, "-s300")
    assert gateway.get_backend_packet_count("fpga") > 0


def test_restart_zeroes_memory_after_both_processes_are_killed(lab):
    a, b, board, gateway = start_gateway(lab)
    leave_job_in_memory(a, b, board, gateway)
    gateway.process.kill()
    wait_until("the monitor to exit", lambda: not gateway.process.list_session_pids())
    # Also writes to the end of packet memory, which the next attachment's jobs do not overwrite.
    with (board.path / "memory").open("r+b") as memory:
        memory.seek(-len(PLAINTEXT), os.SEEK_END)
        memory.write(PLAINTEXT)
    board.send_command("heal")
    gateway.start().wait_until_up()
    assert PLAINTEXT[:32] not in read_memory(board)


@pytest.mark.parametrize("detach_method", ["kill the monitor", "reload", "stop"])
def test_gateway_erases_board_on_detach(lab, detach_method):
    a, b = lab.add_two_sites()
    board, keys = Board(a.host).start(), make_manual_keys()
    tunnel = sprat.make_manual_tunnel(a, b, keys)
    sprat.start_daemon(b, sprat.make_manual_tunnel(b, a, keys.swap_directions()))
    gateway = sprat.start_daemon(a, tunnel, **board.make_settings(small_packet_bytes=128))
    assert can_ping(a, b, "-s300")
    assert gateway.get_backend_packet_count("fpga") > 0

    if detach_method == "kill the monitor":
        os.kill(get_monitor_pid(gateway), signal.SIGKILL)
        assert gateway.process.wait() == 1
    elif detach_method == "stop":
        assert gateway.process.stop() == 0
    else:
        reload_config(gateway, [tunnel])
        info_argv = [sprat.get_binary(), "fpga", "info", "--device", board.device]
        wait_until(
            "the monitor to unlock the board", lambda: "in use" not in a.host.run(*info_argv)
        )

    assert get_board_state(board) == "stopped"
    # Descriptors hold the salts of GCM keys.
    descriptor_bytes = layout.CONSTANTS["rings"] * 256 * layout.get_record_bytes("descriptor")
    assert not any(read_memory(board)[:descriptor_bytes])
    assert "erased the keys" not in gateway.process.read_log()
