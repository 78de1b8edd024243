"""Pickles, as records name them: small ones inline in base64, the rest as `@path:offset:length:crc32`.

A candidate may be in pieces, each spelled so: those of its pickle, a `|`, and its buffers, with spaces between.
"""

import binascii
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from hpcrun.model.errors import Damaged
from hpcrun.model.records import Stored
from hpcrun.store import files
from hpcrun.store.layout import RunDirectory

INLINE_BYTES = 1 << 16
_PATH = re.compile(r"@((?:values|checkpoints)/\w[\w.-]*):")


class ValueWriter:
    """Stores the pickles of one process. What it returns is durable, so a record may name it."""

    def __init__(self, run: RunDirectory, attempt: int, writer: str) -> None:
        self._root = run.root
        self._name = f"{attempt:06}-{writer}"
        self._pack: files.AppendOnly | None = None

    def put(self, data: bytes | memoryview) -> Stored:
        """Keep `data` for good. Large values share one file, because clusters cap inodes."""
        if len(data) <= INLINE_BYTES:
            return inline(data)
        path = f"values/{self._name}.bin"
        self._pack = self._pack or files.AppendOnly(self._root / path)
        offset = self._pack.size
        self._pack.write(data)
        self._pack.sync()
        return _reference(path, offset, data)

    def put_checkpoint(self, label: str, data: bytes | memoryview) -> Stored:
        """Keep `data` in a file of its own, to be deleted when newer checkpoints replace it."""
        path = f"checkpoints/{self._name}-{label}.pkl"
        files.replace(self._root / path, data)
        return _reference(path, 0, data)

    def put_piece(self, number: int, data: memoryview) -> Stored:
        """Keep a part of a shipped function, which only this attempt needs."""
        return self.put_checkpoint(f"piece{number}", data)


def pieces_left_by(run: RunDirectory, attempt: int) -> Iterator[Path]:
    return (run.root / "checkpoints").glob(f"{attempt:06}-*-piece*")


def inline(data: bytes | memoryview) -> Stored:
    return binascii.b2a_base64(data, newline=False).decode()


def from_inline(stored: Stored) -> bytes:
    return binascii.a2b_base64(stored)


def join(stream: list[Stored], buffers: list[Stored]) -> Stored:
    return f"{' '.join(stream)}|{' '.join(buffers)}"


def split(stored: Stored) -> tuple[list[Stored], list[Stored]]:
    stream, _, buffers = stored.partition("|")
    return stream.split(), buffers.split()


def pieces(stored: Stored) -> list[Stored]:
    return stored.replace("|", " ").split()


def load(run: RunDirectory, stored: Stored) -> bytes:
    if not stored.startswith("@"):
        return from_inline(stored)
    _, offset, length, crc = stored.split(":")
    path = path_of(run, stored)

    def read() -> bytes:
        with path.open("rb") as file:
            file.seek(int(offset))
            return file.read(int(length))

    try:
        data = files.reading(path, read)
    except FileNotFoundError:
        raise Damaged(f"{path} is missing") from None
    if len(data) != int(length) or zlib.crc32(data) != int(crc, 16):
        raise Damaged(f"{path} is damaged at offset {offset}")
    return data


def path_of(run: RunDirectory, stored: Stored) -> Path:
    return run.root / relative_path(stored)


def relative_path(stored: Stored) -> str:
    if not (match := _PATH.match(stored)):
        raise Damaged(f"The journal names {stored!r}, which is outside the run")
    return match[1]


def _reference(path: str, offset: int, data: bytes | memoryview) -> Stored:
    return f"@{path}:{offset}:{len(data)}:{zlib.crc32(data):08x}"
