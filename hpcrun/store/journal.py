"""The journal: one append-only segment for each attempt, one checksummed record to a line.

Each segment opens by saying how much of the one before it counts. So nobody appends after a torn
record, and an owner that was replaced and wakes up late writes only bytes that no reader accepts.
"""

import contextlib
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from hpcrun.model import codec
from hpcrun.model.errors import Damaged, HpcrunError, StorageError
from hpcrun.model.records import Record, Segment
from hpcrun.store import files
from hpcrun.store.layout import RunDirectory

_OFFSET_BITS = 40
_CHUNK = 1 << 20


def position(attempt: int, offset: int) -> int:
    """A place in the journal as one number, which grows with time and is never 0."""
    return attempt << _OFFSET_BITS | offset


def locate(position: int) -> tuple[int, int]:
    """The attempt and the offset of a position."""
    attempt, offset = divmod(position, 1 << _OFFSET_BITS)
    return attempt, offset


def frame(record: Record) -> bytes:
    """A record's line, which begins with its checksum."""
    body = codec.encode(record)
    return b"%08x %b\n" % (zlib.crc32(body), body)


def unframe(line: bytes) -> Record | None:
    """The record in a line that `frame` has made, or None if the line is torn or damaged."""
    body = line[9:-1]
    if not body or not line.endswith(b"\n") or not line.startswith(b"%08x " % zlib.crc32(body)):
        return None
    try:
        return codec.decode_record(body)
    except (KeyError, TypeError):  # an unknown record, or one with more fields
        raise HpcrunError("A newer hpcrun has written to this run. Upgrade hpcrun.") from None


class Damage(NamedTuple):
    """Bytes of a segment that should hold records and do not."""

    attempt: int
    offset: int
    what: str

    def describe(self, run: RunDirectory) -> str:
        return f"{run.segment(self.attempt)} is {self.what} at offset {self.offset}"


class Stretch(NamedTuple):
    """How much of one attempt's journal a copy of the run has."""

    attempt: int
    token: str
    size: int


class Extent(NamedTuple):
    """A segment that counts, up to `limit` bytes where a later one has said so."""

    attempt: int
    token: str
    limit: int | None


class JournalReader:
    """Reads the segments that count. It takes no lock, so a live attempt may be appending."""

    def __init__(self, run: RunDirectory) -> None:
        self.run = run
        self.damage: list[Damage] = []
        # The position after the last whole line that `scan` has read.
        self.end = 0
        # The header of each segment that counts, as far as they can be read.
        self.headers: list[Segment] = []
        self.extents = self._chain()
        self._open_file: BinaryIO | None = None  # the segment that was read last
        self._open_attempt = 0

    def scan(self, start: int = 0) -> Iterator[tuple[int, Record]]:
        """Every intact record from `start` on, with its position. Updates `end` and `damage`."""
        first, offset = locate(start)
        self.end = start
        for extent in self.extents:
            if extent.attempt >= first:
                yield from self._scan(extent, offset if extent.attempt == first else 0)

    def read(self, position: int) -> Any:
        attempt, offset = locate(position)
        try:
            line = self._line_at(attempt, offset)
        except FileNotFoundError:
            raise Damaged(Damage(attempt, offset, "missing").describe(self.run)) from None
        record = unframe(line)
        if record is None:
            raise Damaged(Damage(attempt, offset, "damaged").describe(self.run))
        return record

    def history(self) -> list[Stretch]:
        """What this copy of the run has, once it has been scanned to its end."""
        return [
            Stretch(extent.attempt, extent.token, self._size(extent)) for extent in self.extents
        ]

    def _size(self, extent: Extent) -> int:
        if extent.limit is not None:
            return extent.limit
        if extent is self.extents[-1]:
            return locate(self.end)[1]
        # The header that gave its limit is missing or damaged.
        path = self.run.segment(extent.attempt)
        return files.reading(path, path.stat).st_size

    def close(self) -> None:
        if self._open_file:
            self._open_file.close()
            self._open_file = None

    def _line_at(self, attempt: int, offset: int) -> bytes:
        if self._open_file and self._open_attempt == attempt:
            try:
                self._open_file.seek(offset)
                return self._open_file.readline()
            except OSError:
                pass  # a handle that has gone stale stays so, and the file is opened anew
        self.close()
        path = self.run.segment(attempt)
        self._open_file = files.reading(path, lambda: path.open("rb"))
        self._open_attempt = attempt
        return _one_line(path, offset)

    def _scan(self, extent: Extent, offset: int) -> Iterator[tuple[int, Record]]:
        for line in _all_lines_from(self.run.segment(extent.attempt), offset):
            if not line.endswith(b"\n") or (extent.limit is not None and offset >= extent.limit):
                break
            here = position(extent.attempt, offset)
            self.end = here + len(line)
            record = unframe(line)
            if record is None:
                self.damage.append(Damage(extent.attempt, offset, "damaged"))
            else:
                yield here, record
            offset += len(line)
        if extent.limit is not None and offset < extent.limit:
            self.damage.append(Damage(extent.attempt, offset, "cut short"))

    def _chain(self) -> list[Extent]:
        """The segments that count, oldest first, by following headers back from the newest."""
        chain: list[Extent] = []
        later: Segment | None = None  # the header of the segment after, if it could be read
        for attempt in reversed(self.run.numbers("journal", ".log")):
            if later and attempt > later.previous:
                continue
            if later and attempt < later.previous:
                self.damage.append(Damage(later.previous, 0, "missing"))
                later = None
            line = _one_line(self.run.segment(attempt), 0)
            if not later and not line.endswith(b"\n"):
                continue  # its attempt died while creating it
            limit = later.accepted if later else None
            header = unframe(line)
            if isinstance(header, Segment):
                chain.append(Extent(attempt, header.token, limit))
                self.headers.append(header)
                later = header
            else:
                chain.append(Extent(attempt, "", limit))
                later = None
        if later and later.previous:
            self.damage.append(Damage(later.previous, 0, "missing"))
        return chain[::-1]


