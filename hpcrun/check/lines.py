"""Comparing the lines that runs have printed or written, apart from their noise.

A line is a shape, which is its text without the numbers, and those numbers. Noise is a date, an
address, a reading of the clock, and any number that differs between two unbroken runs.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

_NUMBER = r"[-+]?(?:\d{1,400}(?:\.\d{0,400})?|\.\d{1,400})(?:[eE][-+]?\d{1,3})?"
_DATE_OR_ADDRESS = re.compile(
    r"\b0x[0-9a-f]+|\b\d{4}-\d\d-\d\dT?|\b(?:\d{1,4}:\d\d|\d\d):\d\d\b(?:[.,]\d+)?"
)
# A number, with the word before it and the unit after it that would make it a time or a rate.
_NUMBER_IN_ITS_PLACE = re.compile(
    r"(?P<word>(?:took|elapsed|eta|secs?|seconds|duration|time)\b[^\w+.-]{0,5})?"
    rf"(?P<number>{_NUMBER})"
    r"(?P<unit> ?(?:[mµu]s|\w{0,20}/s|s/\w{1,20}|(?P<slow>s|secs?|seconds?|mins?|minutes?|h))\b)?",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\W\d]+")
# This stands for a number in a shape. No line holds it, so lines of one shape have equally many.
_PLACEHOLDER = "\n"
_CLOCK_DECIMALS = 3  # with more decimals, two readings of a clock are never equal
_COMPARED_DIGITS = 12  # the later digits of a sum depend on the order of its terms
_LONG_CHARACTERS = 2000  # a longer line may hold a whole table, as a line of JSON does
_MOST_CHARACTERS = 1_000_000  # of a longer line only the beginning is compared, to save time
_SHOWN_CHARACTERS = 200


class Line(NamedTuple):
    text: str
    shape: str
    numbers: tuple[str, ...]
    # The columns (indexes into `numbers`) that could be readings of the run's own clock. Two
    # unbroken runs may well take equally long, so comparing them would not show these as noise.
    clock_columns: frozenset[int]
    # A long line has the last word before each of its numbers here, such as its key in JSON.
    labels: tuple[str, ...] = ()

    def without(self, columns: Collection[int]) -> tuple[str, ...]:
        """The line's numbers, apart from those in these columns."""
        return tuple(one for column, one in enumerate(self.numbers) if column not in columns)


class Difference(NamedTuple):
    """Each side is a line, or None if the run has none like it."""

    unbroken: str | None
    resumed: str | None

    def in_words(self) -> str:
        texts = [text or "(no such line)" for text in self]
        pairs = enumerate(zip(*texts, strict=False))
        differs_at = next((at for at, (one, other) in pairs if one != other), 0)
        if differs_at >= _SHOWN_CHARACTERS:
            texts = [f"...{text[differs_at - _SHOWN_CHARACTERS // 2 :]}" for text in texts]
        unbroken, resumed = (text[:_SHOWN_CHARACTERS] for text in texts)
        return f"  unbroken: {unbroken}\n  resumed:  {resumed}"


def parse(text: str, run_took_s: float = 0.0) -> list[Line]:
    parsed = []
    for one in filter(None, map(str.strip, text.splitlines())):
        line = _parse_line(one, run_took_s)
        # A random word anywhere makes a whole line noise, so its beginning also counts by itself.
        if len(line.shape) > _LONG_CHARACTERS or len(one) > _MOST_CHARACTERS:
            parsed.append(_beginning(line))
        if len(one) <= _MOST_CHARACTERS:
            parsed.append(line)
    return parsed


def _parse_line(text: str, run_took_s: float) -> Line:
    plain = _DATE_OR_ADDRESS.sub("<stamp>", " ".join(text[:_MOST_CHARACTERS].split()))
    found = list(_NUMBER_IN_ITS_PLACE.finditer(plain))
    shape = _NUMBER_IN_ITS_PLACE.sub(lambda match: f"{match['word'] or ''}{_PLACEHOLDER}", plain)
    return Line(
        text,
        shape,
        tuple(_rounded(match["number"]) for match in found),
        frozenset(at for at, match in enumerate(found) if _may_be_clock(match, run_took_s)),
        _labels(shape) if len(text) > _LONG_CHARACTERS else (),
    )


def _labels(shape: str) -> tuple[str, ...]:
    labels = []
    label = ""
    for before_number in shape.split(_PLACEHOLDER)[:-1]:
        if words := _WORD.findall(before_number):
            label = words[-1]
        labels.append(label)
    return tuple(labels)


def _beginning(line: Line) -> Line:
    """The line, cut by its shape, so that the lengths of noisy numbers do not move the cut."""
    shape = line.shape[:_LONG_CHARACTERS]
    count = shape.count(_PLACEHOLDER)
    return line._replace(shape=shape, numbers=line.numbers[:count], labels=line.labels[:count])


def _may_be_clock(match: re.Match[str], run_took_s: float) -> bool:
    """Whether a number could be a time or a rate that the run has measured of itself.

    A simulation's answer may be a time too. So a time in seconds or larger units, or in none,
    counts only if its number is at most about the seconds that the run took.
    """
    number = match["number"]
    if not (match["word"] or match["unit"]) or len(number.partition(".")[2]) > _CLOCK_DECIMALS:
        return False
    is_rate_or_in_small_units = match["unit"] and not match["slow"]
    return bool(is_rate_or_in_small_units) or float(number) <= run_took_s + 1


