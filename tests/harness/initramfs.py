"""Locates Debian's kernel, and builds an initramfs for it."""

import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from .errors import UnavailableError, require_program
from .sprat import ROOT

KERNEL_DIRECTORY = ROOT / "target/guest-kernel"


def find_kernel() -> Path:
    for image in KERNEL_DIRECTORY.glob("boot/vmlinuz-*"):
        return image
    raise UnavailableError(f"there is no kernel in {KERNEL_DIRECTORY}")


def build_archive(
    output_directory: Path, init: Path, programs: Mapping[str, str], modules: Iterable[str]
) -> Path:
    """Returns an archive with BusyBox, `programs` by name in /usr/bin, and the kernel's modules."""
    root, archive = output_directory / "root", output_directory / "initramfs"
    _copy_file(init, root / "init")
    (root / "usr/bin").mkdir(parents=True)
    for name, program in {"busybox": require_program("busybox"), **programs}.items():
        _run_program("strip", "--strip-debug", "-o", str(root / "usr/bin" / name), program)
        for library in _list_shared_libraries(program):
            # The guest has no ld.so.cache, so its loader searches only the default directories.
            is_loader = library.name.startswith("ld-")
            directory = library.parent.relative_to("/") if is_loader else Path("usr/lib")
            _copy_file(library, root / directory / library.name)
    for pattern in modules:
        for module in KERNEL_DIRECTORY.glob(f"lib/modules/*/kernel/{pattern}"):
            _copy_file(module, root / module.relative_to(KERNEL_DIRECTORY))
    _run_program("busybox", "depmod", "-b", str(root), find_kernel().name.removeprefix("vmlinuz-"))

    names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
    _run_program(
        "cpio", "--quiet", "-o", "-Hnewc", "-R0:0", f"-D{root}", f"-O{archive}", stdin=names
    )
    return archive


def _list_shared_libraries(program: str) -> list[Path]:
    # ldd fails for a static program, which needs none.
    output = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    return [Path(path) for path in re.findall(r"(/\S+) \(0x", output)]


def _copy_file(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, destination)


def _run_program(program: str, *arguments: str, stdin: str = "") -> None:
    subprocess.run([require_program(program), *arguments], input=stdin, text=True, check=True)
