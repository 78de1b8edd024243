"""Loading candidates and functions, which may be stored in pieces."""

import mmap
from collections.abc import Callable
from typing import Any, BinaryIO

from hpcrun.model.records import Stored
from hpcrun.pickling import pickles
from hpcrun.store import values
from hpcrun.system import memory_files

_MAPPED_BYTES = 1 << 20  # a smaller buffer is copied, and not mapped
_MOST_MAPPED = 64  # each mapped buffer takes two descriptors

Read = Callable[[Stored], bytes]


def load(stored: Stored, read: Read) -> Any:
    return pickles.loads(*read_pieces(stored, read))


def read_pieces(stored: Stored, read: Read) -> tuple[bytes, list[bytearray]]:
    """The pickle, and its buffers."""
    stream, buffers = values.split(stored)
    return b"".join(map(read, stream)), [bytearray(read(buffer)) for buffer in buffers]


class PieceCache:
    """Keeps the pieces of the latest candidate or function, since the next may share them.

    A large buffer is kept as a file in memory, which each evaluation maps for itself. That copies
    nothing, and what the evaluation changes stays its own. A map of the run's own file would crash
    the worker when a read fails. Where no such file can be made, the bytes are kept, and each
    evaluation gets a copy.
    """

    def __init__(self, read: Read) -> None:
        self._read = read
        self._pieces: dict[Stored, bytes] = {}
        self._files: dict[Stored, BinaryIO] = {}
        self._unmapped: dict[Stored, bytes] = {}  # large buffers for which no file could be made

    def load(self, stored: Stored) -> Any:
        if not values.is_in_pieces(stored):
            return pickles.loads(self._read(stored))
        stream, buffers = self._keep_only(stored)
        views = [
            self._buffer(buffer, may_map=number < _MOST_MAPPED)
            for number, buffer in enumerate(buffers)
        ]
        return pickles.loads(b"".join(map(self._pieces.__getitem__, stream)), views)

    def fetch(self, stored: Stored) -> None:
        """Read the pieces ahead, so that forked processes can `load` them without reading."""
        _, buffers = self._keep_only(stored)
        for buffer in buffers[:_MOST_MAPPED]:
            self._buffer(buffer, may_map=True)

    def _keep_only(self, stored: Stored) -> tuple[list[Stored], list[Stored]]:
        """Drop all pieces but this pickle's, and return those of its stream and its buffers."""
        stream, buffers = values.split(stored)
        self._pieces = {piece: self._pieces.get(piece) or self._read(piece) for piece in stream}
        for gone in self._files.keys() - set(buffers):
            self._files.pop(gone).close()
        for gone in self._unmapped.keys() - set(buffers):
            del self._unmapped[gone]
        return stream, buffers

    def _buffer(self, stored: Stored, may_map: bool) -> Any:
        """A buffer that the caller may change: a copy-on-write map if possible, and else a copy."""
        if stored in self._unmapped:
            return bytearray(self._unmapped[stored])
        if stored not in self._files or not may_map:
            data = self._read(stored)
            if len(data) < _MAPPED_BYTES or not may_map:
                return bytearray(data)
            file = memory_files.holding(data)
            if file is None:
                self._unmapped[stored] = data
                return bytearray(data)
            self._files[stored] = file
        return mmap.mmap(self._files[stored].fileno(), 0, access=mmap.ACCESS_COPY)
