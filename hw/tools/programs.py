"""Runs external programs."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

ERROR_LINES = 20


class StepError(Exception):
    """A step failed. Steps that do not depend on its output may continue."""


def run_program(
    command: Sequence[str | Path], directory: Path, env: Mapping[str, str] | None = None
) -> str:
    try:
        process = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True)
    except FileNotFoundError as error:
        raise StepError(f"{error.filename} is missing: run scripts/install-test-tools") from error
    if process.returncode:
        last_lines = "\n".join((process.stdout + process.stderr).splitlines()[-ERROR_LINES:])
        raise StepError(f"{Path(command[0]).name} failed in {directory}:\n{last_lines}")
    return process.stdout


def get_yowasp_path(program: str) -> Path:
    """Returns the path of a YoWASP program. These accept only relative paths without `..`."""
    return Path(sys.executable).with_name(f"yowasp-{program}")


def get_yowasp_version(package: str) -> str:
    return metadata.version(f"yowasp-{package}")
