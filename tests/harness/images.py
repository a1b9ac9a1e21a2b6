"""Image libraries for the simulated board, and a fake of Linux's FPGA manager."""

import os
import threading
import time
from pathlib import Path

import library

from . import board as boards
from .board import Board
from .host import Host

# Seconds for which a real load might leave the FPGA unconfigured.
LOAD_DURATION = 0.3


def make_image_library(host: Host, *images: str) -> Path:
    """Creates a library of `images`, with the manifest that hw/synthesise would write."""
    directory = host.directory / "images"
    directory.mkdir()
    for image in images:
        boards.compile_image(image)
        (directory / f"{image}.bit").write_text(library.get_image_label(image) + "\n")
    library.write_manifest(directory)
    return directory


class FakeFpgaManager:
    """Emulates the sysfs files of Xilinx's FPGA manager for a simulated board.

    In the real driver, a write to `firmware` blocks until the load completes. In this fake, the
    read of `state` blocks instead.
    """

    def __init__(self, host: Host, board: Board) -> None:
        self.directory, self.firmware_dir = host.directory / "fpga0", host.directory / "firmware"
        self._host, self._board = host, board
        self.directory.mkdir()
        self.firmware_dir.mkdir()
        # Simulates a previous user that left the partial reconfiguration flag set.
        (self.directory / "flags").write_text("1")
        os.mkfifo(self.directory / "firmware")
        os.mkfifo(self.directory / "state")
        threading.Thread(target=self._serve, daemon=True).start()
        host.add_cleanup(self._stop)

    def make_settings(self) -> dict[str, str]:
        return {"manager": str(self.directory), "firmware_dir": str(self.firmware_dir)}

    def _serve(self) -> None:
        while name := (self.directory / "firmware").read_text():
            (self.directory / "state").write_text(self._load(self.firmware_dir / name) + "\n")

    def _load(self, file: Path) -> str:
        if not file.exists():
            return "firmware request error"
        if (self.directory / "flags").read_text() != "0":
            return "write init error"
        self._board.send_command("blank")
        time.sleep(LOAD_DURATION)
        result = self._host.run_unchecked(*self._board.build_load_command(str(file)))
        return "write error" if result.returncode else "operating"

    def _stop(self) -> None:
        os.close(os.open(self.directory / "firmware", os.O_RDWR))
