"""Elaboration and synthesis."""

import re
from collections.abc import Mapping
from pathlib import Path

import cache
import programs
from sources import Sources

# Source locations do not affect the circuit.
SOURCE_LOCATION = re.compile(rb"^ *attribute \\src .*\n", re.MULTILINE)

# Yosys 0.72 aborts when it recodes a state machine that reads the state of one it has recoded
# already, as the engine's do.
KEEP_STATE_CODES = 'setattr -set fsm_encoding "none" w:*; '
# The default script searches for equivalent gates, which through many rounds of DES in one cycle
# does not terminate in a practical time.
MAP_FOR_AREA = "scratchpad -set abc9.script +&sweep;&if,-a,{W};&ps; "


def run_script(
    hdl: Sources, top: str, parameters: Mapping[str, int], script: str, directory: Path
) -> None:
    """Reads the design, and then runs `script` in `directory`."""
    needed = hdl.select_dependencies(top)
    settings = (f"-G {name}={value}" for name, value in parameters.items())
    read = " ".join(["read_slang -j 1 --top", top, *needed.get_hdl_arguments(), *settings])
    needed.write(directory)
    programs.run_program(
        [programs.get_yowasp_path("yosys"), "-ql", "yosys.log", "-p", f"{read}; {script}"],
        directory,
    )


def compute_circuit_digest(hdl: Sources, top: str, parameters: Mapping[str, int]) -> str:
    """Returns a digest of the elaborated circuit, independent of comments and absent cores."""

    def build(directory: Path) -> None:
        run_script(hdl, top, parameters, "write_rtlil circuit.il", directory)
        circuit = directory / "circuit.il"
        (directory / "digest").write_text(
            cache.compute_digest(SOURCE_LOCATION.sub(b"", circuit.read_bytes()))
        )
        circuit.unlink()

    inputs = [hdl.select_dependencies(top).compute_digest(), top, parameters, _get_version()]
    return (cache.run_step("elaborated", inputs, build) / "digest").read_text()


def synthesise_netlist(
    hdl: Sources, top: str, parameters: Mapping[str, int], pre_synthesis_script: str = ""
) -> Path:
    """Returns the path of the ECP5 netlist. `pre_synthesis_script` runs before synthesis."""
    script = f"{pre_synthesis_script}synth_ecp5 -top {top} -json netlist.json"
    inputs = [compute_circuit_digest(hdl, top, parameters), script, _get_version()]
    directory = cache.run_step(
        "synthesised", inputs, lambda output: run_script(hdl, top, parameters, script, output)
    )
    return directory / "netlist.json"


def _get_version() -> str:
    return programs.get_yowasp_version("yosys")
