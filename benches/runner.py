"""Code that the benchmark commands share."""

import argparse
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from harness.errors import HarnessError
from harness.lab import Lab

Metrics = dict[str, float]


@contextmanager
def cleanup_on_exit() -> Iterator[None]:
    # Converts SIGTERM to SystemExit, so that the context managers stop the daemons.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        yield
    except HarnessError as error:
        sys.exit(str(error))


def run_interleaved(
    names: Iterable[str], rounds: int, measure: Callable[[Lab, str], Metrics]
) -> dict[str, dict[str, list[float]]]:
    """Returns the metrics of each name for every round. Each measurement has its own `Lab`."""
    results: dict[str, dict[str, list[float]]] = {name: {} for name in names}
    for name in list(results) * rounds:
        with Lab() as lab:
            try:
                metrics = measure(lab, name)
            except HarnessError as error:
                raise HarnessError(f"{lab.collect_logs(10)}\n{name}: {error}") from None
        for metric, value in metrics.items():
            results[name].setdefault(metric, []).append(value)
    return results


def measure_duration(action: Callable[[], object]) -> float:
    start = time.monotonic()
    action()
    return time.monotonic() - start


def format_statistics(rounds: dict[str, dict[str, list[float]]]) -> str:
    lines = [f"{'':24}{'':18}{'median':>12}{'min':>12}{'max':>12}"]
    for case, metrics in rounds.items():
        for row, (name, values) in enumerate(metrics.items()):
            digits = 0 if all(isinstance(value, int) for value in values) else 2
            cells = (
                f"{statistic(values):12.{digits}f}" for statistic in (statistics.median, min, max)
            )
            lines.append(f"{'' if row else case:24}{name:18}{''.join(cells)}")
    return "\n".join(lines)


def parse_positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected at least 1, got {text}")
    return int(text)
