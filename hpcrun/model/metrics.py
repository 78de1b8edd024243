"""Metrics, and ranking by them."""

import math
from typing import Any

from hpcrun.model.records import Finished

Metrics = dict[str, float]
_OF_A_TRIAL = {"params", "step", "user_attrs"}
COUNTERS = ("step", "epoch", "iteration", "iter")  # metrics that say where an evaluation is


def strict(value: float) -> float | str:
    """For JSON, which has no words for these."""
    if isinstance(value, int) or math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def as_number(value: Any) -> float:
    """A number, or text or a one-item list that holds one; else NaN."""
    try:
        return float(value[0] if isinstance(value, list) and len(value) == 1 else value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def is_trial(result: Any) -> bool:
    """Whether it is what an adopted `study.optimize` records."""
    return isinstance(result, dict) and result.keys() >= _OF_A_TRIAL and isinstance(result["params"], dict)


def named_values(finished: Finished) -> dict[str, Any]:
    """Its metrics, and the parts of its result."""
    return (finished.preview if isinstance(finished.preview, dict) else {}) | (finished.metrics or {})


def score(finished: Finished, metric: str | None) -> float:
    """How good an evaluation was: its metric's last value, else its result if that is one number."""
    result = finished.preview
    if not metric and not isinstance(result, dict):
        return as_number(result)
    if not metric and is_trial(result):
        return as_number(result.get("value"))
    if metric in (named := named_values(finished)):
        return as_number(named[metric])
    return as_number(
        next(iter(result.values())) if not metric and isinstance(result, dict) and len(result) == 1 else result
    )
