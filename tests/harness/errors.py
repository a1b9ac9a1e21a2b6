"""The harness's exception types."""

import shutil


class HarnessError(Exception):
    """A harness operation failed."""


class UnavailableError(HarnessError):
    """A program, file or kernel feature that the test requires is not available."""


def require_program(program: str) -> str:
    """Returns the path of an installed program."""
    path = shutil.which(program)
    if path is None:
        raise UnavailableError(f"{program} is not installed")
    return path
