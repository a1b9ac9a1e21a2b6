"""Every design passes Verilator's lint, and every image elaborates in Yosys."""

import pytest

import measurements
import programs
import yosys
from description import HW
from measurements import Kind
from sources import HDL, Sources

SOURCES = Sources.read(HDL)
DESIGNS = measurements.load_plan().designs
IMAGES = [name for name, design in DESIGNS.items() if design.kind is Kind.IMAGE]
TOPS = {name: (design.top, design.parameters) for name, design in DESIGNS.items()} | {
    "zynq_7000": ("sprat_zynq", {"AddressBits": 32}),
    "zynq_ultrascale": ("sprat_zynq", {"AddressBits": 49}),
}


@pytest.mark.parametrize("name", TOPS)
def test_lint(name):
    top, parameters = TOPS[name]
    # Vivado's block design reads a .v file as plain Verilog.
    lint = ["verilator", "--lint-only", "-Wall", "--assert", "+1364-2005ext+v", "hw/lint.vlt"]
    overrides = [f"-G{parameter}={value}" for parameter, value in parameters.items()]
    files = SOURCES.select_dependencies(top).get_hdl_arguments()
    programs.run_program([*lint, "--top-module", top, *overrides, *files], HW.parent)


@pytest.mark.parametrize("name", IMAGES)
def test_elaboration(name, tmp_path):
    no_latches = "select -assert-none t:$dlatch t:$adlatch t:$dlatchsr"
    yosys.run_script(SOURCES, *TOPS[name], f"opt_clean; check -assert; {no_latches}", tmp_path)
