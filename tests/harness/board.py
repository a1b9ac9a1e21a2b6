"""The simulated board, which runs the accelerator's RTL."""

import functools
import json
import os
import subprocess
from pathlib import Path
from typing import Any, Self

from . import sprat
from .errors import HarnessError, UnavailableError
from .host import Host
from .polling import wait_until
from .process import Process

COMPILE_TIMEOUT = 600


@functools.cache
def get_binary() -> str:
    """Compiles the model, and returns `$SPRAT_SIM` or the sprat-sim in sprat's directory."""
    path = Path(
        os.environ.get("SPRAT_SIM", Path(sprat.get_binary()).with_name("sprat-sim"))
    ).resolve()
    if not path.exists():
        raise UnavailableError(f"{path} is missing: run `cargo build --release -p sprat-sim`")
    subprocess.run([path, "--compile"], check=True, timeout=COMPILE_TIMEOUT)
    return str(path)


@functools.cache
def compile_image(name: str) -> None:
    """Compiles the model of image `name` in advance, so that starting or loading it is fast."""
    subprocess.run(
        [get_binary(), "--compile", "--image", name], check=True, timeout=COMPILE_TIMEOUT
    )


class Board:
    """A board directory, and the sprat-sim process most recently started on it."""

    process: Process

    def __init__(self, host: Host) -> None:
        self._host = host
        self.path = host.directory / "board"
        self.device = f"sim:{self.path}"

    def start(self, *options: str) -> Self:
        self.process = self._host.spawn(get_binary(), str(self.path), *options)

        def is_ready() -> bool:
            if not self.process.is_running():
                raise HarnessError(f"sprat-sim exited during startup:\n{self.process.read_log()}")
            # A killed board leaves its files behind, so their existence does not show readiness.
            return not self._host.run_unchecked(*self._build_argv("status")).returncode

        wait_until("the board", is_ready)
        return self

    def send_command(self, command: str) -> dict[str, Any]:
        """Returns the board's status after `command` has taken effect."""
        status: dict[str, Any] = json.loads(self._host.run(*self._build_argv(command)))
        return status

    def build_load_command(self, bitstream: str) -> list[str]:
        return [get_binary(), str(self.path), "--load", bitstream]

    def make_settings(self, backend: str = "fpga", **fpga_settings: Any) -> sprat.Table:
        """Returns the top-level settings of a daemon that uses this board."""
        return {"crypto": {"backend": backend}, "fpga": {"device": self.device, **fpga_settings}}

    def _build_argv(self, command: str) -> list[str]:
        return [get_binary(), str(self.path), "--tell", command]
