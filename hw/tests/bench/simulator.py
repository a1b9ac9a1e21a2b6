"""Runs a cocotb bench in Verilator, on the Verilog that Yosys generates from the SystemVerilog.

The benches in crates/sim read the sources directly. Going through Yosys checks that the synthesis
front end interprets them identically.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from cocotb_tools import config
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner

import programs
import yosys
from sources import HDL, Sources

# Word-wide cells are quicker to compile and to run, and the mapped ones have no form in Verilog.
TO_VERILOG = (
    "opt_clean -purge; opt -fast -purge; opt_reduce; bmuxmap; bwmuxmap; demuxmap; "
    "write_verilog -noattr design.v"
)


def run_bench(bench: str, top: str, parameters: Mapping[str, int], directory: Path) -> None:
    yosys.run_script(Sources.read(HDL), top, parameters, TO_VERILOG, directory)
    design = (directory / "design.v").read_text()
    ports = re.findall(r"^  (?:input|output) (?:\[.*\] )?(\w+);", design, re.MULTILINE)
    _compile_model(top, ports, directory)
    seed = os.environ.get("SPRAT_SEED", "1")
    results = get_runner("verilator").test(
        f"bench.{bench}",
        top,
        hdl_toplevel_lang="verilog",
        build_dir=directory / "obj_dir",
        seed=seed,
        plusargs=["+verilator+rand+reset+2", f"+verilator+seed+{seed}"],
        extra_env={"PORTS": " ".join(ports)},
    )
    test_count, failure_count = get_results(results)
    assert test_count > 0
    assert failure_count == 0


def _compile_model(top: str, ports: list[str], directory: Path) -> None:
    # cocotb's runner would make every signal public, which prevents Verilator's optimisations.
    visible = "".join(f'public_flat_rw -module "{top}" -var "{port}"\n' for port in ports)
    (directory / "ports.vlt").write_text(f"`verilator_config\n{visible}")

    libraries = config.libs_dir
    command = [
        *("verilator", "--cc", "--exe", "--build", "-j", "0", "--vpi", "--prefix", "Vtop"),
        *("-Wno-fatal", "-Wno-lint", "--timescale", "1ns/1ns", "--x-assign", "unique"),
        *("-o", top, "-CFLAGS", "-std=gnu++23"),
        # conda-forge's Verilator defaults to conda's toolchain, which is not on PATH.
        *("-MAKEFLAGS", "CXX=g++ LINK=g++ AR=ar OPT_FAST=-Og OPT_GLOBAL=-O0"),
        *("-LDFLAGS", f"-Wl,-rpath,{libraries} -L{libraries} -lcocotbvpi_verilator"),
        *("ports.vlt", "design.v", f"{config.share_dir}/lib/verilator/verilator.cpp"),
    ]
    programs.run_program(command, directory)
