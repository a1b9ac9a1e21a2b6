"""A background program with its log and its resource use."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from .polling import DEFAULT_TIMEOUT, wait_until

CPUCLOCK_SCHED = 2


class Process:
    """Runs in its own process group, so that `kill` also terminates its children."""

    def __init__(
        self,
        argv: Sequence[str],
        log_path: Path,
        env: Mapping[str, str],
        pass_fds: Sequence[int] = (),
    ) -> None:
        self.log_path = log_path
        with log_path.open("wb") as log:
            self._child = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **env},
                pass_fds=pass_fds,
                start_new_session=True,
            )
        self.pid = self._child.pid

    def read_log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def is_running(self) -> bool:
        return self._child.poll() is None

    def wait(self, timeout: float = DEFAULT_TIMEOUT) -> int:
        return self._child.wait(timeout)

    def stop(self, signal_number: signal.Signals = signal.SIGTERM) -> int:
        """Sends `signal_number` to the process, and returns its exit status."""
        self._child.send_signal(signal_number)
        return self.wait()

    def kill(self) -> None:
        if self.is_running():
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()

    @contextmanager
    def suspend(self) -> Iterator[None]:
        """Stops the process group for the `with` block, so that input queues up as one batch."""
        os.killpg(self.pid, signal.SIGSTOP)
        try:
            wait_until("every thread to stop", self._is_stopped)
            yield
        finally:
            os.killpg(self.pid, signal.SIGCONT)

    def list_session_pids(self) -> list[int]:
        """Returns the PIDs of the live processes in this process's session."""
        pids = []
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(FileNotFoundError, ProcessLookupError):
                state, _parent, _group, session, *_ = _read_stat_fields(entry)
                if int(session) == self.pid and state != "Z":
                    pids.append(int(entry.name))
        return pids

    def get_peak_memory_mb(self) -> float:
        """Returns the peak RSS plus the children's current RSS, without shared file mappings."""
        children_kb = sum(
            _read_status_kb(pid, "RssAnon") for pid in self.list_session_pids() if pid != self.pid
        )
        return (_read_status_kb(self.pid, "VmHWM") + children_kb) / 1024

    def get_cpu_seconds(self) -> float:
        """Returns the CPU time of the process and of its live children."""
        # The clock ID that clock_getcpuclockid(3) returns. /proc counts only whole ticks.
        return sum(
            time.clock_gettime(~pid << 3 | CPUCLOCK_SCHED) for pid in self.list_session_pids()
        )

    def measure_cpu_seconds(self, duration: float) -> float:
        before = self.get_cpu_seconds()
        time.sleep(duration)
        return self.get_cpu_seconds() - before

    def _is_stopped(self) -> bool:
        return all(
            _read_stat_fields(task)[0] == "T" for task in Path(f"/proc/{self.pid}/task").iterdir()
        )


def _read_status_kb(pid: int, field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def _read_stat_fields(task: Path) -> list[str]:
    """The fields of a `stat` file that follow the program's name."""
    return (task / "stat").read_text().rpartition(")")[2].split()
