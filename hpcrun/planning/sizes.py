"""How large an evaluation is, relative to others: by its cost hint, or learned from its candidate's fields."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hpcrun.model.resources import Need

Fields = dict[str, float | str]
Term = Callable[[Fields], float]

_FIELDS = 24
_TERMS = 4
_FEWEST = 6
_LEAST_COST = 1e-9
_POWER_DOUBT = 0.3


@dataclass(slots=True, eq=False)
class Evaluation:
    """An evaluation as the policies see it. Durations are learned for each `kind`, its function's name."""

    id: int
    kind: str = ""
    cost: float | None = None  # the user's hint
    preview: Any = None  # of its candidate
    pool: int = 0
    banked_s: float = 0.0  # the work that its checkpoints hold
    at_least_s: float = 0.0  # the most work that it was seen to need
    begun: bool = False  # it has had a try, in this attempt or an earlier one
    need: Need | None = None  # only where sizes are mixed; else each takes one worker
    _fields: Fields | None = None

    @property
    def cores(self) -> int:
        return self.need.cores if self.need else 1

    @property
    def fields(self) -> Fields:
        if self._fields is None:
            self._fields = {}
            _flatten(self.preview, "", self._fields)
        return self._fields


class Sizes:
    """A product of a few one-field factors, each admitted only if it clearly explains the durations."""

    def __init__(self, terms: Sequence[Term] = (), power: float = 1.0) -> None:
        self.terms = terms
        self.power = power  # of the cost; below 1 where much of a hint's variation is noise

    def of(self, evaluation: Evaluation) -> float:
        if evaluation.cost is not None:
            return math.pow(max(evaluation.cost, _LEAST_COST), self.power)
        return math.exp(sum(term(evaluation.fields) for term in self.terms)) if self.terms else 1.0

    def refit(self, finished: Sequence[tuple[Evaluation, float]]) -> "Sizes":
        """Itself, unless a new fit is better. Starting the longest first narrows the recent sample, and
        what was learned from a wide one should outlast that."""
        rows = [evaluation.fields for evaluation, _ in finished if evaluation.cost is None]
        if len(rows) < _FEWEST:
            power = _power([(evaluation.cost, seconds) for evaluation, seconds in finished if evaluation.cost])
            return self if abs(power - self.power) < 0.02 else Sizes(self.terms, power)
        logs = [math.log(seconds) for evaluation, seconds in finished if evaluation.cost is None]
        fresh = _fit(rows, logs)
        old, new = (_spread(_less(logs, rows, *terms)) for terms in (self.terms, fresh))
        return self if old <= new * 1.1 else Sizes(fresh, self.power)


def _power(pairs: list[tuple[float, float]]) -> float:
    """The slope of log duration on log cost, held near 1 until the costs seen differ enough to tell."""
    if len(pairs) < _FEWEST:
        return 1.0
    xs = [math.log(cost) for cost, _ in pairs]
    rest = [math.log(seconds) - x for x, (_, seconds) in zip(xs, pairs, strict=True)]
    centre = sum(xs) / len(xs)
    covariance = sum((x - centre) * y for x, y in zip(xs, rest, strict=True))
    return min(3.0, max(0.1, 1 + covariance / (len(xs) * _spread(xs) + _spread(rest) / _POWER_DOUBT**2)))


def _flatten(value: Any, path: str, into: Fields) -> None:
    if isinstance(value, (dict, list)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if len(into) >= _FIELDS:
                break
            _flatten(item, f"{path}/{key}", into)
    elif value is None or isinstance(value, bool):
        into[path] = str(value)
    else:
        try:  # a table's numbers come as text
            into[path] = number if abs(number := float(value)) < 1e100 else str(value)
        except (ValueError, OverflowError):
            into[path] = str(value)


def _fit(rows: list[Fields], logs: list[float]) -> list[Term]:
    names = list(dict.fromkeys(name for row in rows for name in row))[:_FIELDS]
    terms: dict[str, Term] = {}
    while len(terms) < _TERMS:
        rest = _less(logs, rows, *terms.values())
        offers = [(_best_term(name, rows, rest), name) for name in names if name not in terms]
        (gain, term), name = max(offers, key=lambda offer: offer[0][0], default=((0.0, None), ""))
        if term is None or gain < 2 * math.log(len(names)) + 6:  # the more fields tried, the more luck
            break
        terms[name] = term
        for again in list(terms)[:-1]:  # the earlier ones were fitted without it
            others = [term for other, term in terms.items() if other != again]
            terms[again] = _best_term(again, rows, _less(logs, rows, *others))[1] or terms[again]
    return list(terms.values())


def _best_term(name: str, rows: list[Fields], rest: list[float]) -> tuple[float, Term | None]:
    """The best use of one field, and its gain by the Bayesian information criterion."""
    column = [row.get(name) for row in rows]
    levels = len(set(column))
    options: list[tuple[Term, int]] = []
    if 1 < levels <= len(rows) // 3:
        options.append((_by_level(name, column, rest), levels - 1))
    if levels > 1 and len(numbers := [x for x in column if isinstance(x, float)]) == len(column):
        options.append((_line(name, numbers, rest, logarithmic=min(numbers) > 0), 1))
        if min(numbers) > 0:
            options.append((_line(name, numbers, rest, logarithmic=False), 1))
    n, before = len(rows), _spread(rest)
    scored = [
        (
            (n - 2 - freedom) * math.log(before / _spread(_less(rest, rows, term))) - freedom * math.log(n),
            term,
        )
        for term, freedom in options
    ]
    return max(scored, key=lambda pair: pair[0]) if scored else (0.0, None)


def _by_level(name: str, column: list[Any], rest: list[float]) -> Term:
    groups, mean = defaultdict(list), sum(rest) / len(rest)
    for level, y in zip(column, rest, strict=True):
        groups[level].append(y - mean)
    effects = {level: sum(ys) / len(ys) for level, ys in groups.items()}
    return lambda fields: effects.get(fields.get(name), 0.0)


def _line(name: str, numbers: list[float], rest: list[float], logarithmic: bool) -> Term:
    xs = [math.log(x) for x in numbers] if logarithmic else numbers
    centre = sum(xs) / len(xs)
    slope = sum((x - centre) * y for x, y in zip(xs, rest, strict=True)) / _spread(xs) / len(xs)
    reach = max(xs) - min(xs)
    low, high = min(xs) - reach, max(xs) + reach  # a line is trusted only so far beyond its data

    def term(fields: Fields) -> float:
        if not isinstance(x := fields.get(name), float):
            return 0.0
        if logarithmic:
            x = math.log(x) if x > 0 else low
        return slope * (min(high, max(low, x)) - centre)

    return term


def _less(logs: list[float], rows: list[Fields], *terms: Term) -> list[float]:
    for term in terms:
        logs = [y - term(row) for y, row in zip(logs, rows, strict=True)]
    return logs


def _spread(values: list[float]) -> float:
    mean = sum(values) / len(values)
    return sum((value - mean) ** 2 for value in values) / len(values) + 1e-12
