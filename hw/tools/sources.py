"""A snapshot of the project's sources, so that later edits do not affect a run."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cache
from description import HW

HDL = ("hw/**/*.sv", "hw/**/*.svh", "hw/**/*.v")


@dataclass(frozen=True)
class Sources:
    """File contents, by path relative to the repository root."""

    files: dict[Path, bytes]

    @classmethod
    def read(cls, patterns: Iterable[str]) -> Sources:
        paths = (path for pattern in patterns for path in HW.parent.glob(pattern) if path.is_file())
        return cls({path.relative_to(HW.parent): path.read_bytes() for path in sorted(paths)})

    def compute_digest(self) -> str:
        return cache.compute_files_digest(self.files.items())

    def write(self, directory: Path) -> None:
        """Synchronizes `directory` with these files. An unchanged file keeps its mtime."""
        for path in list(directory.rglob("*")):
            if path.is_file() and path.relative_to(directory) not in self.files:
                path.unlink()
        for name, data in self.files.items():
            path = directory / name
            if not path.exists() or path.read_bytes() != data:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)

    def exclude_cores(self, cores: frozenset[str]) -> Sources:
        """Drops the directories of `cores`, so that changes to them do not invalidate a design."""
        return Sources({p: data for p, data in self.files.items() if p.parent.name not in cores})

    def select_dependencies(self, top: str) -> Sources:
        """Returns the transitive HDL dependencies of `top`, in topological order."""
        paths = {path.stem: path for path in self.files}
        needed: dict[Path, bytes] = {}

        def visit(name: str) -> None:
            path = paths.pop(name)
            for word in re.findall(r"\w+", re.sub("//.*", "", self.files[path].decode())):
                if word in paths:
                    visit(word)
            needed[path] = self.files[path]

        visit(top)
        return Sources(needed)

    def get_hdl_arguments(self) -> list[str]:
        """The files, as both Verilator and slang take them."""
        includes = {f"+incdir+{path.parent}" for path in self.files if path.suffix == ".svh"}
        return [*sorted(includes), *(str(path) for path in self.files if path.suffix != ".svh")]