class JournalWriter:
    """Buffers records. After `flush` they survive this process, and after `sync` the machine.

    It begins a new segment, whose header says that the journal before it counts up to the position
    `after`.
    """

    def __init__(self, run: RunDirectory, attempt: int, after: int) -> None:
        previous, accepted = locate(after)
        if previous:
            with files.writing(run.segment(previous)):
                files.sync(run.segment(previous))  # its owner may have been killed before it could
        self.header = Segment(attempt, os.urandom(8).hex(), previous, accepted)
        self._file = files.AppendOnly(run.segment(attempt))
        self._lines: list[bytes] = []
        self.end = self.synced = position(attempt, 0)
        self.append(self.header)

    def append(self, record: Record) -> int:
        """Buffer a record, and return its position."""
        here = self.end
        line = frame(record)
        self._lines.append(line)
        self.end += len(line)
        return here

    def flush(self) -> None:
        if self._lines:
            self._file.write(b"".join(self._lines))
            self._lines.clear()

    def sync(self) -> None:
        if self.synced != self.end:
            self.flush()
            self._file.sync()
            self.synced = self.end

    def salvage(self) -> None:
        """After a failed write: sync the whole lines that this file took, unless a sync failed."""
        with contextlib.suppress(StorageError):
            self.flush()
        self._file.sync()
        unwritten = b"".join(self._lines)  # a write that failed may have left a part of this
        taken = unwritten[: self._file.size_on_disk() - self._file.size]
        self.synced = position(self.header.attempt, self._file.size + taken.rfind(b"\n") + 1)


def _lines_from(path: Path, offset: int, size: int) -> list[bytes]:
    """As many whole lines as it takes to reach `size` bytes."""

    def read() -> list[bytes]:
        with path.open("rb") as file:
            file.seek(offset)
            return file.readlines(size)

    return files.reading(path, read)


def _one_line(path: Path, offset: int) -> bytes:
    return next(iter(_lines_from(path, offset, 1)), b"")


def _all_lines_from(path: Path, offset: int) -> Iterator[bytes]:
    while True:
        lines = _lines_from(path, offset, _CHUNK)
        yield from lines
        size = sum(map(len, lines))
        if size < _CHUNK:
            return
        offset += size
