"""Reading metrics from a program's output."""

import json
import math
import re
import time
from collections.abc import Collection

from hpcrun.model.errors import HpcrunError
from hpcrun.model.metrics import Metrics

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[ed][-+]?\d+)?|nan|inf(?:inity)?)"
_AFTER_NUMBER = r"(?!\w|[.,:/-]\d|\.\w)"
_PAIR = re.compile(rf"(?<![\w./@-])([^\W\d][\w./@-]*)[ \t]*=[ \t]*({_NUMBER}){_AFTER_NUMBER}", re.IGNORECASE)
_QUALIFIERS = "train|training|val|valid|validation|test|eval|best|min|max|mean|avg|average|total|previous"
# tqdm's bars with and without a total, and those of Keras.
_BAR = re.compile(r"\d+%\||\d+\w*it \[\d|\d+/\d+ (?:\[[=>.]+\]|━)")
_FULL_BAR = re.compile(r"100%\||\dit \[|\b(\d+)/\1 ")
_HELD_S = 0.3
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LINE = re.compile(rb"([^\r\n]+)(\r*\n|\r)")
_LONGEST_LINE = 1 << 16


def compile_pattern(text: str, metric: str | None) -> re.Pattern[str]:
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise HpcrunError(f"--metric-regex {text!r} is not a regular expression: {error}.") from None
    if not (pattern.groupindex or pattern.groups == 2 or (pattern.groups == 1 and metric)):
        raise HpcrunError(
            f"--metric-regex {text!r} needs two groups (a name and a value), groups named after metrics, "
            "or one group together with --metric."
        )
    return pattern


def number(text: str) -> float | None:
    try:
        if len(text) < 19 and text.lstrip("+-").isdecimal():
            return int(text)
        return float(text.lower().replace("d", "e"))  # Fortran writes 1.0D-3
    except ValueError:
        return None


