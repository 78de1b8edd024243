"""How large an evaluation is beside others: by its cost hint, or by its candidate's fields.

The model is a regression of the logarithm of the duration. It has a few terms, each of one field.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from hpcrun.planning.evaluation import MOST_FIELDS, Evaluation, Fields

Term = Callable[[Fields], float]  # what one field adds to the logarithm of the size

_MOST_TERMS = 4
_FEWEST_SAMPLES = 6
_LEAST_COST = 1e-9
# An evaluation with a cost hint has that hint to some power as its size. The power is fitted too.
_POWER_DOUBT = 0.3  # the standard deviation of the prior belief that the power is 1
_LEAST_POWER = 0.1
_MOST_POWER = 3.0


class _Fit(NamedTuple):
    gain: float  # how much the term improves the model, by the Bayesian information criterion
    term: Term | None


class CostModel:
    """Gives each evaluation a size. A field counts only if it clearly explains the durations."""

    def __init__(self, terms: Sequence[Term] = (), power: float = 1.0) -> None:
        self.terms = terms
        self.power = power  # the cost's exponent; below 1 where much of a hint's variation is noise

    def of(self, evaluation: Evaluation) -> float:
        """The evaluation's size. Its duration is taken to be proportional to that."""
        if evaluation.cost is not None:
            return math.pow(max(evaluation.cost, _LEAST_COST), self.power)
        if not self.terms:
            return 1.0
        return math.exp(sum(term(evaluation.fields) for term in self.terms))

    def refit(self, finished: Sequence[tuple[Evaluation, float]]) -> "CostModel":
        """A model fitted to these durations if that is clearly better, and else this one.

        Since the longest evaluations start first, the recent ones are of similar sizes. A model
        that was learned from a wider range should not be lost to them.
        """
        unhinted = [(done, seconds) for done, seconds in finished if done.cost is None]
        if len(unhinted) < _FEWEST_SAMPLES:
            power = _power([(done.cost, seconds) for done, seconds in finished if done.cost])
            if abs(power - self.power) < 0.02:
                return self
            return CostModel(self.terms, power)
        rows = [evaluation.fields for evaluation, _ in unhinted]
        logs = [math.log(seconds) for _, seconds in unhinted]
        new_terms = _fit(rows, logs)
        old_variance = _variance(_residuals(logs, rows, self.terms))
        new_variance = _variance(_residuals(logs, rows, new_terms))
        if old_variance <= new_variance * 1.1:
            return self
        return CostModel(new_terms, self.power)


def _power(costs_and_seconds: list[tuple[float, float]]) -> float:
    """The slope of log duration on log cost, held near 1 until the costs differ enough to tell."""
    if len(costs_and_seconds) < _FEWEST_SAMPLES:
        return 1.0
    xs = [math.log(cost) for cost, _ in costs_and_seconds]
    residuals = [math.log(seconds) - math.log(cost) for cost, seconds in costs_and_seconds]
    prior_weight = _variance(residuals) / _POWER_DOUBT**2
    slope = _sum_of_products(xs, residuals) / (len(xs) * _variance(xs) + prior_weight)
    return min(_MOST_POWER, max(_LEAST_POWER, 1 + slope))


def _fit(rows: list[Fields], logs: list[float]) -> list[Term]:
    """The terms that explain `logs`, the logarithms of the durations, by the candidates' fields.

    The best term of an unused field is added for as long as that gains enough.
    """
    names = list(dict.fromkeys(name for row in rows for name in row))[:MOST_FIELDS]
    terms: dict[str, Term] = {}  # by field
    while len(terms) < min(_MOST_TERMS, len(names)):
        residuals = _residuals(logs, rows, terms.values())
        fits = {name: _best_term(name, rows, residuals) for name in names if name not in terms}
        best_name = max(fits, key=lambda name: fits[name].gain)
        gain, term = fits[best_name]
        # The more fields are tried, the likelier it is that one of them fits by luck.
        least_gain = 2 * math.log(len(names)) + 6
        if term is None or gain < least_gain:
            break
        earlier_names = list(terms)
        terms[best_name] = term
        for name in earlier_names:  # their terms were fitted without the new one
            others = [term for other, term in terms.items() if other != name]
            if refitted := _best_term(name, rows, _residuals(logs, rows, others)).term:
                terms[name] = refitted
    return list(terms.values())


def _best_term(name: str, rows: list[Fields], residuals: list[float]) -> _Fit:
    """The best use of one field: a mean for each of its values, or a line through its numbers."""
    column = [row.get(name) for row in rows]
    levels = len(set(column))
    numbers = [value for value in column if isinstance(value, float)]

    def scored(term: Term, parameters: int) -> _Fit:
        shrinkage = _variance(residuals) / _variance(_residuals(residuals, rows, [term]))
        freedom = len(rows) - 2 - parameters
        return _Fit(freedom * math.log(shrinkage) - parameters * math.log(len(rows)), term)

    fits = []
    if 1 < levels <= len(rows) // 3:
        fits.append(scored(_by_level(name, column, residuals), levels - 1))
    if levels > 1 and len(numbers) == len(column):
        if min(numbers) > 0:
            fits.append(scored(_line(name, numbers, residuals, logarithmic=True), 1))
        fits.append(scored(_line(name, numbers, residuals, logarithmic=False), 1))
    return max(fits, key=lambda fit: fit.gain, default=_Fit(0.0, None))


def _by_level(name: str, column: list[Any], residuals: list[float]) -> Term:
    """A term that gives each value of the field its own effect, from its rows' mean residual."""
    mean = _mean(residuals)
    groups = defaultdict(list)
    for level, residual in zip(column, residuals, strict=True):
        groups[level].append(residual - mean)
    effects = {level: _mean(group) for level, group in groups.items()}
    return lambda fields: effects.get(fields.get(name), 0.0)


def _line(name: str, numbers: list[float], residuals: list[float], logarithmic: bool) -> Term:
    """A least-squares line through the field's numbers, or through their logarithms."""
    xs = list(map(math.log, numbers)) if logarithmic else numbers
    centre = _mean(xs)
    slope = _sum_of_products(xs, residuals) / _variance(xs) / len(xs)
    # The line is followed beyond its data only by the data's own width, and is flat from there.
    width = max(xs) - min(xs)
    low = min(xs) - width
    high = max(xs) + width

    def term(fields: Fields) -> float:
        x = fields.get(name)
        if not isinstance(x, float):
            return 0.0
        if logarithmic:
            x = math.log(x) if x > 0 else low
        return slope * (min(high, max(low, x)) - centre)

    return term


def _residuals(logs: list[float], rows: list[Fields], terms: Iterable[Term]) -> list[float]:
    for term in terms:
        logs = [y - term(row) for y, row in zip(logs, rows, strict=True)]
    return logs


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)


def _variance(values: list[float]) -> float:
    """The variance, but never quite 0, since callers divide by it."""
    mean = _mean(values)
    return sum((value - mean) ** 2 for value in values) / len(values) + 1e-12


def _sum_of_products(xs: list[float], ys: list[float]) -> float:
    """The covariance times the number of samples."""
    centre = _mean(xs)
    return sum((x - centre) * y for x, y in zip(xs, ys, strict=True))
