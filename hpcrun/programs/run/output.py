"""Reading metrics from a program's output."""

import re
import time
from collections.abc import Collection
from typing import NamedTuple

from hpcrun.model.metrics import Metrics
from hpcrun.programs.run.metric_lines import LineReader, agree, without_pairs

# tqdm's bars with and without a total, and those of Keras.
_BAR = re.compile(r"(?<!\d)\d+%\||\b\d\w*it \[\d|(?<!\d)\d+/\d+ (?:\[[=>.]+\]|━)")
# A bar that has reached its total, or that has none.
_FULL_BAR = re.compile(r"100%\||\dit \[|\b(\d+)/\1 ")
_HELD_S = 0.3  # how long a report is held back, to see whether the next one repeats it
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LINE_AND_ENDING = re.compile(rb"(?<![^\r\n])([^\r\n]+)(\r*\n|\r)")
_LONGEST_LINE = 1 << 16
_LONGEST_JSON_LINE = 1 << 24  # JSON can be read only as a whole, and may hold long lists
_JSON_START = re.compile(rb"[ \t]*\{")
_NUMBER_AFTER_SIGN = re.compile(rb"[=:][ \t]*[-+]?\.?\d")
_CUT_BYTES_SEARCHED = 1000  # searching all that is cut off would slow a flood of output down
_LINE_WAS_CUT = (
    "The program prints a line so long that only its end is read, so metrics in it may be missed. "
    "Print them on a line of their own."
)


class _Bar(NamedTuple):
    """The latest drawing of a progress bar that may be drawn again."""

    label: str
    metrics: Metrics


