"""Reading a program's metrics from a file that it writes."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from hpcrun.model.metrics import Metrics
from hpcrun.programs.run.output import MetricReader
from hpcrun.store.files import Stamp

_CHUNK = 1 << 20
_TAIL = 256  # how many of the last bytes read are compared at each look
# One object over many lines, which makes sense only as a whole.
_INDENTED_JSON = re.compile(rb"\s*\{\s*\n")


class MetricsFile:
    """Follows a file that may be appended to or written anew.

    What an earlier try left there is not reported again.

    A file that was written anew is known by bytes that differ from those that were read. The last
    few are compared at each look, and the first megabyte at the end: a file of fixed width can
    change above an unchanged footer.
    """

    def __init__(self, path: Path, reader: MetricReader) -> None:
        self._path = path
        self._reader = reader
        self._before = self._stamp()  # the file as it was before the program started
        self._offset = self._before.size if self._before else 0
        self._head = self._bytes(0, min(self._offset, _CHUNK))
        self._tail = self._bytes(self._offset - min(self._offset, _TAIL), min(self._offset, _TAIL))
        self._skipped = self._head  # the start of what is taken for an earlier try's
        self._found = False  # whether `read` has returned any report

    def read(self) -> list[Metrics]:
        """The reports in what has been written since the last look, up to a megabyte of it."""
        reports = []
        if self._bytes(self._offset - len(self._tail), len(self._tail)) != self._tail:
            reports += self._start_again()
        data = self._bytes(self._offset, _CHUNK)
        self._offset += len(data)
        self._head += data[: _CHUNK - len(self._head)]
        self._tail = (self._tail + data)[-_TAIL:]
        if data and not _INDENTED_JSON.match(self._head):
            reports += self._reader.feed(data)
        self._found |= bool(reports)
        return reports

    def read_to_end(self) -> Iterator[Metrics]:
        """The reports that are left once the program has ended."""
        if self._bytes(0, len(self._head)) != self._head:
            yield from self._start_again()
        position = None
        while position != (self._offset, self._tail):
            position = self._offset, self._tail
            yield from self.read()
        last = self._reader.finish()
        yield from last
        if self._stamp() == self._before:
            return
        # Indented JSON is read whole. So is a changed file in which nothing was found,
        # since the program may have written the very bytes that an earlier try had left.
        if _INDENTED_JSON.match(self._head) or not (self._found or last):
            yield from self._read_whole()

    def last_if_untouched(self) -> Metrics:
        """The last value of each metric in the file, if the program has not written to it."""
        last: Metrics = {}
        if self._stamp() == self._before:
            for report in self._read_whole():
                last |= report
        return last

    def skipped_names(self, reader: MetricReader) -> set[str]:
        """The metrics that a fresh `reader` finds in the old part of a file that has grown.

        The program may have written that part again, byte for byte, which looks like appending.
        """
        if not self._skipped or self._stamp() == self._before:
            return set()
        reports = [*reader.feed(self._skipped), *reader.finish()]
        return {name for report in reports for name in report}

    def _read_whole(self) -> Iterator[Metrics]:
        if self._head.lstrip().startswith(b"{"):
            yield from self._reader.read_document(self._bytes(0, self._offset))
        else:
            for offset in range(0, self._offset, _CHUNK):
                yield from self._reader.feed(self._bytes(offset, _CHUNK))
        yield from self._reader.finish()

    def _start_again(self) -> list[Metrics]:
        """Go back to the start of a file that was written anew.

        Returns the reports of the old contents' last line, if that had no line end.
        """
        self._offset = 0
        self._skipped = b""
        self._head = b""
        self._tail = b""
        return self._reader.feed(b"")

    def _stamp(self) -> Stamp | None:
        with contextlib.suppress(FileNotFoundError):
            return Stamp.of(self._path.stat())
        return None

    def _bytes(self, offset: int, size: int) -> bytes:
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(offset)
            return file.read(size)
        return b""
