"""Tests sprat-sim directly, with a minimal driver in Python."""

import mmap
import re
import shutil
import signal
import socket
import stat
import time

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from bench import layout
from harness import board as boards
from harness.board import Board
from harness.marks import uses_simulator
from harness.polling import DEFAULT_TIMEOUT, wait_until

pytestmark = uses_simulator

KEY, NONCE, PLAINTEXT = bytes(range(16)), bytes(range(12)), bytes(range(64))
SEALED = AESGCM(KEY).encrypt(NONCE, PLAINTEXT, None)
RING_ORDER = 4
COMPLETION_OFFSET = layout.CONSTANTS["rings"] * layout.get_record_bytes("descriptor") << RING_ORDER
INPUT_OFFSET, OUTPUT_OFFSET = 0x2000, 0x3000
# Seconds in which a running board usually completes a job.
JOB_DURATION = 0.3


class Driver:
    """Runs one job at a time on ring 0."""

    def __init__(self, board):
        self.registers = memoryview(map_file(board.path / "registers")).cast("I")
        self.memory = map_file(board.path / "memory")
        self.submitted = 0

    def read_register(self, name, ring=None):
        return self.registers[layout.get_register_offset(name, ring) // 4]

    def write_register(self, name, value, ring=None):
        self.registers[layout.get_register_offset(name, ring) // 4] = value

    def wait_for_state(self, state):
        wait_until(
            state, lambda: self.read_register("state") == layout.get_enum_value("state", state)
        )

    def start(self):
        self.write_register("memory_size", len(self.memory))
        self.write_register("ring_order", RING_ORDER)
        self.write_register("enable", 1)
        self.wait_for_state("running")
        record = layout.pack_record("key_record", {"cipher_key": KEY})
        self.submit_job(record, opcode="install_key", cipher="aes", key_length=len(KEY))
        self.wait_for_output()
        return self

    def submit_job(self, data, **fields):
        descriptor = layout.pack_descriptor({"source": INPUT_OFFSET, **fields}, self.submitted)
        for offset, content in (INPUT_OFFSET, data), (self.submitted * len(descriptor), descriptor):
            self.memory[offset : offset + len(content)] = content
        self.submitted += 1
        self.write_register("submitted", self.submitted, ring=0)

    def submit_seal_job(self):
        lengths = {"length": len(PLAINTEXT), "tag_length": len(SEALED) - len(PLAINTEXT)}
        self.submit_job(
            PLAINTEXT, opcode="seal", mode="gcm", iv=NONCE, destination=OUTPUT_OFFSET, **lengths
        )
        return self

    def is_done(self):
        return self.read_register("completed", ring=0) == self.submitted

    def wait_for_output(self):
        """Waits for the last job, checks that it succeeded, and returns its output."""
        wait_until("the job", self.is_done)
        index = self.submitted - 1
        success = layout.pack_record(
            "completion", {"index": index, "status": "success", "phase": 1}
        )
        assert self.memory[COMPLETION_OFFSET + index * len(success) :][: len(success)] == success
        return self.memory[OUTPUT_OFFSET : OUTPUT_OFFSET + len(SEALED)]


def map_file(path):
    with path.open("r+b") as file:
        return mmap.mmap(file.fileno(), 0)


@pytest.fixture
def host(lab):
    return lab.add_host("host")


@pytest.fixture
def board(host):
    return Board(host).start()


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_board_files_are_private_and_removed_on_exit(board, signal_number):
    for path in board.path, *board.path.iterdir():
        assert not path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    cycles = board.send_command("status")["cycles"]
    assert board.process.stop(signal_number) == 0
    assert f"ended after {cycles} cycles" in board.process.read_log()
    assert [path.name for path in board.path.parent.iterdir()] == [board.process.log_path.name]


def test_running_board_is_not_replaced_but_killed_board_is(host, board):
    second = host.run_unchecked(boards.get_binary(), str(board.path))
    assert second.returncode == 1
    assert "already running" in second.stderr
    assert Driver(board).start().submit_seal_job().wait_for_output() == SEALED

    board.process.kill()
    result = host.run_unchecked(boards.get_binary(), str(board.path), "--tell", "status")
    assert "no board is running" in result.stderr
    assert Driver(board.start()).start().submit_seal_job().wait_for_output() == SEALED


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ([""], "is not a board's directory"),
        (["memory"], "is not a board's directory"),
        (["missing/board"], "cannot make a directory"),
        (["long" * 30], "too long"),
        (["board", "--image", "des_small"], "use one of compact, classic, modern"),
    ],
)
def test_invalid_arguments_are_reported_and_change_no_file(host, arguments, expected_error):
    file = host.write_file("memory", "mine")
    path, *options = arguments
    result = host.run_unchecked(boards.get_binary(), str(host.directory / path), *options)
    assert result.returncode == 1
    assert expected_error in result.stderr
    assert file.read_text() == "mine"


