"""Noticing that a program, a template or an input has changed between attempts."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hpcrun.store import files

_SCRIPTS = (".py", ".sh", ".r", ".jl", ".m", ".pl", ".rb", ".jar")


def of_command(argv: Sequence[str]) -> Iterator[str]:
    """The program, and the script if the program is an interpreter."""
    if program := shutil.which(argv[0]):
        yield os.path.abspath(program)
    yield from [
        os.path.abspath(word) for word in argv[1:4] if word.lower().endswith(_SCRIPTS) and os.path.isfile(word)
    ][:1]


def describe(path: str, before: list[Any] | None) -> list[Any] | None:
    """Its size, time and digest. It is read only if the first two have changed. A folder goes by its listing."""
    if os.path.isdir(path):
        return [0, 0, hashlib.sha256(repr(sorted(files.listing(Path(path)).items())).encode()).hexdigest()]
    try:
        status, digest = os.stat(path), hashlib.sha256()
        if before and before[:2] == [status.st_size, status.st_mtime_ns]:
            return before
        with open(path, "rb") as file:
            while data := file.read(1 << 20):
                digest.update(data)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, digest.hexdigest()]
