"""The synthesis command reruns a step when its circuit changes, and only then."""

from pathlib import Path

import pytest

import cache
import cycles
import nextpnr
import programs
import yosys
from programs import StepError
from sources import HDL, Sources

RAM = Path("hw/rtl/common/sprat_ram.sv")
FIFO = Path("hw/rtl/common/sprat_fifo.sv")


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "ROOT", tmp_path)


def test_only_a_change_of_circuit_changes_its_digest():
    files = Sources.read(HDL).files

    def compute_digest(edits, width=8):
        return yosys.compute_circuit_digest(
            Sources(files | edits), "sprat_pipelined_ram", {"Width": width}
        )

    original = compute_digest({})
    assert compute_digest({RAM: b"// A comment.\n" + files[RAM], FIFO: b"not used"}) == original
    assert compute_digest({RAM: files[RAM].replace(b"(write_i)", b"(!write_i)")}) != original
    assert compute_digest({}, width=9) != original


def test_successful_step_is_cached_and_failed_step_is_retried():
    def fail(directory):
        (directory / "partial").touch()
        raise StepError

    with pytest.raises(StepError):
        cache.run_step("step", [1], fail)
    directory = cache.run_step("step", [1], lambda directory: None)
    assert not (directory / "partial").exists()
    assert cache.run_step("step", [1], fail) == directory


def test_cargo_accepts_cycle_count_workspace_copy(tmp_path):
    Sources.read(cycles.BENCH).write(tmp_path)
    assert "sprat-cycles" in programs.run_program(
        ["cargo", "metadata", "--no-deps", "--offline"], tmp_path
    )


def test_packing_fails_when_timing_is_not_met(tmp_path):
    routed = nextpnr.Routed(tmp_path, 1, 1, 0, 0, mhz=99.99, constraint_mhz=100)
    with pytest.raises(StepError, match="would run at 100"):
        nextpnr.pack_bitstream(routed)
