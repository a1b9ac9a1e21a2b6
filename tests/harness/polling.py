"""Polling with a deadline."""

import time
from collections.abc import Callable

from .errors import HarnessError

# In seconds. Only a failing test waits this long, so it can allow for a heavily loaded machine.
DEFAULT_TIMEOUT = 20.0


def wait_until[T](
    description: str, condition: Callable[[], T | None], timeout: float = DEFAULT_TIMEOUT
) -> T:
    """Polls `condition` and returns its first true value. Raises after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    interval = 0.004
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise HarnessError(f"timed out after {timeout:g} s waiting for {description}")
        time.sleep(interval)
        interval = min(interval * 1.5, 0.1)
    return value
