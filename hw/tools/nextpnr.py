"""Place and route on the ECP5-85F, and packing into a bitstream."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import cache
import programs
from programs import StepError

DEVICE = ["--85k", "--speed", "8", "--package", "CABGA381"]
SEED = ["--seed", "1"]


@dataclass(frozen=True)
class Routed:
    directory: Path
    lut4: int
    ff: int
    ram: int
    dsp: int
    mhz: float
    constraint_mhz: float


def route_netlist(netlist: Path, flags: list[str], pins: bytes | None) -> Routed:
    """Without `pins`, routes the design out of context, as a block with no I/O cells."""
    context = ["--lpf", "pins.lpf", "--textcfg", "chip.config"] if pins else ["--out-of-context"]
    # The caller checks timing, so that a design that fails timing still yields its figures.
    arguments = [*DEVICE, *([] if "--seed" in flags else SEED), *context, *flags]
    arguments += ["--timing-allow-fail", "--json", netlist.name]
    arguments += ["--report", "report.json", "--log", "nextpnr.log", "--quiet"]

    def build(directory: Path) -> None:
        (directory / netlist.name).hardlink_to(netlist)
        if pins:
            (directory / "pins.lpf").write_bytes(pins)
        programs.run_program([programs.get_yowasp_path("nextpnr-ecp5"), *arguments], directory)

    constraints = re.sub(rb"#.*", b"", pins or b"").decode().split()
    inputs = [
        netlist.parent.name,
        arguments,
        constraints,
        programs.get_yowasp_version("nextpnr-ecp5"),
    ]
    return _read_figures(cache.run_step("routed", inputs, build))


def pack_bitstream(routed: Routed, comment: str = "sprat") -> Path:
    """Returns the bitstream of a design routed with pins, with `comment` in its header.

    The ECP5's own compression is disabled, because it hides the frames from `sprat fpga pack`.
    """
    if routed.mhz < routed.constraint_mhz:
        raise StepError(
            f"the design routed at {routed.mhz} MHz, but its bitstream would run at "
            f"{routed.constraint_mhz:g}: shorten the critical path in "
            f"{routed.directory / 'nextpnr.log'}, or lower board_mhz in measurements.toml"
        )

    def build(directory: Path) -> None:
        config = (routed.directory / "chip.config").read_text()
        config = re.sub(r"(?m)^\.sysconfig COMPRESS_CONFIG .*\n", "", config)
        config = re.sub(r"(?m)^\.comment .*\n", rf"\g<0>.comment {comment}\n", config, count=1)
        (directory / "chip.config").write_text(config)
        programs.run_program(
            [programs.get_yowasp_path("ecppack"), "chip.config", "chip.bit"], directory
        )

    return cache.run_step("packed", [routed.directory.name, comment], build) / "chip.bit"


def _read_figures(directory: Path) -> Routed:
    report = json.loads((directory / "report.json").read_text())
    # Only the log has the total that counts carry chains and LUT RAM.
    lut4 = re.search(r"Total LUT4s: *(\d+)", (directory / "nextpnr.log").read_text())
    if not lut4 or len(report["fmax"]) != 1:
        raise StepError(f"expected a total of LUT4s and one clock in {directory / 'nextpnr.log'}")
    (clock,) = report["fmax"].values()
    used = {cell: counts["used"] for cell, counts in report["utilization"].items()}
    return Routed(
        directory=directory,
        lut4=int(lut4[1]),
        ff=used["TRELLIS_FF"],
        ram=used["DP16KD"],
        dsp=used["MULT18X18D"],
        mhz=round(clock["achieved"], 2),
        constraint_mhz=round(clock["constraint"], 2),
    )
