"""A sweep's rows from the command line: a grid, or random samples.

How the samples are drawn is part of the disk format.
"""

import itertools
import math
import random
import re
from collections.abc import Callable, Iterator, Sequence

from hpcrun.model.errors import HpcrunError
from hpcrun.programs.sweep.rows import MOST_ROWS, TableRow

# Turns a share between 0 and 1 into a value of some distribution.
Quantile = Callable[[float], object]

_DISTRIBUTION = re.compile(r"(uniform|loguniform|int|choice)\s*\((.*)\)", re.IGNORECASE)
_LIKE_A_DISTRIBUTION = re.compile(r"\w+\s*\([^(),]*,[^()]*\)")


def from_grid(axes: list[str]) -> Iterator[TableRow]:
    return crossed([TableRow(0, {})], axes_of(axes))


def axes_of(axes: list[str]) -> dict[str, list[str]]:
    """Each axis's values by its name, from the `--grid` options, which are `NAME=A,B,C`."""
    grid: dict[str, list[str]] = {}
    for axis in axes:
        name, listed = _split_assignment(axis)
        if not name or not listed or name in grid:
            raise HpcrunError(
                f"--grid {axis} is not a new name with its values. Write: --grid NAME=A,B,C"
            )
        if _LIKE_A_DISTRIBUTION.fullmatch(listed):
            raise HpcrunError(
                f"--grid {axis} is no list of values. "
                "To draw them at random, use --sample and --samples."
            )
        grid[name] = _split_list(listed)
    return grid


def crossed(rows: Sequence[TableRow], grid: dict[str, list[str]]) -> Iterator[TableRow]:
    """Each row with every point of the grid. The last axis varies fastest."""
    if both := sorted(grid.keys() & rows[0].values.keys()):
        raise HpcrunError(f"{both[0]} is a column of the table, and also in --grid. Leave one out.")
    size = len(rows) * math.prod(len(values) for values in grid.values())
    if size > MOST_ROWS:
        raise HpcrunError(
            f"The grid has {size:,} rows, and a sweep holds {MOST_ROWS:,}. Split it into several."
        )
    return (
        TableRow(row.line, row.values | dict(zip(grid, point, strict=True)), row.doubt)
        for row in rows
        for point in itertools.product(*grid.values())
    )


def from_distributions(given: list[str], count: int, seed: int) -> Iterator[TableRow]:
    """Draw `count` random rows. Each of `given` is `NAME=DISTRIBUTION`.

    Each value has a random stream of its own, so that more samples, or another name, leave the
    others as they were.
    """
    quantiles: dict[str, Quantile] = {}
    for text in given:
        name, distribution = _split_assignment(text)
        quantile = _parse_distribution(distribution)
        if not name or name in quantiles or quantile is None:
            raise HpcrunError(
                f"--sample {text} is not a new name with its distribution. "
                "Write NAME=uniform(a,b), loguniform(a,b), int(a,b) or choice(a,b,...), "
                "with a below b, and above 0 for loguniform."
            )
        quantiles[name] = quantile
    if not 0 < count <= MOST_ROWS:
        raise HpcrunError(f"--sample needs --samples N, from 1 to {MOST_ROWS:,}.")
    for row in range(count):
        values = {}
        for name, quantile in quantiles.items():
            # `random` is the one method that every version of Python must keep as it is.
            share = random.Random(f"{seed}/sample/{name}/{row}").random()
            values[name] = str(quantile(share))
        yield TableRow(0, values)


def distributions_of(given: list[str]) -> dict[str, tuple[str, list[str]]]:
    """Each distribution's kind and arguments, by name.

    `given` must be texts that `from_distributions` has accepted.
    """
    found = {}
    for name, text in map(_split_assignment, given):
        match = _DISTRIBUTION.fullmatch(text)
        assert match
        found[name] = match[1].lower(), _split_list(match[2])
    return found


def spelled(value: object) -> str:
    """A sampled value as the text of a cell."""
    return _rounded(value) if isinstance(value, float) else str(value)


def _split_assignment(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    return name.strip(), value.strip()


def _split_list(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def _parse_distribution(text: str) -> Quantile | None:
    """The quantile function of `text`. None if it is no distribution, or has unfit bounds."""
    match = _DISTRIBUTION.fullmatch(text)
    if not match:
        return None
    kind = match[1].lower()
    words = _split_list(match[2])
    if kind == "choice":
        if not all(words):
            return None
        return lambda share: words[int(share * len(words))]
    try:
        low, high = map(int if kind == "int" else float, words)
        if not (low <= high and math.isfinite(high - low)):
            return None
    except (ValueError, OverflowError):
        return None
    if kind == "int":
        return lambda share: low + int(share * (high - low + 1))
    if kind == "uniform":
        return lambda share: _rounded(low + share * (high - low))
    if low <= 0:
        return None
    if math.isinf(high / low):
        return lambda share: _rounded(low ** (1 - share) * high**share)
    # The form above would serve here too. But it rounds differently, and a seed keeps its samples.
    return lambda share: _rounded(low * (high / low) ** share)


def _rounded(value: float) -> str:
    """The value to ten digits, which hides the last bits, in which machines differ."""
    return f"{value:.10g}"
