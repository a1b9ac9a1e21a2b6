"""Caches the output of each slow step in a directory named by the digest of its inputs."""

import fcntl
import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from description import HW

ROOT = HW.parent / "target/hw"


def run_step(name: str, inputs: object, build: Callable[[Path], object]) -> Path:
    """Returns the cache directory for `inputs`, calling `build` to fill it on a cache miss."""
    directory = ROOT / name / compute_digest(json.dumps(inputs).encode())
    with lock(directory):
        if not (directory / "done").exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            build(directory)
            (directory / "done").touch()
    return directory


@contextmanager
def lock(path: Path) -> Iterator[None]:
    """Holds an exclusive file lock on `path`, against other threads and other processes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def compute_digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(p).digest() for p in parts)).hexdigest()[:16]


def compute_files_digest(files: Iterable[tuple[Path, bytes]]) -> str:
    return compute_digest(*(part for path, data in sorted(files) for part in (bytes(path), data)))
