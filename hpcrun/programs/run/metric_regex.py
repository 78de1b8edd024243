"""Reading metrics with the user's `--metric-regex`."""

import math
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from hpcrun.model.errors import HpcrunError
from hpcrun.programs.run.numbers import parse_number

_LONGEST_LABEL = 40  # characters before a value
_EXPONENT = re.compile(r"[edqf][-+]?\d|[-+]\d{3}", re.IGNORECASE)


def compile_pattern(text: str, metric: str | None) -> re.Pattern[str]:
    """Compile `--metric-regex`. Refuse it if its groups do not say what a value is called."""
    try:
        pattern = re.compile(text)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise HpcrunError(
            f"--metric-regex {text!r} is not a regular expression: {error}."
        ) from None
    is_value_of_metric = pattern.groups == 1 and bool(metric)
    if not (pattern.groupindex or pattern.groups == 2 or is_value_of_metric):
        raise HpcrunError(
            f"--metric-regex {text!r} needs two groups (a name and a value), "
            "groups named after metrics, or one group together with --metric."
        )
    return pattern


class _Capture(NamedTuple):
    """A metric's name, and where the text of its value lies in a line."""

    name: str
    start: int
    end: int


class _Printed(NamedTuple):
    """A value's text, and how to find its place in other lines of the same form."""

    text: str
    # What stands before the value. It is empty in a column of numbers, where the value is found by
    # counting words.
    label: str
    occurrence: int  # which of the line's labels of that name it is, counting from 1

    @classmethod
    def at(cls, line: str, start: int, end: int) -> "_Printed":
        before = line[max(0, start - _LONGEST_LABEL) : start]
        # The text back to the last digit is what stays the same from one such line to the next.
        label = re.split(r"\d", before)[-1].strip()
        places = [place for place in _places_after(label, line) if place <= start]
        return cls(line[start:end], label, len(places))

    def place_in(self, line: str) -> int | None:
        """Where another line has its value. In a line with fewer labels it is after the last."""
        places = _places_after(self.label, line)[: self.occurrence]
        return places[-1] if places else None


class MetricRegex:
    """Finds the metrics of a line. A value that is not a number is given as None."""

    def __init__(
        self, text: str, metric: str | None, named: Collection[str], doubts: dict[str, str]
    ) -> None:
        """`named` are the metrics that other options name. Warnings are added to `doubts`."""
        self._pattern = compile_pattern(text, metric)
        self._metric = metric or "value"
        self._groups_of_metrics = self._pattern.groupindex.keys() - {"name", "value"}
        self._named = {*named, *self._groups_of_metrics, self._metric}
        self._doubts = doubts
        self._last_number: dict[str, _Printed] = {}  # by the metric's name

    def read(self, line: str) -> dict[str, float | None]:
        found: dict[str, float | None] = {}
        for name, start, end in self._captures(line):
            value = parse_number(line[start:end])
            found[name] = value
            if value is None or name not in self._named:
                continue
            self._last_number[name] = _Printed.at(line, start, end)
            if _EXPONENT.match(line, end):
                self._doubts[name] = f"The pattern takes {name} without its exponent"
        return self._missed(line, found) | found

    def _captures(self, line: str) -> Iterator[_Capture]:
        for match in self._pattern.finditer(line):
            for name, group in self._value_groups(match).items():
                if name and match[group] is not None:
                    yield _Capture(name, *match.span(group))

    def _value_groups(self, match: re.Match[str]) -> dict[str, str | int]:
        """The group that holds each metric's value, by the four forms that a pattern can have."""
        if self._groups_of_metrics:
            return {name: name for name in self._pattern.groupindex}
        if len(self._pattern.groupindex) == 2:
            return {match["name"]: "value"}
        # The first group is the name, unless it is the value.
        value_group = self._pattern.groupindex.get("value", min(self._pattern.groups, 2))
        if value_group > 1:
            return {match[1]: value_group}
        return {self._metric: 1}

    def _missed(self, line: str, found: Collection[str]) -> dict[str, float | None]:
        """The metrics of a line that the pattern passes over only because of their values.

        A pattern such as `energy=([0-9.]+)` does not match `energy=*****`, which would leave the
        value before as the result. Such a line is known by this: the pattern matches once the
        metric's last number is put in place of the line's value.
        """
        texts: dict[str, str] = {}
        for name, last in self._last_number.items():
            if name in found:
                continue
            place = last.place_in(line)
            if place is None:
                continue
            spaces, text, rest = _split_at_value(line[place:])
            if not last.label and parse_number(text) is None:
                continue  # with no label, any word of any line could stand there
            texts[name] = text
            line = line[:place] + spaces + last.text + rest
        if not texts:
            return {}
        missed: dict[str, float | None] = {}
        matched = {capture.name for capture in self._captures(line)}
        for name in texts.keys() & matched:
            value = parse_number(texts[name])
            if value is None or not math.isfinite(value):
                missed[name] = value
            else:  # the pattern may be meant to leave such numbers out, so this only warns
                doubt = f"The program prints a number for {name} that the pattern does not match"
                self._doubts[name] = doubt
        return missed


def _places_after(label: str, line: str) -> list[int]:
    """The offset after each `label` in the line. For an empty label, that of each word's start."""
    if label and label not in line:
        return []
    pattern = re.escape(label) or r"(?<!\S)(?=\S)"
    return [match.end() for match in re.finditer(pattern, line)]


def _split_at_value(text: str) -> list[str]:
    """The spaces with which `text` begins, the value after them, and the rest."""
    return re.split(r"^(\s*)([^\s,;\"')\]}]*)", text, maxsplit=1)[1:]