class MetricReader:
    """Turns a program's output, in pieces of any size, into reports of metrics.

    It keeps at most one line of each stream. Two kinds of report may only repeat another: a
    progress bar's last drawing, and `name: value`. They are held for a moment, and dropped if a
    plain `name=value` says the same.
    """

    def __init__(
        self, pattern: str | None = None, metric: str | None = None, named: Collection[str] = ()
    ) -> None:
        """`named` are the metrics that the user has named. They are read in more spellings."""
        self._plain: Metrics = {}  # the latest value of each metric that was read as `name=value`
        self._outdated: set[str] = set()  # names in `_plain` reported in another form since
        self._lines = LineReader(pattern, metric, named, self._plain)
        self.doubts = self._lines.doubts
        self.warnings: set[str] = set()  # of what no `--metric-regex` would settle
        self._has_pattern = bool(pattern)
        self._open_lines: dict[int, bytearray] = {}  # by stream, in the order of their last writes
        self._bar: _Bar | None = None
        self._held: Metrics = {}  # a report that may turn out to repeat the next one
        self._held_is_bar = False
        self._held_at = 0.0

    def go_on_from(self, carried: Collection[str]) -> None:
        """Take the names of the metrics that an earlier try has reported.

        Their values stand unless this try prints others.
        """
        self._lines.carried = set(carried)

    def feed(self, data: bytes, stream: int = 1) -> list[Metrics]:
        """The reports of each line that `data` completes. Empty `data` ends the last line."""
        whole_lines = self._complete_lines(data or b"\n", stream)
        if not self._lines.may_find_any(whole_lines):
            return []
        reports = []
        for line, ending in _LINE_AND_ENDING.findall(whole_lines):
            text = _COLOUR.sub("", line.decode(errors="replace"))
            reports += self._take_line(text, may_be_redrawn=ending == b"\r")
        return [report for report in reports if report]

    def read_document(self, data: bytes) -> list[Metrics]:
        """The reports of a whole file, which may be one JSON object over many lines."""
        metrics = self._lines.read_json(data.decode(errors="replace"))
        if metrics:
            return [metrics]
        return self.feed(data)

    def due(self) -> list[Metrics]:
        """The held report, once it has been held long enough."""
        if self._held and time.monotonic() > self._held_at + _HELD_S:
            return self._release()
        return []

    def finish(self) -> list[Metrics]:
        """The reports that were waiting for more output, of which none will come."""
        reports = []
        for stream in list(self._open_lines):
            reports += self.feed(b"", stream)
        reports += self._end_bar()
        reports += self._release()
        reports += self._lines.withdraw_carried()
        return reports

    def _complete_lines(self, data: bytes, stream: int) -> bytes:
        """The stream's text up to its last line end. The rest is kept for the next call."""
        open_line = self._open_lines.pop(stream, bytearray())
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        whole_lines = b""
        if end:
            whole_lines = bytes(open_line) + data[:end]
            open_line.clear()
        open_line += data[end:]
        self._cut_if_too_long(open_line)
        self._open_lines[stream] = open_line
        return whole_lines

    def _cut_if_too_long(self, line: bytearray) -> None:
        """Keep only the end of a long line, since a program may never print a line end."""
        is_json = not self._has_pattern and _JSON_START.match(line) is not None
        if len(line) <= (_LONGEST_JSON_LINE if is_json else _LONGEST_LINE):
            return
        start = bytes(line[:_CUT_BYTES_SEARCHED])
        if is_json or (self._lines.may_find_any(start) and _NUMBER_AFTER_SIGN.search(start)):
            self.warnings.add(_LINE_WAS_CUT)
        del line[:-_LONGEST_LINE]

    def _take_line(self, line: str, may_be_redrawn: bool) -> list[Metrics]:
        """Take in one line, and return the reports that are ready because of it."""
        plain, loose = self._lines.read(line)
        if not (plain or loose):
            return []
        metrics = plain | loose
        bar = None if self._has_pattern else _BAR.search(line)
        if bar:
            label = without_pairs(line[: bar.start()])
            is_last = not may_be_redrawn and _FULL_BAR.search(line) is not None
            return self._take_drawing(_Bar(label, metrics), is_last)
        if self._bar:  # the line is newer than the bar, which must not be reported after it
            for name in metrics:
                self._bar.metrics.pop(name, None)
        if not plain:
            return self._hold(loose, is_bar=False)
        self._drop_held_repeats(plain)
        released = self._release()
        self._plain |= plain
        self._outdated.difference_update(plain)
        self._outdated.update(loose)
        return [*released, metrics]

    def _take_drawing(self, drawing: _Bar, is_last: bool) -> list[Metrics]:
        """Take in a progress bar's drawing.

        Only a bar's last drawing is reported, and a bar with another label ends the one before.
        """
        released = []
        if self._bar and self._bar.label != drawing.label:
            released += self._end_bar()
        self._bar = drawing
        if is_last:
            released += self._end_bar()
        return released

    def _end_bar(self) -> list[Metrics]:
        """Hold the current bar's last drawing as a report. Returns the report held before."""
        if self._bar is None:
            return []
        metrics = self._bar.metrics
        self._bar = None
        return self._hold(metrics, is_bar=True)

    def _hold(self, metrics: Metrics, is_bar: bool) -> list[Metrics]:
        """Hold these metrics back, except repeats of plain ones. Returns the report held before."""
        released = self._release()
        self._held = {
            name: value for name, value in metrics.items() if not self._repeats_plain(name, value)
        }
        self._held_is_bar = is_bar
        self._held_at = time.monotonic()
        return released

    def _repeats_plain(self, name: str, value: float) -> bool:
        if name not in self._plain or name in self._outdated:
            return False
        return agree(value, self._plain[name])

    def _drop_held_repeats(self, plain: Metrics) -> None:
        """Drop the held values that these plain ones replace.

        A bar's value gives way to any plain one, and `name: value` only to one that agrees.
        """
        for name, value in plain.items():
            if name not in self._held:
                continue
            if self._held_is_bar or agree(self._held[name], value):
                del self._held[name]

    def _release(self) -> list[Metrics]:
        held = self._held
        if not held:
            return []
        self._held = {}
        self._outdated.update(held.keys() & self._plain.keys())
        return [held]