def test_installed_binary_reports_missing_verilator(host):
    installed = shutil.copy(boards.get_binary(), host.directory)
    result = host.run_unchecked(
        "env", "PATH=", f"XDG_CACHE_HOME={host.directory}", installed, "--compile"
    )
    assert result.returncode == 1
    assert "apt install verilator" in result.stderr


def test_idle_board_stops_clock_and_sleeps(board):
    driver = Driver(board).start()
    wait_until("the board to be idle", lambda: not board.send_command("status")["busy"])
    cycles = board.send_command("status")["cycles"]
    assert board.process.measure_cpu_seconds(1) < 0.2
    assert board.send_command("status")["cycles"] == cycles
    assert driver.submit_seal_job().wait_for_output() == SEALED
    assert board.send_command("status")["cycles"] > cycles


def test_interrupt_is_signalled_and_socket_closes_on_exit(host, board):
    driver = Driver(board).start()
    interrupt_socket = host.open_socket(socket.AF_UNIX, socket.SOCK_STREAM)
    interrupt_socket.connect(str(board.path / "interrupt"))
    driver.write_register("acknowledged", driver.submitted, ring=0)
    # A command makes the board sample its registers, so it sees this write before the next one.
    board.send_command("status")
    driver.write_register("interrupt_enable", 1, ring=0)
    interrupt_socket.settimeout(JOB_DURATION)
    with pytest.raises(TimeoutError):
        interrupt_socket.recv(1)

    interrupt_socket.settimeout(DEFAULT_TIMEOUT)
    driver.submit_seal_job()
    assert interrupt_socket.recv(1)
    assert driver.wait_for_output() == SEALED
    board.process.kill()
    wait_until("the socket to close", lambda: not interrupt_socket.recv(4096))


def test_stalled_board_completes_job_only_after_heal(board):
    driver = Driver(board).start()
    cycles = board.send_command("stall")["cycles"]
    driver.submit_seal_job()
    time.sleep(JOB_DURATION)
    assert not driver.is_done()
    assert board.send_command("status")["cycles"] == cycles
    board.send_command("heal")
    assert driver.wait_for_output() == SEALED


def test_disconnected_board_reads_all_ones_and_returns_reset(board):
    driver = Driver(board).start()
    board.send_command("vanish")
    assert set(driver.registers) == {0xFFFF_FFFF}
    driver.submit_seal_job()
    time.sleep(JOB_DURATION)
    assert not any(driver.memory[OUTPUT_OFFSET:][: len(SEALED)])

    board.send_command("heal")
    driver.wait_for_state("stopped")
    assert (driver.read_register("identity"), driver.read_register("enable")) == (
        layout.CONSTANTS["identity"],
        0,
    )
    assert Driver(board).start().submit_seal_job().wait_for_output() == SEALED


@pytest.mark.parametrize("is_corrupt_at_start", [False, True])
def test_corrupt_board_alters_ciphertext_and_tag_but_reports_success(host, is_corrupt_at_start):
    board = Board(host).start(*["--corrupt"] * is_corrupt_at_start)
    driver = Driver(board).start()
    if not is_corrupt_at_start:
        board.send_command("corrupt")
    corrupt_output = driver.submit_seal_job().wait_for_output()
    assert corrupt_output[: len(PLAINTEXT)] != SEALED[: len(PLAINTEXT)]
    assert corrupt_output[len(PLAINTEXT) :] != SEALED[len(PLAINTEXT) :]
    board.send_command("heal")
    assert driver.submit_seal_job().wait_for_output() == SEALED


def test_waveform_records_ports_until_last_cycle(host):
    waveform = host.directory / "board.vcd"
    option = ("--waveform", str(waveform))
    host.run(boards.get_binary(), "--compile", *option, timeout=boards.COMPILE_TIMEOUT)
    board = Board(host).start(*option)
    cycles = board.send_command("status")["cycles"]
    assert board.process.stop() == 0

    text = waveform.read_text()
    [read_data] = set(re.findall(r"\$var wire 32 (\S+) s_axil_rdata ", text))
    assert f"\nb{layout.CONSTANTS['identity']:032b} {read_data}\n" in text
    assert f"\n#{2 * cycles - 1}\n" in text
