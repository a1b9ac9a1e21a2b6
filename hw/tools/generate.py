"""Generates the files derived from description.toml, and MARS's S-box."""

import argparse
import subprocess
from collections.abc import Iterable
from pathlib import Path

import emit_reference
import emit_rust
import emit_systemverilog as systemverilog
import markdown
import mars_sbox
from description import HW, load_description


def generate_files() -> dict[Path, str]:
    description = load_description()
    rtl, page = HW / "rtl/generated", HW.parent / "docs/fpga/registers.md"
    return {
        rtl / "sprat_layout_pkg.sv": _join_lines(systemverilog.emit_package(description)),
        rtl / "sprat_register_file.sv": _join_lines(systemverilog.emit_register_file(description)),
        rtl / "sprat_ciphers.svh": _join_lines(systemverilog.emit_cipher_table(description)),
        rtl / "sprat_hashes.svh": _join_lines(systemverilog.emit_hash_table(description)),
        rtl / "sprat_mars_sbox_pkg.sv": _join_lines(mars_sbox.emit_systemverilog()),
        HW.parent / "crates/fpga/src/layout.rs": _format_rust(emit_rust.emit_layout(description)),
        HW.parent / "crates/mars/src/sbox.rs": _format_rust(mars_sbox.emit_rust()),
        page: markdown.replace_tables(page.read_text(), emit_reference.build_tables(description)),
    }


def _format_rust(lines: Iterable[str]) -> str:
    command = ["rustfmt", "--edition=2024"]
    return subprocess.check_output(command, input=_join_lines(lines), cwd=HW.parent, text=True)


def _join_lines(lines: Iterable[str]) -> str:
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="hw/generate", description=__doc__)
    parser.add_argument(
        "--check", action="store_true", help="fail if a file is out of date; write nothing"
    )
    check = parser.parse_args().check
    for path, text in generate_files().items():
        if path.exists() and path.read_text() == text:
            continue
        if check:
            raise SystemExit(f"{path.relative_to(HW.parent)} is out of date: run hw/generate")
        path.write_text(text)


if __name__ == "__main__":
    main()
