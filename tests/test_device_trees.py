"""Merges the overlays in hw/boards/zynq into a tree that has only the nodes they require."""

import subprocess

import pytest

from harness.errors import require_program
from harness.sprat import ROOT

BASE_TREE_TEMPLATE = """
/dts-v1/;
/ {{
    #address-cells = <{cells}>;
    #size-cells = <{cells}>;
    {controller}: interrupt-controller {{
        interrupt-controller;
        #address-cells = <0>;
        #interrupt-cells = <3>;
    }};
}};
"""


def run_tool(program, *arguments, stdin=""):
    result = subprocess.run(
        [require_program(program), *arguments],
        input=stdin,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


@pytest.mark.parametrize(
    ("board", "cells", "controller"), [("zynq7000", 1, "intc"), ("kria", 2, "gic")]
)
def test_overlay_maps_registers_then_reserved_memory(tmp_path, board, cells, controller):
    base, overlay, merged = (tmp_path / name for name in ("base", "overlay", "merged"))
    run_tool(
        "dtc",
        "-@",
        "-o",
        base,
        "-",
        stdin=BASE_TREE_TEMPLATE.format(cells=cells, controller=controller),
    )
    run_tool(
        "dtc", "-@", "-I", "dts", "-O", "dtb", "-o", overlay, ROOT / f"hw/boards/zynq/{board}.dtso"
    )
    run_tool("fdtoverlay", "-i", base, "-o", merged, overlay)
    # dtc can check the interrupt's cells only once its controller is known.
    run_tool("dtc", "-I", "dtb", "-O", "dts", merged)

    [device] = (node for node in run_tool("fdtget", "-l", merged, "/") if node.startswith("sprat@"))
    [reserved] = (
        f"/reserved-memory/{n}" for n in run_tool("fdtget", "-l", merged, "/reserved-memory")
    )
    maps = run_tool("fdtget", "-tx", merged, f"/{device}", "reg")
    registers, memory = maps[: 2 * cells], maps[2 * cells :]
    assert run_tool("fdtget", merged, f"/{device}", "compatible") == ["generic-uio"]
    assert (device, registers[-1]) == (f"sprat@{registers[cells - 1]}", "1000")
    assert memory == run_tool("fdtget", "-tx", merged, reserved, "reg")
    assert "no-map" in run_tool("fdtget", "-p", merged, reserved)
