"""How long evaluations of one kind take, as a distribution.

A duration is the evaluation's size times a rate, and the rates' distribution is kept as equally
likely values. No shape is assumed, since real durations are skewed, or have two humps.
"""

import functools
import math
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from hpcrun.model.state import KEPT_TIMINGS
from hpcrun.planning.costs import CostModel
from hpcrun.planning.evaluation import Evaluation

_POINTS = 32  # how many equally likely rates stand for the distribution
_HALF_LIFE = 96  # a duration's weight halves with this many later ones, so estimates follow drift
_LEAST_S = 1e-3
# An evaluation says nothing of one whose cost hint is over this many times its own. Its time may be
# all overhead, which does not grow with the hint.
_WIDEST_RATIO = 1000
# Equally likely values of an exponential distribution with mean 1.
_TAIL = (0.13, 0.47, 0.98, 2.08)

_Timing = tuple[Evaluation, float]  # an evaluation, and its seconds


class _Sample(NamedTuple):
    rate: float
    is_lower_bound: bool  # its evaluation has not finished
    weight: float


class Durations:
    """The latest durations of one kind. `add` is cheap, and estimates follow only at `update`."""

    def __init__(self) -> None:
        self.costs = CostModel()
        self.rates: list[float] = []  # equally likely, in order; empty until one has finished
        self.mean = 0.0  # the mean of the rates
        self.deviation = 0.0
        self.recent_s = 0.0  # a running mean of the latest durations
        self._largest_hint = 0.0  # among those that had finished by the last update
        self._finished: deque[_Timing] = deque(maxlen=KEPT_TIMINGS)
        # How many had finished by now, by the last update, and by the last fit of the costs.
        self._seen = 0
        self._estimated = 0
        self._fitted = 0
        self._estimated_at = -math.inf
        self._fitted_at = -math.inf

    def add(self, evaluation: Evaluation, seconds: float) -> None:
        """Take in the duration of an evaluation that ran to its end.

        Errors and early stops are not to be added, since they say little about durations.
        """
        self._finished.append((evaluation, max(seconds, _LEAST_S)))
        self._seen += 1
        self.recent_s += (seconds - self.recent_s) / min(self._seen, 16)

    def fitting(self, span_s: float) -> int:
        """How many evaluations would end within `span_s`, one after another, going by the latest.

        The answer is kept small while few have finished.
        """
        return min(self._seen // 4, int(span_s / (self.recent_s + 1e-6)))

    def is_stale(self, now: float) -> bool:
        """Whether an `update` is due.

        One falls due even if nothing more has finished, since the lower bounds that running
        evaluations give grow with time.
        """
        if not self._finished:
            return False
        age_s = now - self._estimated_at
        has_news = self._seen > self._estimated
        if has_news and (self._seen <= 32 or age_s > 1):
            return True
        return age_s > max(1.0, self.mean_s / 20)

    @property
    def mean_s(self) -> float:
        """The mean duration of an evaluation of the same size as the latest."""
        if not self._finished:
            return 0.0
        latest, _ = self._finished[-1]
        return self.mean * self.costs.of(latest)

    def update(self, now: float, unfinished: Iterable[_Timing]) -> None:
        """Estimate the rates anew.

        The `unfinished` give lower bounds. Without them the first results, which are the short
        ones, would mislead.
        """
        self._largest_hint = max(_hint(evaluation) for evaluation, _ in self._finished)
        finished = self._without_tiny(self._finished)
        self._refit_costs_if_due(now, finished)
        self._estimated = self._seen
        self._estimated_at = now
        size_of = self.costs.of
        samples = []
        for age, (evaluation, seconds) in enumerate(reversed(finished)):
            samples.append(_Sample(seconds / size_of(evaluation), False, 0.5 ** (age / _HALF_LIFE)))
        for evaluation, seconds in self._without_tiny(unfinished):
            samples.append(_Sample(seconds / size_of(evaluation), True, 1.0))
        rates = _kaplan_meier(sorted(samples))
        self.mean = sum(rates) / _POINTS
        self.deviation = math.sqrt(sum((rate - self.mean) ** 2 for rate in rates) / _POINTS)
        # The rates are spread out while there are few results, which may agree only by luck.
        doubt = 0.25 / len(finished)
        self.rates = [
            rate * math.exp(z * doubt) for rate, z in zip(rates, _normal_points(), strict=True)
        ]

    def _without_tiny(self, timings: Iterable[_Timing]) -> list[_Timing]:
        """Leave out the evaluations that say nothing of the largest that has finished."""
        least_hint = self._largest_hint / _WIDEST_RATIO
        return [timing for timing in timings if _hint(timing[0]) >= least_hint]

    def _refit_costs_if_due(self, now: float, finished: list[_Timing]) -> None:
        """Fit the sizes anew, and less often as more have finished: a fit takes up to 0.1 s."""
        has_enough_news = self._seen - self._fitted > min(128, self._fitted // 4)
        if has_enough_news and now - self._fitted_at > min(10, self._fitted / 32):
            self.costs = self.costs.refit(finished)
            self._fitted = self._seen
            self._fitted_at = now

    def can_estimate(self, evaluation: Evaluation) -> bool:
        """Whether one has finished that is large enough to say how long this one takes."""
        return bool(self.rates) and _hint(evaluation) <= self._largest_hint * _WIDEST_RATIO

    def outlook(self, evaluation: Evaluation, worked_s: float) -> list[float]:
        """Equally likely total durations, in order, for an evaluation that has had `worked_s`.

        Empty if nothing is known.
        """
        if not self.can_estimate(evaluation):
            return []
        rates = self.rates
        size = self.costs.of(evaluation)
        least_rate = max(worked_s, evaluation.at_least_s) / size
        possible = rates[bisect_right(rates, least_rate) :]
        if len(possible) < len(_TAIL):
            # Too few points are left, so an exponential tail continues their trend. The further
            # out the evaluation is, the longer it may yet take.
            # The fifth rate from the end is exceeded 9 times as often as the last one.
            trend = (rates[-1] - rates[-5]) / math.log(9)
            scale = max(trend, (least_rate - rates[-1]) / 2)
            possible = [least_rate + scale * excess for excess in _TAIL]
        return [rate * size for rate in possible]

    def chance(self, evaluation: Evaluation, worked_s: float, left_s: float) -> float | None:
        """The chance that it ends within `left_s` more. None if nothing is known."""
        if totals := self.outlook(evaluation, worked_s):
            return bisect_right(totals, worked_s + left_s) / len(totals)
        return 0.0 if evaluation.at_least_s > worked_s + left_s else None


def _hint(evaluation: Evaluation) -> float:
    return 1.0 if evaluation.cost is None else evaluation.cost


@functools.cache
def _normal_points() -> list[float]:
    """Equally likely values of the standard normal distribution."""
    from statistics import NormalDist

    return [NormalDist().inv_cdf((i + 0.5) / _POINTS) for i in range(_POINTS)]


def _kaplan_meier(samples: list[_Sample]) -> list[float]:
    """Evenly spaced quantiles of sorted samples, of which some are only lower bounds."""
    at_risk = sum(sample.weight for sample in samples)
    surviving = 1.0
    points: list[float] = []
    for rate, is_lower_bound, weight in samples:
        if not is_lower_bound:
            surviving *= max(0.0, 1 - weight / at_risk)
            while len(points) < _POINTS and (len(points) + 0.5) / _POINTS <= 1 - surviving + 1e-9:
                points.append(rate)
        at_risk = max(at_risk - weight, 1e-12)
    # The quantiles that are left lie beyond the largest bound, and are spread up to twice that.
    missing = _POINTS - len(points)
    largest = samples[-1].rate
    return points + [largest * (1 + (i + 0.5) / missing) for i in range(missing)]
