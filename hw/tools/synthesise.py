"""Routes and simulates the rows of measurements.toml, and writes results.json and its figures.

Steps whose inputs have not changed come from the cache in target/hw. The exit status is 1 if a step
failed or a row of the chosen configurations missed its target.
"""

import argparse
import math
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cache
import cycles
import figures
import library
import markdown
import measurements
import nextpnr
import results
import yosys
from description import HW
from measurements import Design, Kind, Plan
from plot import Plot
from programs import StepError
from results import Row
from sources import HDL, Sources

MEMORY_LATENCY_US = 1
PINS = HW / "boards/ecp5/ulx3s.lpf"
BITSTREAMS = HW.parent / "target/bitstreams"
BEFORE_SYNTHESIS = {Kind.IMAGE: yosys.KEEP_STATE_CODES, Kind.BARE_CORE: yosys.MAP_FOR_AREA}


@dataclass(frozen=True)
class Run:
    """A snapshot of a run's inputs, taken at its start."""

    plan: Plan
    hdl: Sources
    bench: Sources
    pins: bytes

    def try_measure(self, design: Design) -> bool:
        try:
            self._measure(design)
        except StepError as error:
            print(f"{design.name} FAILED: {error}", file=sys.stderr, flush=True)
            return False
        return True

    def _measure(self, design: Design) -> None:
        started = time.monotonic()
        is_image = design.kind is Kind.IMAGE
        bitstream = BITSTREAMS / f"{design.name}.bit"
        bitstream.unlink(missing_ok=True)
        pre_synthesis_script = BEFORE_SYNTHESIS.get(design.kind, "")
        hdl = self.hdl.exclude_cores(design.absent_cores)
        netlist = yosys.synthesise_netlist(hdl, design.top, design.parameters, pre_synthesis_script)
        routed = nextpnr.route_netlist(
            netlist, design.nextpnr_flags, self.pins if is_image else None
        )
        print(
            f"{design.name}: {routed.lut4:,} LUT4, {routed.ram} RAM, {routed.dsp} DSP, "
            f"{routed.mhz} MHz, in {time.monotonic() - started:.0f} s "
            f"({_get_relative_path(routed.directory)})",
            flush=True,
        )
        selected = (row for row in self.plan.measurements if row.configuration == design.name)
        record_rows([self._simulate(design, row.algorithm, routed) for row in selected])
        if is_image:
            BITSTREAMS.mkdir(exist_ok=True)
            shutil.copyfile(
                nextpnr.pack_bitstream(routed, library.get_image_label(design.name)), bitstream
            )
            print(
                f"{design.name}: {_get_relative_path(bitstream)} "
                f"runs at {routed.constraint_mhz:g} MHz"
            )

    def _simulate(self, design: Design, algorithm: str, routed: nextpnr.Routed) -> Row:
        arguments = [algorithm, design.name]
        if design.kind is Kind.IMAGE:
            arguments += ["--latency-cycles", str(math.ceil(MEMORY_LATENCY_US * routed.mhz))]
        hdl = self.hdl.exclude_cores(design.absent_cores)
        circuit = yosys.compute_circuit_digest(hdl, design.top, design.parameters)
        counts = cycles.count_cycles(self.hdl, self.bench, circuit, arguments)
        area = routed.lut4, routed.ff, routed.ram, routed.dsp
        rate = counts.per_byte, results.compute_gbps(routed.mhz, counts.per_byte)
        delays = counts.latency, counts.install
        return Row(algorithm, design.name, *area, routed.mhz, *rate, *delays, counts.key_change)


def record_rows(rows: list[Row]) -> None:
    """Updates results.json immediately, so that an interrupted run keeps its completed rows."""
    with cache.lock(cache.ROOT / "results"):
        # Reload the plan, so that a long run does not drop rows added since it started.
        selected = measurements.load_plan().measurements
        results.save_results(
            results.select_in_order(results.load_results() | results.index_by_name(rows), selected)
        )


def refresh_docs() -> None:
    plan, measured = measurements.load_plan(), results.load_results()
    figures.PAGE.write_text(
        markdown.replace_tables(figures.PAGE.read_text(), figures.build_tables(plan, measured))
    )
    if len(measured) == len(plan.measurements):
        Plot.from_results(figures.load_published(), measured).draw()


def report_targets(plan: Plan, names: list[str]) -> bool:
    measured, all_met = results.load_results(), True
    for measurement in plan.measurements:
        row = measured.get((measurement.algorithm, measurement.configuration))
        if row and measurement.configuration in names:
            for met, line in results.check_targets(measurement, row):
                print(line)
                all_met &= met
    return all_met


def _get_relative_path(path: Path) -> Path:
    return path.relative_to(HW.parent)


def main() -> int:
    plan = measurements.load_plan()
    listed = {row.configuration for row in plan.measurements}
    # Images come first. They take longest, so the small ones fill the end of the run.
    known = [name for name in plan.designs if name in listed]
    parser = argparse.ArgumentParser(prog="hw/synthesise", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only these: {', '.join(known)}")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--tables-only", action="store_true", help="only refresh the docs' figures")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - listed:
        parser.error(f"no row of measurements.toml names {', '.join(sorted(unknown))}")
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    names = [] if arguments.tables_only else list(dict.fromkeys(arguments.names or known))

    run = Run(plan, Sources.read(HDL), Sources.read(cycles.BENCH), PINS.read_bytes())
    with ThreadPoolExecutor(arguments.jobs) as pool:
        succeeded = list(pool.map(run.try_measure, (plan.designs[name] for name in names)))
    if BITSTREAMS.exists():
        library.write_manifest(BITSTREAMS)
    finished = [name for name, success in zip(names, succeeded, strict=True) if success]
    all_met = report_targets(plan, finished)
    if failed := [name for name in names if name not in finished]:
        print(f"FAILED {', '.join(failed)}: results.json may hold older rows for these")
    refresh_docs()
    return 0 if all_met and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
