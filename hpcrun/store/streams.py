"""Writing and reading a pickle a block at a time, so that no second copy of it is in memory."""

import io
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

_BLOCK_BYTES = 1 << 20


class ChecksummedWriter:
    """A file for a pickler, which counts what passes through it and computes its CRC-32."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self.size = 0
        self.crc = 0
        self._write = write

    def write(self, data: Any) -> None:
        for block in blocks_of(data):
            self.crc = zlib.crc32(block, self.crc)
            self._write(block)
            self.size += len(block)


def as_bytes(data: Any) -> memoryview:
    """A flat view of the bytes that a pickler has handed over.

    A pickler hands a large array over as it lies in memory, in any shape and order.
    """
    view: memoryview = data.raw() if hasattr(data, "raw") else memoryview(data).cast("B")
    return view


def blocks_of(data: Any, block_bytes: int = _BLOCK_BYTES) -> Iterator[bytes]:
    """Cut the data into blocks.

    They are copies, so that no other thread can change a block between its checksum and its write.
    """
    view = as_bytes(data)
    for start in range(0, len(view), block_bytes):
        yield bytes(view[start : start + block_bytes])


def read_blocks(file: BinaryIO, length: int) -> Iterator[bytes]:
    """The next `length` bytes, or as many as there are."""
    while length and (block := file.read(min(length, _BLOCK_BYTES))):
        length -= len(block)
        yield block


def file_of(blocks: Iterable[bytes]) -> BinaryIO:
    """A file that reads as these blocks, one after another."""
    return io.BufferedReader(_BlockReader(iter(blocks)))


class _BlockReader(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count] = self._rest[:count]
        self._rest = self._rest[count:]
        return count
