"""Reading a program's metrics from a file that it writes."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from hpcrun.model.metrics import Metrics
from hpcrun.programs.output import MetricReader, from_json

_CHUNK = 1 << 16


class MetricsFile:
    """Follows a file that may be appended to or written anew. What an earlier try left there is not news."""

    def __init__(self, path: Path, reader: MetricReader) -> None:
        self._path = path
        self._reader = reader
        self._before = self._stamp()
        self._offset = self._before[0] if self._before else 0
        self._tail = self._bytes(self._offset - min(self._offset, 256), min(self._offset, 256))
        self._found = False
        self._is_json = False  # one object over many lines, which only makes sense whole

    def read(self) -> list[Metrics]:
        reports = []
        if self._bytes(self._offset - len(self._tail), len(self._tail)) != self._tail:
            self._offset, self._tail, reports = 0, b"", self._reader.feed(b"")
        data = self._bytes(self._offset, 16 * _CHUNK)
        self._offset, self._tail = self._offset + len(data), (self._tail + data)[-256:]
        if data and self._offset == len(data):
            self._is_json = bool(re.match(rb"\s*\{\s*\n", data))
        if data and not self._is_json:
            reports += self._reader.feed(data)
        self._found |= bool(reports)
        return reports

    def read_to_end(self) -> Iterator[Metrics]:
        offset = None
        while offset != (self._offset, self._tail):
            offset = self._offset, self._tail
            yield from self.read()
        yield from (last := self._reader.finish())
        if not (self._found or last) and self._stamp() != self._before:  # the same again, or JSON over many lines
            data = self._bytes(0, 16 * _CHUNK)
            yield from (
                [whole]
                if (whole := from_json(data.decode(errors="replace")))
                else [*self._reader.feed(data), *self._reader.finish()]
            )

    def _stamp(self) -> tuple[int, int] | None:
        with contextlib.suppress(FileNotFoundError):
            return (status := self._path.stat()).st_size, status.st_mtime_ns
        return None

    def _bytes(self, offset: int, size: int) -> bytes:
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(offset)
            return file.read(size)
        return b""
