"""Pickles as records name them: small ones in base64, the rest as `@path:offset:length:crc32`.

A candidate may be in pieces, each spelled so: those of its pickle, a `|`, and its buffers, with
spaces between. A checkpoint may be in several files, also with spaces between: the part of each
rank, or a pickle and the files that a trainer has written for it.
"""

import binascii
import json
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from hpcrun.model.errors import Damaged
from hpcrun.model.records import Stored
from hpcrun.store import files, streams
from hpcrun.store.layout import RunDirectory

INLINE_BYTES = 1 << 16
STREAMED_BYTES = 1 << 20  # a larger result is never in memory as a whole pickle
_PATH = re.compile(r"@((?:values|checkpoints)/\w[\w.-]*):")
_VALUE = re.compile(r"@values/\w[\w.-]*:\d+:\d+:[0-9a-f]{8}")

Dump = Callable[[Any], None]  # writes a pickle to the file that it is given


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
        value = self.begin_large_value()
        value.write(data)
        return value.finish()

    def begin_large_value(self) -> "LargeValue":
        path = f"values/{self._name}.bin"
        self._pack = self._pack or files.AppendOnly(self._root / path)
        return LargeValue(path, self._pack)

    def checkpoint_path(self, label: str) -> str:
        """Relative to the run, and without a suffix."""
        return f"checkpoints/{self._name}-{label}"

    def put_checkpoint(self, label: str, dump: Dump) -> Stored:
        """Keep a pickle in a file of its own, to be deleted when newer checkpoints replace it."""
        path = self.checkpoint_path(label) + ".pkl"
        with files.replacing(self._root / path) as write:
            file = streams.ChecksummedWriter(write)
            dump(file)
        return reference(path, 0, file.size, file.crc)

    def put_piece(self, number: int, data: memoryview) -> Stored:
        """Keep a part of a shipped function, which only this attempt needs."""
        return self.put_checkpoint(f"piece{number}", lambda file: file.write(data))


class LargeValue(streams.ChecksummedWriter):
    """A pickle on its way to the end of a process's file of values."""

    def __init__(self, path: str, pack: files.AppendOnly) -> None:
        super().__init__(pack.write)
        self._path = path
        self._pack = pack
        self._offset = pack.size

    def finish(self) -> Stored:
        self._pack.sync()
        return reference(self._path, self._offset, self.size, self.crc)


class Spool:
    """A file for a pickler. It holds a small pickle in memory, and writes a large one as it comes.

    With no `writer`, as under plain Python, it holds a pickle of any size.
    """

    def __init__(self, writer: ValueWriter | None) -> None:
        self.held = bytearray()  # empty once it has turned out to be large
        self._writer = writer
        self._large: LargeValue | None = None

    def write(self, data: Any) -> None:
        view = streams.as_bytes(data)
        if self._writer and not self._large and len(self.held) + len(view) >= STREAMED_BYTES:
            self._large = self._writer.begin_large_value()
            self._large.write(self.held)
            self.held = bytearray()
        if self._large:
            self._large.write(view)
        else:
            self.held += view

    def finish(self) -> Stored:
        if self._large:
            return self._large.finish()
        data = memoryview(self.held)
        return self._writer.put(data) if self._writer else inline(data)


def pieces_left_by(run: RunDirectory, attempt: int) -> Iterator[Path]:
    """The files of shipped functions that `put_piece` wrote in that attempt, and that remain."""
    return (run.root / "checkpoints").glob(f"{attempt:06}-*-piece*")


def is_in_pieces(stored: Stored) -> bool:
    return "|" in stored


def attempt_of_checkpoint(stored: Stored) -> int:
    """The attempt that wrote it, whose number begins the name of its file."""
    return int(Path(relative_path(stored)).name.partition("-")[0])


def inline(data: bytes | memoryview) -> Stored:
    return binascii.b2a_base64(data, newline=False).decode()


def from_inline(stored: Stored) -> bytes:
    return binascii.a2b_base64(stored)


def bytes_if_inline(stored: Stored) -> bytes | Stored:
    """The pickle if the text holds it, and else the text, which says where it is."""
    return stored if stored.startswith("@") else from_inline(stored)


def join(stream: list[Stored], buffers: list[Stored]) -> Stored:
    """Name a pickle in pieces: those of its stream, and its out-of-band buffers."""
    return f"{' '.join(stream)}|{' '.join(buffers)}"


def split(stored: Stored) -> tuple[list[Stored], list[Stored]]:
    stream, _, buffers = stored.partition("|")
    return stream.split(), buffers.split()


def pieces(stored: Stored) -> list[Stored]:
    return stored.replace("|", " ").split()


def references_in(field: object) -> list[Stored]:
    """The pickles in `values/` that a field of a record names, however it is nested."""
    return _VALUE.findall(json.dumps(field))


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


def is_streamed(stored: Stored) -> bool:
    """Whether the pickle is so large that it is read with `open_pickle`, and not with `load`."""
    return stored.startswith("@") and int(stored.split(":")[2]) >= STREAMED_BYTES


def check(run: RunDirectory, stored: Stored) -> None:
    """Raises `Damaged` unless all its pieces are whole."""
    for piece in pieces(stored):
        if piece.startswith("@"):
            _check_piece(run, piece)


def open_pickle(run: RunDirectory, stored: Stored) -> BinaryIO:
    """The pickle, to be read once. It is checked first, so that no damaged byte is unpickled."""
    check(run, stored)
    return streams.file_of(blocks(run, pieces(stored)[0]))


def blocks(run: RunDirectory, piece: Stored) -> Iterator[bytes]:
    """The bytes of one piece, which has been checked."""
    if not piece.startswith("@"):
        yield from_inline(piece)
        return
    path = path_of(run, piece)
    try:
        yield from _blocks_in_file(path, piece)
    except OSError as error:
        raise files.cannot_read(path, error) from error


def _check_piece(run: RunDirectory, piece: Stored) -> None:
    _, offset, length, crc = piece.split(":")
    path = path_of(run, piece)

    def size_and_crc() -> tuple[int, int]:
        size = found_crc = 0
        for block in _blocks_in_file(path, piece):
            size += len(block)
            found_crc = zlib.crc32(block, found_crc)
        return size, found_crc

    try:
        found = files.reading(path, size_and_crc)
    except FileNotFoundError:
        raise Damaged(f"{path} is missing") from None
    if found != (int(length), int(crc, 16)):
        raise Damaged(f"{path} is damaged at offset {offset}")


def _blocks_in_file(path: Path, piece: Stored) -> Iterator[bytes]:
    _, offset, length, _ = piece.split(":")
    with path.open("rb") as file:
        file.seek(int(offset))
        yield from streams.read_blocks(file, int(length))


def relative_paths(stored: Stored) -> list[str]:
    """The files of a checkpoint."""
    return list(map(relative_path, pieces(stored)))


def path_of(run: RunDirectory, stored: Stored) -> Path:
    return run.root / relative_path(stored)


def relative_path(stored: Stored) -> str:
    match = _PATH.match(stored)
    if not match:
        raise Damaged(f"The journal names {stored!r}, which is outside the run")
    return match[1]


def reference(path: str, offset: int, size: int, crc: int) -> Stored:
    """The `Stored` that names `size` bytes at `offset` in a file of the run."""
    return f"@{path}:{offset}:{size}:{crc:08x}"
