"""How long evaluations of one kind take, as a distribution.

A duration is the evaluation's size times a rate, and the rates' distribution is kept as equally likely values.
No shape is assumed, since real durations are skewed, or have two humps.
"""

import functools
import math
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable

from hpcrun.model.state import KEPT_TIMINGS
from hpcrun.planning.sizes import Evaluation, Sizes

_POINTS = 32
_HALF_LIFE = 96  # evaluations; what lets the estimate follow drift
_LEAST_S = 1e-3
_TAIL = (0.13, 0.47, 0.98, 2.08)  # equally likely values of an exponential distribution with mean 1


class Durations:
    """The latest durations of one kind. `add` is cheap, and the estimates follow only at `update`."""

    def __init__(self) -> None:
        self.sizes = Sizes()
        self.rates: list[float] = []
        self.mean = self.deviation = 0.0
        self._finished: deque[tuple[Evaluation, float]] = deque(maxlen=KEPT_TIMINGS)
        self._seen = self._estimated = self._fitted = 0
        self.recent_s = 0.0
        self._estimated_at = self._fitted_at = -math.inf

    def add(self, evaluation: Evaluation, seconds: float) -> None:
        """Only for evaluations that ran to their end: errors and early stops say little."""
        self._finished.append((evaluation, max(seconds, _LEAST_S)))
        self._seen += 1
        self.recent_s += (seconds - self.recent_s) / min(self._seen, 16)

    def fitting(self, span_s: float) -> int:
        """How many would end within that time, by how brief the latest were. Fewer while few have been seen."""
        return min(self._seen // 4, int(span_s / (self.recent_s + 1e-6)))

    def is_stale(self, now: float) -> bool:
        if not self._finished:
            return False
        news, age = self._seen - self._estimated, now - self._estimated_at
        return (news > 0 and (self._seen <= 32 or age > 1)) or age > max(1.0, self.mean_s / 20)

    @property
    def mean_s(self) -> float:
        return self.mean * self.sizes.of(self._finished[-1][0]) if self._finished else 0.0

    def update(self, now: float, unfinished: Iterable[tuple[Evaluation, float]]) -> None:
        """`unfinished` gives lower bounds. Without them the first results, the short ones, would mislead."""
        news = self._seen - self._fitted
        # A fit costs up to a tenth of a second, so it is made less often as less is left to learn.
        if news > min(128, self._fitted // 4) and now - self._fitted_at > min(10, self._fitted / 32):
            self.sizes = self.sizes.refit(self._finished)
            self._fitted, self._fitted_at = self._seen, now
        self._estimated, self._estimated_at = self._seen, now
        size, newest = self.sizes.of, len(self._finished) - 1
        samples = [
            (seconds / size(evaluation), False, 0.5 ** ((newest - index) / _HALF_LIFE))
            for index, (evaluation, seconds) in enumerate(self._finished)
        ]
        samples += [(seconds / size(evaluation), True, 1.0) for evaluation, seconds in unfinished]
        rates = _kaplan_meier(sorted(samples))
        self.mean = sum(rates) / _POINTS
        self.deviation = math.sqrt(sum((rate - self.mean) ** 2 for rate in rates) / _POINTS)
        doubt = 0.25 / len(self._finished)  # a few results that agree may do so by luck
        self.rates = [rate * math.exp(z * doubt) for rate, z in zip(rates, _normal_points(), strict=True)]

    def outlook(self, evaluation: Evaluation, worked_s: float) -> list[float]:
        """Equally likely totals, in order, for an evaluation that has had `worked_s`. Empty if nothing is known."""
        if not (rates := self.rates):
            return []
        size = self.sizes.of(evaluation)
        known = max(worked_s, evaluation.at_least_s) / size
        if len(beyond := rates[bisect_right(rates, known) :]) < len(_TAIL):
            # Too few points are left, so continue their trend. The further out, the longer it may yet take.
            scale = max((rates[-1] - rates[-5]) / math.log(9), (known - rates[-1]) / 2)
            beyond = [known + scale * excess for excess in _TAIL]
        return [rate * size for rate in beyond]

    def chance(self, evaluation: Evaluation, worked_s: float, left_s: float) -> float | None:
        """That it ends within `left_s` more; None if nothing is known."""
        if not (totals := self.outlook(evaluation, worked_s)):
            return 0.0 if evaluation.at_least_s > worked_s + left_s else None
        return bisect_right(totals, worked_s + left_s) / len(totals)


@functools.cache
def _normal_points() -> list[float]:
    from statistics import NormalDist

    return [NormalDist().inv_cdf((i + 0.5) / _POINTS) for i in range(_POINTS)]


def _kaplan_meier(samples: list[tuple[float, bool, float]]) -> list[float]:
    """Evenly spaced quantiles of sorted (value, is a lower bound, weight) samples."""
    at_risk, surviving = sum(weight for _, _, weight in samples), 1.0
    points: list[float] = []
    for value, bound, weight in samples:
        if not bound:
            surviving *= max(0.0, 1 - weight / at_risk)
            while len(points) < _POINTS and (len(points) + 0.5) / _POINTS <= 1 - surviving + 1e-9:
                points.append(value)
        at_risk = max(at_risk - weight, 1e-12)
    missing = _POINTS - len(points)  # these lie beyond the largest bound
    return points + [samples[-1][0] * (1 + (i + 0.5) / missing) for i in range(missing)]
