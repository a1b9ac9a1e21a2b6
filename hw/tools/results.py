"""The rows of results.json, and their comparison with their targets."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from description import HW
from measurements import Measurement

PATH = HW / "results.json"
# A key install may take 100 us in total. The remaining 20 us is ample for the host.
MAX_INSTALL_US = 80


@dataclass(frozen=True)
class Row:
    algorithm: str
    configuration: str
    lut4: int
    ff: int
    ram: int
    dsp: int
    mhz: float
    cycles_per_byte: float
    gbps: float
    latency_cycles: int
    install_cycles: int
    # None for a stream cipher, where no two packets can share a key.
    key_change_cycles: int | None

    @property
    def mbps_per_lut4(self) -> float:
        return 1000 * self.gbps / self.lut4

    @property
    def install_us(self) -> float:
        return self.install_cycles / self.mhz


# By algorithm and configuration.
Results = dict[tuple[str, str], Row]


def compute_gbps(mhz: float, cycles_per_byte: float) -> float:
    return round(8 * mhz / cycles_per_byte / 1000, 4)


def index_by_name(rows: list[Row]) -> Results:
    return {(row.algorithm, row.configuration): row for row in rows}


def load_results() -> Results:
    return (
        index_by_name([Row(**row) for row in json.loads(PATH.read_text())]) if PATH.exists() else {}
    )


def save_results(results: Results) -> None:
    lines = ",\n".join(f"  {json.dumps(asdict(row))}" for row in results.values())
    PATH.write_text(f"[\n{lines}\n]\n")


def select_in_order(results: Results, measurements: list[Measurement]) -> Results:
    """Returns only the rows that `measurements` lists, in its order."""
    names = ((measurement.algorithm, measurement.configuration) for measurement in measurements)
    return {name: results[name] for name in names if name in results}


def check_targets(measurement: Measurement, row: Row) -> Iterator[tuple[bool, str]]:
    """Yields whether each target is met, with a report line. The targets common to all rows
    (install time and key change cost) are yielded only when missed."""

    def format_result(met: bool, detail: str) -> tuple[bool, str]:
        return (
            met,
            f"{'met   ' if met else 'MISSED'} {row.algorithm} on {row.configuration}: {detail}",
        )

    for figure, target, unit in (
        (row.gbps, measurement.target_gbps, "Gb/s"),
        (row.mbps_per_lut4, measurement.target_mbps_per_lut4, "Mb/s per LUT4"),
    ):
        if target is not None:
            yield format_result(figure >= target, f"{figure:.3f} {unit}, target {target:g}")
    if row.install_us > MAX_INSTALL_US:
        yield format_result(False, f"{row.install_us:.0f} us to install, target {MAX_INSTALL_US}")
    if row.key_change_cycles:
        yield format_result(
            False, f"{row.key_change_cycles} cycles lost to changes of key, target 0"
        )
