"""`sprat demo` needs no other program, and leaves no process, file or network state."""

import re
import signal
from pathlib import Path

import pytest

from harness import board, sprat
from harness.demo import has_results, make_private_tun_wrapper
from harness.errors import require_program
from harness.marks import saturates_cpu, uses_simulator
from harness.polling import wait_until


def run_demo(lab, *command, options=(), path=""):
    """Returns the exit status and the output."""
    host = lab.add_host("demo")
    temporary_directory = host.directory / "tmp"
    temporary_directory.mkdir()
    temporary_directory.chmod(0o1777)
    before = host.get_network_state()
    *wrapper, program = command
    demo = host.spawn(
        *(*wrapper, require_program("env"), "-i", f"PATH={path}", f"TMPDIR={temporary_directory}"),
        *(program, "demo", "--seconds", "1", *options),
    )
    status = demo.wait(60)
    assert demo.list_session_pids() == []
    assert list(temporary_directory.iterdir()) == []
    assert host.get_network_state() == before
    return status, demo.read_log()


@pytest.mark.parametrize("options", [[], ["--backend", "software", "--esp", "3des-md5"]], ids=str)
@saturates_cpu
def test_demo_succeeds_as_root(lab, options):
    status, output = run_demo(lab, sprat.get_binary(), options=options)
    assert status == 0
    assert has_results(output)


@uses_simulator
def test_demo_succeeds_on_simulated_board(lab):
    options, path = ["--backend", "fpga"], Path(board.get_binary()).parent
    status, output = run_demo(lab, sprat.get_binary(), options=options, path=path)
    assert status == 0
    assert has_results(output)
    assert "simulation" in output
    assert int(re.findall(r"(\d+) through the RTL", output)[0]) > 10


def test_killing_demo_stops_its_board(lab):
    host = lab.add_host("demo")
    env = {"TMPDIR": str(host.directory), "PATH": str(Path(board.get_binary()).parent)}
    demo = host.spawn(sprat.get_binary(), "demo", "--backend", "fpga", env=env)
    wait_until("the board", lambda: list(host.directory.glob("sprat-board-????????/registers")))
    demo.stop(signal.SIGKILL)
    wait_until("the board to exit", lambda: not demo.list_session_pids())
    assert list(host.directory.glob("*board*")) == []


def test_missing_simulator_error_names_the_build_script(lab, public_binary):
    status, output = run_demo(lab, public_binary, options=["--backend", "fpga"])
    assert status == 1
    assert "scripts/fpga-demo" in output


@saturates_cpu
def test_demo_succeeds_as_unprivileged_user(lab, unprivileged_wrapper, public_binary):
    status, output = run_demo(
        lab, *make_private_tun_wrapper("666"), *unprivileged_wrapper, public_binary
    )
    assert status == 0
    assert has_results(output)


@pytest.mark.parametrize("mode", ["600", None], ids=["forbidden", "absent"])
def test_unusable_tun_device_is_reported(lab, unprivileged_wrapper, public_binary, mode):
    status, output = run_demo(
        lab, *make_private_tun_wrapper(mode), *unprivileged_wrapper, public_binary
    )
    assert status == 1
    assert "/dev/net/tun" in output
