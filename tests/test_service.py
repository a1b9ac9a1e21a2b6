"""The daemon's notifications to systemd, and its log formats."""

import ctypes
import json
import os
import re
import signal
import socket
import struct
import time
from contextlib import contextmanager

import pytest

from harness import sprat
from harness.polling import DEFAULT_TIMEOUT
from harness.sprat import Sprat

WATCHDOG_TIMEOUT = 0.15
PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
WAIT_ALL = 0x40000000


class FakeServiceManager:
    """Receives sd_notify messages in place of systemd."""

    def __init__(self, host, address):
        self.address = address
        self.socket = host.open_socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self.socket.bind(re.sub("^@", "\0", address))

    def receive_message(self, timeout=DEFAULT_TIMEOUT):
        """Returns the next message, or None after `timeout` seconds."""
        self.socket.settimeout(timeout)
        try:
            text, [(_, _, credentials)], _, _ = self.socket.recvmsg(4096, 64)
        except TimeoutError:
            return None
        self.sender_pid = struct.unpack("iII", credentials)[0]
        return text.decode()


def start_with_manager(lab, address="@manager", **env):
    a, b = lab.add_two_sites()
    manager = FakeServiceManager(a.host, address.format(a.host.directory))
    gateway = Sprat.configure(a, [sprat.make_tunnel(a, b)], workers=2)
    gateway.launch(NOTIFY_SOCKET=manager.address, **env)
    assert manager.receive_message() == "READY=1"
    return manager, gateway


@contextmanager
def suspend_thread(thread_id):
    """Stops one thread, which no signal can do."""
    libc = ctypes.CDLL(None)
    for request in (PTRACE_SEIZE, PTRACE_INTERRUPT):
        assert libc.ptrace(request, thread_id, None, None) == 0
    os.waitpid(thread_id, WAIT_ALL)
    try:
        yield
    finally:
        libc.ptrace(PTRACE_DETACH, thread_id, None, None)


def find_thread_id(gateway, name):
    for pid in gateway.process.list_session_pids():
        for thread_id in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread_id}/comm") as file:
                if file.read().strip() == name:
                    return int(thread_id)
    raise LookupError(name)


@pytest.mark.parametrize("address", ["@manager", "{}/notify"])
def test_each_state_is_reported_by_main_process(lab, address):
    manager, gateway = start_with_manager(lab, address)
    assert manager.sender_pid == gateway.process.pid
    assert gateway.get_status()["workers"] == 2

    for reload in (
        lambda: gateway.run_control_command("reload"),
        lambda: os.kill(manager.sender_pid, signal.SIGHUP),
    ):
        before = time.monotonic()
        reload()
        (microseconds,) = re.findall(
            r"^RELOADING=1\nMONOTONIC_USEC=(\d+)$", manager.receive_message()
        )
        assert before <= int(microseconds) / 1e6 <= time.monotonic()
        assert manager.receive_message() == "READY=1"

    assert gateway.process.stop() == 0
    assert (manager.receive_message(), manager.receive_message(0.01)) == ("STOPPING=1", None)


def test_failed_start_does_not_report_ready(lab):
    a, b = lab.add_two_sites()
    manager = FakeServiceManager(a.host, "@manager")
    a.host.open_socket(socket.AF_INET, socket.SOCK_DGRAM).bind(("", 500))
    gateway = Sprat.configure(a, [sprat.make_tunnel(a, b)]).launch(NOTIFY_SOCKET=manager.address)
    assert (gateway.process.wait(), manager.receive_message(0.01)) == (1, None)


@pytest.mark.parametrize("thread_name", ["sprat", "sprat-worker1", "sprat-monitor"])
def test_watchdog_notifications_stop_while_any_thread_is_stuck(lab, thread_name):
    manager, gateway = start_with_manager(lab, WATCHDOG_USEC=str(int(WATCHDOG_TIMEOUT * 1e6)))
    assert [manager.receive_message(), manager.receive_message()] == ["WATCHDOG=1"] * 2
    with suspend_thread(find_thread_id(gateway, thread_name)):
        while manager.receive_message(0.001):
            pass
        # One health check may already have passed this thread.
        assert None in [manager.receive_message(2 * WATCHDOG_TIMEOUT) for _ in range(2)]
    assert manager.receive_message() == "WATCHDOG=1"


def test_json_log_format_applies_to_every_line(lab):
    a, b = lab.add_two_sites()
    sprat.start_daemon(b, sprat.make_responder_tunnel(b, a))
    gateway = Sprat.configure(a, [sprat.make_tunnel(a, b)])
    gateway.arguments = ["--log-format", "json"]
    gateway.start().wait_until_up().process.stop()
    events = [json.loads(line) for line in gateway.process.read_log().splitlines()]
    assert all({"time", "level", "message"} <= event.keys() for event in events)
    assert any(event.get("tunnel") == "site" for event in events)

    gateway.config_path.write_text("nonsense")
    failure = json.loads(gateway.start_expecting_failure())
    assert failure["level"] == "error"
    assert str(gateway.config_path) in failure["message"]


@pytest.mark.parametrize(
    ("stream", "expected_prefix"),
    [("$(stat -L -c %d:%i /proc/$$/fd/2)", "<3>"), ("1:1", r"\d{4}-\S+ ERROR ")],
)
def test_journald_format_is_used_only_when_logging_to_journal(lab, stream, expected_prefix):
    gateway = Sprat(lab.add_host("a"), "nonsense")
    gateway.wrapper = ["sh", "-c", f'JOURNAL_STREAM={stream} exec "$@"', "sh"]
    assert re.match(f"{expected_prefix}{gateway.config_path}", gateway.start_expecting_failure())