def _rounded(number: str) -> str:
    return number if number.lstrip("+-").isdecimal() else f"{float(number):.{_COMPARED_DIGITS}g}"


def by_shape(lines: Iterable[Line]) -> dict[str, list[Line]]:
    groups = defaultdict(list)
    for line in lines:
        groups[line.shape].append(line)
    return dict(groups)


def in_table(first: list[Line], second: list[Line], resumed: list[Line]) -> Difference | None:
    """Find a line that the resumed run lacks, or has too often. The lines' order does not count.

    `first` and `second` are from two unbroken runs.
    """
    if missing := _missing(first, second, resumed):
        return missing
    firsts, seconds = by_shape(first), by_shape(second)
    if firsts.keys() != seconds.keys():
        return None  # even the unbroken runs differ in words, so a new line may be noise
    for shape, lines in by_shape(resumed).items():
        expected = firsts.get(shape, [])
        if len(lines) > len(expected) == len(seconds.get(shape, [])):
            counts = Counter(line.numbers for line in lines)
            counts.subtract(line.numbers for line in expected)
            extra = max(lines, key=lambda line: counts[line.numbers])
            if any(line.numbers == extra.numbers for line in expected):
                return Difference(extra.text, f"{extra.text} (more often)")
            return Difference(None, extra.text)
    return None


def in_output(
    first: list[Line],
    second: list[Line],
    resumed: list[Line],
    progress: Collection[str],
    has_ended: bool,
) -> Difference | None:
    """A difference in the final lines, or at the furthest step of the progress lines.

    `first` and `second` are from two unbroken runs. `progress` has the shapes of the lines that are
    printed before the run's end, which a resume may repeat or skip.
    """
    seconds, resumeds = by_shape(second), by_shape(resumed)
    missing = _missing(_final(first, progress), _final(second, progress), resumed)
    if has_ended and missing:
        return missing
    for shape, lines in by_shape(first).items():
        if shape not in progress or shape not in seconds or shape not in resumeds:
            continue
        if _counts_steps(lines):
            difference = _at_furthest_step(lines, seconds[shape], resumeds[shape])
        elif has_ended and lines[-1] is first[-1]:
            difference = _in_last_line(lines[-1], seconds[shape][-1], resumeds[shape])
        else:
            difference = None
        if difference:
            return difference
    return None


def _final(lines: list[Line], progress: Collection[str]) -> list[Line]:
    """The lines after the last progress line."""
    start = len(lines)
    while start and lines[start - 1].shape not in progress:
        start -= 1
    return lines[start:]


def _missing(first: list[Line], second: list[Line], resumed: list[Line]) -> Difference | None:
    """A line of both unbroken runs that the resumed one lacks."""
    seconds, resumeds = by_shape(second), by_shape(resumed)
    for shape, lines in by_shape(first).items():
        again = seconds.get(shape, [])
        noise = _noisy_columns(lines, again)
        expected = Counter(line.without(noise) for line in lines)
        expected &= Counter(line.without(noise) for line in again)
        found = resumeds.get(shape, [])
        lacking = expected - Counter(line.without(noise) for line in found)
        if lacking:
            line = next(line for line in lines if line.without(noise) in lacking)
            others = [other.text for other in found if other.without(noise) not in expected]
            return Difference(line.text, others[-1] if others else None)
    return None


def _noisy_columns(first: list[Line], second: list[Line]) -> set[int]:
    """The columns that are noise in two runs' lines of one shape, which may be in any order."""
    noise = {
        column
        for column in range(len(first[0].numbers))
        if _column(first, column) != _column(second, column)
        or all(column in line.clock_columns for line in first)
    }
    # Of the many durations in a long line, some are equal in two runs by chance.
    labels = dict(enumerate(first[0].labels))
    noisy_labels = {label for column, label in labels.items() if column in noise}
    return noise | {column for column, label in labels.items() if label in noisy_labels}


def _column(lines: list[Line], column: int) -> Counter[str]:
    return Counter(line.numbers[column] for line in lines)


def _counts_steps(lines: list[Line]) -> bool:
    """Whether the first number rises from line to line, as an epoch does."""
    if len(lines) < 2 or not lines[0].numbers:
        return False
    steps = [line.numbers[0] for line in lines]
    if not all(map(str.isdecimal, steps)):
        return False
    return all(int(step) < int(following) for step, following in itertools.pairwise(steps))


def _at_furthest_step(
    first: list[Line], second: list[Line], resumed: list[Line]
) -> Difference | None:
    """Compare progress lines of one shape, at the last step that all three runs have printed."""
    seconds = {line.numbers[0]: line for line in second}
    resumeds = {line.numbers[0]: line for line in resumed}
    steps = seconds.keys() & resumeds.keys()
    shared = [line for line in first if line.numbers[0] in steps]
    if not shared:
        return None
    line = shared[-1]
    step = line.numbers[0]
    # The resumed line's numbers may match those of any step, since results may have come in another
    # order.
    if _has_new_number(resumeds[step], first, _noisy_columns([line], [seconds[step]])):
        return Difference(line.text, resumeds[step].text)
    return None


def _in_last_line(first: Line, second: Line, resumed: list[Line]) -> Difference | None:
    if _has_new_number(first, resumed, _noisy_columns([first], [second])):
        return Difference(first.text, resumed[-1].text)
    return None


def _has_new_number(line: Line, others: list[Line], noise: Collection[int]) -> bool:
    """Whether the line has a number, noise apart, that none of the others has in that place."""
    return any(
        column not in noise and number not in _column(others, column)
        for column, number in enumerate(line.numbers)
    )
