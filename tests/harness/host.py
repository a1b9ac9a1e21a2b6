"""One network namespace."""

import json
import os
import re
import socket
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .errors import HarnessError, UnavailableError, require_program
from .polling import DEFAULT_TIMEOUT
from .process import Process

SO_RCVBUFFORCE = 33
SO_SNDBUFFORCE = 32
CURRENT_NAMESPACE = "/proc/thread-self/ns/net"


class Host:
    """An anonymous network namespace, which exists only while something references it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.processes: list[Process] = []
        self._cleanup = ExitStack()
        with _restore_namespace_on_exit():
            try:
                os.unshare(os.CLONE_NEWNET)
            except OSError as error:
                raise UnavailableError(f"network namespaces need root: {error.strerror}") from error
            self._namespace = os.open(CURRENT_NAMESPACE, os.O_RDONLY)
        self._cleanup.callback(os.close, self._namespace)
        self.namespace_path = f"/proc/{os.getpid()}/fd/{self._namespace}"
        directory.mkdir()
        for scope in ("all", "default"):
            # A new namespace inherits these from the initial one, which may not have the defaults.
            self.set_sysctl(f"ipv4/conf/{scope}/rp_filter", 0)
            self.set_sysctl(f"ipv4/conf/{scope}/forwarding", 0)
            # Duplicate address detection makes an IPv6 address unusable for one second.
            self.set_sysctl(f"ipv6/conf/{scope}/accept_dad", 0)
        self.run_ip("link set lo up")

    def close(self) -> None:
        self._cleanup.close()

    def add_cleanup(self, action: Callable[[], object]) -> None:
        self._cleanup.callback(action)

    @contextmanager
    def enter_namespace(self) -> Iterator[None]:
        """Runs the calling thread in the namespace. New sockets and processes remain in it."""
        with _restore_namespace_on_exit():
            os.setns(self._namespace, os.CLONE_NEWNET)
            yield

    def run_unchecked(
        self, *argv: str, stdin: str = "", timeout: float = DEFAULT_TIMEOUT
    ) -> subprocess.CompletedProcess[str]:
        require_program(argv[0])
        with self.enter_namespace():
            return subprocess.run(
                argv, input=stdin, capture_output=True, text=True, timeout=timeout, check=False
            )

    def run(self, *argv: str, stdin: str = "", timeout: float = DEFAULT_TIMEOUT) -> str:
        """Runs `argv` and returns its stdout. Raises if the exit status is not 0."""
        result = self.run_unchecked(*argv, stdin=stdin, timeout=timeout)
        if result.returncode:
            raise HarnessError(f"{' '.join(argv)} failed: {stdin}\n{result.stdout}{result.stderr}")
        return result.stdout

    def run_ip(self, *commands: str) -> str:
        return self.run("ip", "-batch", "-", stdin="\n".join(commands) + "\n")

    def spawn(
        self,
        *argv: str,
        name: str = "",
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> Process:
        log_path = self.directory / f"{len(self.processes)}-{name or Path(argv[0]).name}.log"
        with self.enter_namespace():
            process = Process([require_program(argv[0]), *argv[1:]], log_path, env or {}, pass_fds)
        self.processes.append(process)
        self.add_cleanup(process.kill)
        return process

    def open_socket(self, family: int, socket_type: int, protocol: int = 0) -> socket.socket:
        """Returns a socket that is closed with the host, with buffers for any test's bursts."""
        with self.enter_namespace():
            new_socket = self._cleanup.enter_context(socket.socket(family, socket_type, protocol))
        new_socket.settimeout(DEFAULT_TIMEOUT)
        if socket_type != socket.SOCK_STREAM:
            for option in (SO_RCVBUFFORCE, SO_SNDBUFFORCE):
                new_socket.setsockopt(socket.SOL_SOCKET, option, 32 << 20)
        return new_socket

    def set_sysctl(self, name: str, value: int | str) -> None:
        with self.enter_namespace():
            Path("/proc/sys/net", name).write_text(str(value))

    def enable_forwarding(self) -> None:
        self.set_sysctl("ipv4/conf/all/forwarding", 1)
        self.set_sysctl("ipv6/conf/all/forwarding", 1)

    def read_counters(self, *names: str) -> int:
        """Returns the sum of the kernel counters `names`, as nstat(8) names them."""
        counters = json.loads(self.run("nstat", "-aszj", *names))["kernel"]
        return sum(int(counters[name]) for name in names)

    def get_network_state(self) -> list[str]:
        """Returns a comparable snapshot of interfaces, addresses, rules, routes and sockets."""
        state = self.run("ip", "-brief", "link") + self.run_ip("addr show scope global")
        # The kernel may take a second to update these after a carrier change, unlike LOWER_UP.
        state = re.sub(r"NO-CARRIER,| +(?:UP|DOWN|UNKNOWN)(?= ) *", "", state)
        for family in ("-4", "-6"):
            state += self.run("ip", family, "rule")
            state += self.run("ip", family, "route", "show", "table", "all")
        state += self.run("ss", "-Hanuwx")
        # The kernel adds link-local routes asynchronously.
        return [line for line in state.splitlines() if "fe80:" not in line and "ff00:" not in line]

    def write_file(self, name: str, text: str) -> Path:
        path = self.directory / name
        path.touch(mode=0o600)
        path.write_text(text)
        return path


@contextmanager
def _restore_namespace_on_exit() -> Iterator[None]:
    """Restores the calling thread's current namespace on exit, if it has changed."""
    original_namespace = os.open(CURRENT_NAMESPACE, os.O_RDONLY)
    try:
        yield
    finally:
        if not os.path.samestat(os.fstat(original_namespace), os.stat(CURRENT_NAMESPACE)):
            os.setns(original_namespace, os.CLONE_NEWNET)
        os.close(original_namespace)
