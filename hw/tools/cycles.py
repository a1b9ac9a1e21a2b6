"""Cycle counts, from the Verilator benches in crates/sim."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import cache
import programs
from sources import Sources

# Cargo requires every workspace member to exist, whichever one it builds.
MEMBERS = (f"{name}/**/{file}" for name in ("benches", "fuzz") for file in ("Cargo.toml", "*.rs"))
WORKSPACE = ("Cargo.*", "crates/**/*", *MEMBERS)
BENCH = (*WORKSPACE, "hw/description.toml", "hw/measurements.toml")
COMMAND = ["cargo", "run", "--quiet", "--release", "--locked", "-p", "sprat-sim"]


@dataclass(frozen=True)
class Cycles:
    per_byte: float
    latency: int
    install: int
    key_change: int | None


def count_cycles(hdl: Sources, bench: Sources, circuit: str, arguments: list[str]) -> Cycles:
    """Runs `sprat-cycles`. `circuit` is the digest of the part of `hdl` that the run uses."""
    workspace = cache.ROOT / "workspace"

    def build(directory: Path) -> None:
        # Every run shares one workspace directory, so that cargo builds incrementally.
        with cache.lock(workspace):
            Sources(hdl.files | bench.files).write(workspace)
            env = os.environ | {"CARGO_TARGET_DIR": str(cache.ROOT / "cargo")}
            output = programs.run_program(
                [*COMMAND, "--bin", "sprat-cycles", "--", *arguments], workspace, env
            )
        (directory / "cycles.json").write_text(output)

    directory = cache.run_step("simulated", [circuit, bench.compute_digest(), arguments], build)
    counts = json.loads((directory / "cycles.json").read_text())
    delays = (counts[f"{name}_cycles"] for name in ("latency", "install", "key_change"))
    return Cycles(round(counts["cycles_per_byte"], 6), *delays)
