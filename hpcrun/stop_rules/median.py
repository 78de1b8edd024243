"""`--early-stop median`."""

import math
import statistics
from bisect import bisect_right

from hpcrun.model.settings import Settings
from hpcrun.stop_rules.base import StopRule
from hpcrun.stop_rules.curves import Curve, Curves


class Median(StopRule):
    """Stops one whose best value is worse than the median of the finished ones' running means at that step."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._medians: dict[int, float] = {}  # by step; NaN where too few have finished
        self._version = 0  # of the ended curves that those were computed from

    def verdict(self, curve: Curve, curves: Curves) -> str | None:
        last = curve.reports[-1]
        if curves.metric not in last.metrics or last.step < self._settings.start_step:
            return None
        median = self._median(last.step, curves)
        if math.isnan(median) or curve.best <= median:  # one that has only reported NaN is stopped
            return None
        return f"its best {curves.metric} at step {last.step} was worse than the median, {curves.sign * median:g}"

    def _median(self, step: int, curves: Curves) -> float:
        if self._version != curves.ended_version:
            self._version, self._medians = curves.ended_version, {}
        if step not in self._medians:
            finished = (one for one in curves.ended.values() if not one.was_stopped)
            reached = ((bisect_right(one.steps, step), one.means) for one in finished)
            values = [means[count - 1] for count, means in reached if count and not math.isnan(means[count - 1])]
            self._medians[step] = statistics.median(values) if len(values) >= self._settings.min_trials else math.nan
        return self._medians[step]