class MetricReader:
    """Takes a program's output in pieces of any size, and holds at most one line of each stream.

    Two kinds of report may only repeat another: a progress bar's last drawing, and `name: value`. They are held for
    a moment, and dropped if a plain `name=value` says the same.
    """

    def __init__(self, pattern: str | None = None, metric: str | None = None, named: Collection[str] = ()) -> None:
        """`named` are the metrics that the user has named. They are read in more spellings."""
        self.doubts: dict[str, str] = {}  # a warning for each metric whose text could mean two things
        self._pattern = compile_pattern(pattern, metric) if pattern else None
        self._metric = metric
        self._loose = _loose_pattern(named) if named and not pattern else None
        self._partial: dict[int, bytes] = {}  # the open line of each stream
        self._plain: Metrics = {}  # the latest of each that was read as `name=value`
        self._qualifiers: dict[str, set[str]] = {}  # the words, such as "train", that have stood before each name
        self._drawing: tuple[str, Metrics] | None = None  # the label and the metrics of a bar that may be redrawn
        self._held: Metrics = {}
        self._held_is_bar, self._held_at = False, 0.0

    def feed(self, data: bytes, stream: int = 1) -> list[Metrics]:
        """The reports of each whole line. Empty `data` ends the stream's last line."""
        whole = self._partial.get(stream, b"") + (data or b"\n")
        end = max(whole.rfind(b"\n"), whole.rfind(b"\r")) + 1
        self._partial.pop(stream, None)  # so that they stay in the order of their last writes
        whole, self._partial[stream] = whole[:end], whole[end:][-_LONGEST_LINE:]
        if not (self._pattern or b"=" in whole or b"{" in whole or (self._loose and b":" in whole)):
            return []
        lines = ((_COLOUR.sub("", line.decode(errors="replace")), ending) for line, ending in _LINE.findall(whole))
        return [report for line, ending in lines for report in self._take(line, ending != b"\r") if report]

    def due(self) -> list[Metrics]:
        """What has been held long enough."""
        return self._release() if self._held and time.monotonic() > self._held_at + _HELD_S else []

    def finish(self) -> list[Metrics]:
        last = [report for stream in list(self._partial) for report in self.feed(b"", stream)]
        return [*last, *self._end_bar(), *self._release()]

    def _take(self, line: str, is_ended: bool) -> list[Metrics]:
        plain = self._read(line)
        loose = self._read_loosely(line, plain)
        if not (plain or loose):
            return []
        if (bar := _BAR.search(line)) and not self._pattern:
            label, released = _PAIR.sub("", line[: bar.start()]), []
            if self._drawing and self._drawing[0] != label:
                released = self._end_bar()
            self._drawing = label, plain | loose
            return released + (self._end_bar() if is_ended and _FULL_BAR.search(line) else [])
        if not plain:
            return self._hold(loose, is_bar=False)
        for name, value in plain.items():
            if name in self._held and (self._held_is_bar or _agree(self._held[name], value)):
                del self._held[name]
            if self._drawing:
                self._drawing[1].pop(name, None)
        self._plain |= plain
        return [*self._release(), plain | loose]

    def _end_bar(self) -> list[Metrics]:
        drawing, self._drawing = self._drawing, None
        return self._hold(drawing[1], is_bar=True) if drawing else []

    def _hold(self, metrics: Metrics, is_bar: bool) -> list[Metrics]:
        released = self._release()
        self._held = {name: one for name, one in metrics.items() if not _agree(one, self._plain.get(name, math.nan))}
        self._held_is_bar, self._held_at = is_bar, time.monotonic()
        return released

    def _release(self) -> list[Metrics]:
        held, self._held = self._held, {}
        return [held] if held else []

    def _read(self, line: str) -> Metrics:
        if pattern := self._pattern:
            matches = list(pattern.finditer(line))
            if pattern.groupindex.keys() - {"name", "value"}:
                pairs = [pair for match in matches for pair in match.groupdict().items()]
            elif len(pattern.groupindex) == 2:
                pairs = [(match["name"], match["value"]) for match in matches]
            else:
                pairs = [
                    (match[1], match[2]) if pattern.groups > 1 else (self._metric or "value", match[1])
                    for match in matches
                ]
        elif line.lstrip().startswith("{") and (found := from_json(line)) is not None:
            return found
        else:
            pairs = _PAIR.findall(line)
        return {name: value for name, text in pairs if name and text and (value := number(text)) is not None}

    def _read_loosely(self, line: str, plain: Metrics) -> Metrics:
        """The named metrics that `plain` lacks. This is also where doubts about them arise."""
        found: Metrics = {}
        for match in self._loose.finditer(line) if self._loose else ():
            name, qualifier = match["name"], (match["qualifier"] or "").lower()
            if match["value"] is None:
                # Such as Fortran's asterisks after an overflow. The value before it would pass for the result.
                unread = r"[-+\[(]*\d|\*|None|null|N/?A" + r"|\S" * (name in self._plain and "=" in match[0])
                if name not in plain and re.match(unread, line[match.end() :]):
                    self.doubts[name] = f"The program prints {name} in a form that is not read as one number"
            elif not (qualifier and name in self._plain and name not in plain):  # as in "best loss: 0.1", at the end
                self._qualifiers.setdefault(name, set()).add(qualifier)
                value = number(match["value"])
                if name in found and repr(found[name]) != repr(value):
                    self.doubts[name] = f"{name} is ambiguous: one line has two values for it, and the last is taken"
                differs = name in self._plain and not _agree(math.nan if value is None else value, self._plain[name])
                if differs and name not in plain and re.search(r"[^\W\d] $", line[: match.start()]):
                    self.doubts[name] = f"{name} is ambiguous: it is printed with and without another word before it"
                found[name] = math.nan if value is None else value
                if len(words := self._qualifiers[name]) > 1:
                    both = " and ".join(f"`{f'{word} {name}'.strip()}`" for word in sorted(words)[:2])
                    self.doubts[name] = f"{name} is ambiguous: the program prints {both}, and the last is taken"
        return {name: value for name, value in found.items() if name not in plain}


def _loose_pattern(names: Collection[str]) -> re.Pattern[str]:
    """`loss: 0.1`, `'loss': 0.1` and `loss=tensor(0.1)`, as well as `loss=0.1`."""
    name = "|".join(map(re.escape, sorted(names)))
    return re.compile(
        rf"(?<![\w./@-])(?:(?P<qualifier>(?i:{_QUALIFIERS})) )?(?P<name>{name})['\"]?[ \t]*[:=][ \t]*"
        rf"(?:(?:[A-Za-z][\w.]*\(\[?|')?(?P<value>(?i:{_NUMBER})){_AFTER_NUMBER})?"
    )


def _agree(one: float, other: float) -> bool:
    """Whether one is the other, rounded."""
    shorter, longer = sorted((one, other), key=lambda value: len(repr(value)))
    digits = len(repr(abs(shorter)).partition("e")[0].replace(".", "").strip("0"))
    return one == other or (math.isfinite(longer) and float(f"{longer:.{max(2, digits)}g}") == shorter)


def from_json(text: str) -> Metrics | None:
    try:
        fields = json.loads(text).items()
    except (ValueError, AttributeError, RecursionError):
        return None
    return {
        name: value
        for name, item in fields
        if type(item) in (int, float, str) and (value := number(str(item))) is not None
    }
