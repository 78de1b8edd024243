"""`--early-stop median`."""

import math
import statistics
from bisect import bisect_right

from hpcrun.model.settings import Settings
from hpcrun.stop_rules.base import StopRule
from hpcrun.stop_rules.curves import Curve, Curves


class Median(StopRule):
    """Stops an evaluation whose best is worse than the finished ones' median running mean."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._medians: dict[int, float] = {}  # by step; NaN where too few have finished
        self._version = 0  # the version of the ended curves from which those were computed

    def reason_to_stop(self, curve: Curve, curves: Curves) -> str | None:
        last = curve.reports[-1]
        if curves.metric not in last.metrics or last.step < self._settings.start_step:
            return None
        median = self._median(last.step, curves)
        # An evaluation that has only reported NaN fails the comparison, and so is stopped.
        if math.isnan(median) or curve.best <= median:
            return None
        shown = f"{curves.sign * median:g}"
        return f"its best {curves.metric} at step {last.step} was worse than the median, {shown}"

    def _median(self, step: int, curves: Curves) -> float:
        """The median running mean at `step`, of the evaluations that ran to their end.

        NaN if there are fewer than `--min-trials` of them.
        """
        if self._version != curves.ended_version:
            self._version = curves.ended_version
            self._medians = {}
        if step not in self._medians:
            means = []
            for curve in curves.ended.values():
                count = bisect_right(curve.steps, step)
                if count and not curve.was_stopped and not math.isnan(curve.means[count - 1]):
                    means.append(curve.means[count - 1])
            has_enough = len(means) >= self._settings.min_trials
            self._medians[step] = statistics.median(means) if has_enough else math.nan
        return self._medians[step]
