"""Metrics, and ranking by them."""

import math
from collections.abc import Iterable
from typing import Any

from hpcrun.model.records import Finished

Metrics = dict[str, float]
_TRIAL_KEYS = {"params", "step", "user_attrs"}
# The metrics that count how far an evaluation has got, the best first.
COUNTERS = ("step", "global_step", "epoch", "iteration", "iter")


class StepCounter:
    """Gives each report of a long job its step, such that no value replaces another.

    The step is the best counter that the job has reported so far. A report without that one joins
    the last step. A metric that comes again at one step, as for each batch of an epoch, begins the
    next.
    """

    def __init__(
        self, counter: str = "", step: int = 0, ahead: int = 0, reported: Iterable[str] = ()
    ) -> None:
        self._counter = counter
        self._step = step
        self._ahead = ahead  # by how much the steps are ahead of the counter
        self._reported = set(reported)  # the names of the metrics reported at this step

    def step_of(self, metrics: Metrics, count: int) -> int:
        """The step of this report. For a job with no counter it is `count`, the report's number."""
        counters = [
            name for name in COUNTERS if type(metrics.get(name)) is int or name == self._counter
        ]
        if not counters:
            return count
        self._counter = counters[0]
        step = self._step
        if type(metrics.get(self._counter)) is int:
            step = int(metrics[self._counter]) + self._ahead
        names = metrics.keys() - COUNTERS
        if step == self._step and names & self._reported:
            self._ahead += 1
            step += 1
        if step != self._step:
            self._reported = set()
        self._reported |= names
        self._step = step
        return step

    def as_saved(self) -> tuple[str, int, int, list[str]]:
        return self._counter, self._step, self._ahead, sorted(self._reported)


def strict(value: float) -> float | str:
    """The number, or a text for NaN and the infinities, which JSON cannot hold."""
    if isinstance(value, int) or math.isfinite(value):
        return value
    if math.isnan(value):
        return "NaN"
    return "Infinity" if value > 0 else "-Infinity"


def as_number(value: Any) -> float:
    """A number, or the one that a text or a one-item list holds. Anything else is NaN."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def is_trial(result: Any) -> bool:
    """Whether it is what an adopted `study.optimize` records."""
    return (
        isinstance(result, dict)
        and result.keys() >= _TRIAL_KEYS
        and isinstance(result["params"], dict)
    )


def named_values(finished: Finished) -> dict[str, Any]:
    """An evaluation's metrics, and the parts of its result."""
    parts = finished.preview if isinstance(finished.preview, dict) else {}
    return parts | (finished.metrics or {})


def score(finished: Finished, metric: str | None) -> float:
    """How good an evaluation was: its metric's last value, else its result if that is a number."""
    result = finished.preview
    if metric:
        return as_number(named_values(finished).get(metric, result))
    if not isinstance(result, dict):
        return as_number(result)
    if is_trial(result):
        return as_number(result.get("value"))
    if len(result) == 1:
        (only_value,) = result.values()
        return as_number(only_value)
    return math.nan
