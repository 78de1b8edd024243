"""Outputs: the files that evaluations write outside the run, and the run's copies of them.

A `Finished` record has a mark for each output of its evaluation. Several evaluations may append to
one file, so a mark describes the front of a file, which may have grown since.
"""

import hashlib
import os
import stat
import zlib
from pathlib import Path

from hpcrun.store.layout import RunDirectory

_CHECKED_BYTES = 4096

# A file's size as an evaluation ended, and the CRC-32 of the last bytes before that size.
Mark = list[int]


def mark_of(path: str) -> Mark | None:
    """None unless it is a regular file that can be read."""
    size = size_of(path)
    checksum = None if size is None else _checksum_before(path, size)
    return None if size is None or checksum is None else [size, checksum]


def has_mark(path: str | Path, mark: Mark) -> bool:
    """Whether the file is as long as that mark says, and has the same last bytes before it."""
    size, checksum = mark
    return is_as_long(path, mark) and _checksum_before(path, size) == checksum


def is_as_long(path: str | Path, mark: Mark) -> bool:
    size_then, _ = mark
    size = size_of(path)
    return size is not None and size >= size_then


def size_of(path: str | Path) -> int | None:
    """None unless it is a regular file."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _checksum_before(path: str | Path, end: int) -> int | None:
    start = max(0, end - _CHECKED_BYTES)
    try:
        with open(path, "rb") as file:
            file.seek(start)
            return zlib.crc32(file.read(end - start))
    except OSError:
        return None


def recorded_name(path: str, cwd: str) -> str:
    """A path below the working directory is recorded from there, so that the two can move."""
    return path.removeprefix(os.path.join(cwd, ""))


def is_log(name: str) -> bool:
    """Whether a file's name says that a repeated line does no harm there."""
    return name.endswith((".log", ".out", ".err"))


def path_of_copy(run: RunDirectory, name: str) -> Path:
    """Where the run keeps what was in the file with that recorded name."""
    digest = hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
    return run.root / "outputs" / f"{digest}-{os.path.basename(name)[-50:]}"
