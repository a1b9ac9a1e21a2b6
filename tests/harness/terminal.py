"""A program in a pseudo-terminal."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios
from contextlib import suppress
from typing import Self

from .polling import DEFAULT_TIMEOUT, wait_until

CURSOR_HOME = "\x1b[H"
CLEAR_BELOW = "\x1b[J"


class Terminal:
    def __init__(self, *argv: str, stdout: int | None = None) -> None:
        self._master, self._slave = os.openpty()
        self._output = b""
        self.resize(24, 80)
        self.initial_attributes = self.get_attributes()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *argv],
            stdin=self._slave,
            stdout=self._slave if stdout is None else stdout,
            stderr=self._slave,
            env={**os.environ, "TERM": "xterm"},
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()
        os.close(self._master)
        os.close(self._slave)

    def resize(self, rows: int, columns: int) -> None:
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def get_attributes(self) -> object:
        return termios.tcgetattr(self._master)

    def send_keys(self, keys: str) -> None:
        os.write(self._master, keys.encode())

    def read_output(self) -> str:
        with suppress(OSError):
            while select.select([self._master], [], [], 0)[0]:
                self._output += os.read(self._master, 1 << 16)
        return self._output.decode(errors="replace")

    def read_screen(self) -> str:
        """Returns the last complete frame of a full-screen program, without style escapes."""
        frame = self.read_output().rpartition(CLEAR_BELOW)[0].rpartition(CURSOR_HOME)[2]
        return re.sub(r"\x1b\[[\d;]*[Km]|\r", "", frame)

    def wait_for_screen(self, pattern: str) -> str:
        match = wait_until(pattern, lambda: re.search(pattern, self.read_screen(), re.MULTILINE))
        return match.string

    def wait(self, timeout: float = DEFAULT_TIMEOUT) -> int:
        def has_exited() -> bool:
            # The program blocks if the terminal's output is not read.
            self.read_output()
            return self.process.poll() is not None

        wait_until("the program to exit", has_exited, timeout)
        return self.process.wait()
