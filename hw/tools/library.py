"""Writes an image library's manifest. Run as a program, it measures the library's compression.

It packs both forms of the bitstreams, plain and with the ECP5's own compression, and prints a table
for docs/fpga/images.md. That needs sprat ($SPRAT, or the release build) and zstd.
"""

import argparse
import hashlib
import json
import os
import sys
import tempfile
from pathlib import Path

import description
import programs
from description import HW, Description
from programs import StepError

MANIFEST = "manifest.toml"


def get_image_label(image: str) -> str:
    """Returns the comment in the bitstream header by which sprat-sim identifies `image`."""
    return f"sprat image {image}"


def write_manifest(directory: Path) -> None:
    """Writes the manifest of the images in description.toml with a bitstream in `directory`."""
    hardware = description.load_description()

    def get_sort_key(name: str) -> tuple[bool, int]:
        """The daemon prefers earlier images, so the fast ones come first."""
        settings = hardware.images[name]
        return any(core in settings for core in hardware.architectures), -settings["lanes"]

    files = [directory / f"{name}.bit" for name in sorted(hardware.images, key=get_sort_key)]
    entries = [
        _format_entry(file, _list_cores(hardware, file.stem)) for file in files if file.exists()
    ]
    if entries:
        (directory / MANIFEST).write_text("\n".join(entries))
    else:
        (directory / MANIFEST).unlink(missing_ok=True)


def _list_cores(hardware: Description, image: str) -> list[str]:
    names = {"ghash_cycles": "gcm"} | hardware.architectures
    return [names.get(setting, setting) for setting in hardware.images[image] if setting != "lanes"]


def _format_entry(file: Path, cores: list[str]) -> str:
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    fields = {"name": file.stem, "file": file.name, "cores": cores, "sha256": digest}
    return "[[image]]\n" + "".join(
        f"{key} = {json.dumps(value)}\n" for key, value in fields.items()
    )


def _compress_with_ecppack(plain: Path, directory: Path) -> None:
    for file in plain.glob("*.bit"):
        (directory / file.name).write_bytes(file.read_bytes())
        programs.run_program(
            [programs.get_yowasp_path("ecpunpack"), file.name, "chip.config"], directory
        )
        programs.run_program(
            [programs.get_yowasp_path("ecppack"), "--compress", "chip.config", file.name], directory
        )
    write_manifest(directory)


def _measure_sizes(library: Path, sprat: Path) -> dict[str, int]:
    files = sorted(library.glob("*.bit"))
    with tempfile.TemporaryDirectory() as name:
        temporary_directory = Path(name)
        programs.run_program([sprat, "fpga", "pack", library, "pack"], temporary_directory)
        programs.run_program([sprat, "fpga", "unpack", "pack", "back"], temporary_directory)
        if any(
            file.read_bytes() != (temporary_directory / "back" / file.name).read_bytes()
            for file in files
        ):
            raise StepError(f"the pack of {library} does not unpack bit for bit")
        programs.run_program(["zstd", "-19", "--output-dir-flat", ".", *files], temporary_directory)
        return {
            "as they are": sum(file.stat().st_size for file in files),
            "`zstd -19`, each": sum(
                file.stat().st_size for file in temporary_directory.glob("*.zst")
            ),
            "`sprat fpga pack`": (temporary_directory / "pack").stat().st_size,
        }


def _print_size_table(plain: Path, sprat: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        _compress_with_ecppack(plain, Path(name))
        forms = {
            "Plain": _measure_sizes(plain, sprat),
            "`ecppack --compress`": _measure_sizes(Path(name), sprat),
        }
    print(f"{', '.join(sorted(file.stem for file in plain.glob('*.bit')))}: unpacked bit for bit\n")
    print("| Bitstreams | Stored | Bytes | Saving on plain | Saving on `ecppack --compress` |")
    print("| --- | --- | ---: | ---: | ---: |")
    baselines = [sizes["as they are"] for sizes in forms.values()]
    for form, sizes in forms.items():
        for method, size in sizes.items():
            savings = [
                f"{1 - size / baseline:.1%}" if size < baseline else "" for baseline in baselines
            ]
            print(f"| {form} | {method} | {size:,} | {' | '.join(savings)} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", nargs="?", type=Path, default=HW.parent / "target/bitstreams")
    library = parser.parse_args().library.resolve()
    if not (library / MANIFEST).exists():
        parser.error(f"{library} has no {MANIFEST}: run hw/synthesise")
    try:
        _print_size_table(
            library, Path(os.environ.get("SPRAT", HW.parent / "target/release/sprat")).resolve()
        )
    except StepError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
