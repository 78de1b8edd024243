"""A sweep's rows from the command line: a grid, or random samples. How those are drawn is part of the disk format."""

import itertools
import math
import random
import re
from collections.abc import Callable, Iterator

from hpcrun.model.errors import HpcrunError
from hpcrun.programs.table import MOST_ROWS, TableRow

_DISTRIBUTION = re.compile(r"(uniform|loguniform|int|choice)\s*\((.*)\)", re.IGNORECASE)


def from_grid(axes: list[str]) -> Iterator[TableRow]:
    """The last axis varies fastest."""
    grid: dict[str, list[str]] = {}
    for axis in axes:
        name, _, listed = (part.strip() for part in axis.partition("="))
        if not name or not listed or name in grid:
            raise HpcrunError(f"--grid {axis} is not a new name with its values. Write: --grid NAME=A,B,C")
        if re.fullmatch(r"\w+\s*\([^()]*,[^()]*\)", listed):
            raise HpcrunError(
                f"--grid {axis} is no list of values. To draw them at random, use --sample and --samples."
            )
        grid[name] = [value.strip() for value in listed.split(",")]
    if (size := math.prod(map(len, grid.values()))) > MOST_ROWS:
        raise HpcrunError(f"The grid has {size:,} rows, and a sweep holds {MOST_ROWS:,}. Split it into several.")
    return (TableRow(0, dict(zip(grid, values, strict=True))) for values in itertools.product(*grid.values()))


def from_distributions(given: list[str], count: int, seed: int) -> Iterator[TableRow]:
    """Each value has a stream of its own, so more samples or another name leave the others as they were."""
    draws: dict[str, Callable[[float], object]] = {}
    for text in given:
        name, _, distribution = (part.strip() for part in text.partition("="))
        if not name or name in draws or (draw := _parse(distribution)) is None:
            raise HpcrunError(
                f"--sample {text} is not a new name with its distribution. Write NAME=uniform(a,b), loguniform(a,b), "
                "int(a,b) or choice(a,b,...), with a below b, and above 0 for loguniform."
            )
        draws[name] = draw
    if not 0 < count <= MOST_ROWS:
        raise HpcrunError(f"--sample needs --samples N, from 1 to {MOST_ROWS:,}.")
    for row in range(count):
        # `random` is the one method that every version of Python must keep as it is.
        shares = {name: random.Random(f"{seed}/sample/{name}/{row}").random() for name in draws}
        yield TableRow(0, {name: str(draw(shares[name])) for name, draw in draws.items()})


def _parse(text: str) -> Callable[[float], object] | None:
    """A function of a share between 0 and 1. Ten digits hide the last bits, in which machines differ."""
    if not (match := _DISTRIBUTION.fullmatch(text)):
        return None
    kind, words = match[1].lower(), [word.strip() for word in match[2].split(",")]
    if kind == "choice":
        return (lambda share: words[int(share * len(words))]) if all(words) else None
    try:
        low, high = map(int if kind == "int" else float, words)
        if not (low <= high and math.isfinite(high - low)) or (kind == "loguniform" and low <= 0):
            return None
    except (ValueError, OverflowError):
        return None
    if kind == "int":
        return lambda share: low + int(share * (high - low + 1))
    if kind == "uniform":
        return lambda share: f"{low + share * (high - low):.10g}"
    return lambda share: f"{low * (high / low) ** share:.10g}"
