"""`--early-stop asha`."""

import math

from hpcrun.stop_rules.base import StopRule
from hpcrun.stop_rules.curves import Curve, Curves

_REDUCTION = 3  # one in this many goes on at a rung, and each rung is this many times the last


class Asha(StopRule):
    """At each rung, stops an evaluation that is not in the top third of all that reached it.

    The rungs are the steps `--start-step` times 1, 3, 9 and so on.
    """

    def reason_to_stop(self, curve: Curve, curves: Curves) -> str | None:
        last = curve.reports[-1]
        if curves.metric not in last.metrics or not self._is_rung(last.step):
            return None
        reached = [other.bests[last.step] for other in curves if last.step in other.bests]
        better = sum(value < curve.bests[last.step] for value in reached)
        is_behind = better >= math.ceil(len(reached) / _REDUCTION) or math.isnan(curve.best)
        if is_behind and len(reached) >= self._settings.min_trials:
            return f"its best {curves.metric} at step {last.step} was not in the top third"
        return None

    def _is_rung(self, step: int) -> bool:
        rung = self._settings.start_step
        while rung < step:
            rung *= _REDUCTION
        return rung == step
