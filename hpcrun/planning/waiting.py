"""Whether keeping the allocation a while longer is expected to pay."""

import math
from typing import NamedTuple

_STEPS = 24
# Work that is cut is lost, and its evaluation also takes a place in a later allocation, or forces one more.
_SUNK_WEIGHT = 2.5


class Prospect(NamedTuple):
    """`weight` running evaluations that have had `worked_s` each, and their equally likely totals, in order."""

    worked_s: float
    totals: list[float]
    weight: float


def worth_waiting(running: list[Prospect], idle: int, refill: list[float], left_s: float, rate: float) -> bool:
    """Whether there is a horizon up to which useful core-seconds come faster than `rate`, their pace so far.

    A worker that is or becomes free takes evaluations whose equally likely durations are `refill`.
    """
    step_s = left_s / _STEPS
    freed, gained = [0.0] * (_STEPS + 1), [0.0] * (_STEPS + 1)
    freed[0] = idle
    for worked_s, totals, many in running:
        weight = many / len(totals)
        for total in totals:
            if (step := math.ceil((total - worked_s) / step_s)) > _STEPS:
                break
            freed[step] += weight
            gained[step] += weight * (total + (_SUNK_WEIGHT - 1) * worked_s)
    fresh = [(max(1, round(total / step_s)), total / len(refill)) for total in refill if total <= left_s]
    gain = 0.0
    for step in range(_STEPS + 1):
        for steps, work in fresh:
            if steps > step:
                break
            freed[step] += freed[step - steps] / len(refill)
            gained[step] += freed[step - steps] * work
        gain += gained[step]
        if step and gain >= rate * (step - 0.5) * step_s:
            return True
    return False
