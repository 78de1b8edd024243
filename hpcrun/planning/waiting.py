"""Whether keeping the allocation a while longer is expected to pay.

Work is useful once its evaluation has finished. The time that is left is divided into slices, and
the work that is expected to become useful is added up slice by slice.
"""

import math
from typing import NamedTuple

_SLICES = 24
# Work that is cut is lost, and its evaluation also takes a place in a later allocation, or forces
# one more. So finishing it is worth this many times the work that it has had.
_SUNK_WEIGHT = 2.5


class Prospect(NamedTuple):
    """Some running evaluations that are alike."""

    worked_s: float  # how long each has run
    # A sorted sample of how long one may take in all. None is shorter than `worked_s`.
    totals: list[float]
    cores: float  # what they hold together


def worth_waiting(
    running: list[Prospect], idle_cores: int, refill: list[float], left_s: float, rate: float
) -> bool:
    """Whether staying for some part of `left_s` is expected to pay at least `rate`.

    `rate` is the attempt's average so far, in useful core-seconds a second. A core that is or
    becomes free takes new evaluations, and `refill` is a sorted sample of their durations.
    """
    slice_s = left_s / _SLICES
    # By slice: the cores that are expected to become free, and the core-seconds to become useful.
    freed = [0.0] * (_SLICES + 1)
    useful_s = [0.0] * (_SLICES + 1)
    freed[0] = idle_cores
    for worked_s, totals, cores in running:
        weight = cores / len(totals)
        for total_s in totals:
            ends_in = math.ceil((total_s - worked_s) / slice_s)
            if ends_in > _SLICES:
                break
            freed[ends_in] += weight
            useful_s[ends_in] += weight * (total_s + (_SUNK_WEIGHT - 1) * worked_s)

    # Each new evaluation that could end in time, as its length in slices and in seconds. Lengths
    # are rounded to the nearest, since rounding up would add to the error with each one in a row.
    new = [(max(1, round(total_s / slice_s)), total_s) for total_s in refill if total_s <= left_s]
    useful_so_far_s = 0.0
    for index in range(_SLICES + 1):
        for length, total_s in new:
            if length > index:
                break
            ending_cores = freed[index - length] / len(refill)
            freed[index] += ending_cores
            useful_s[index] += ending_cores * total_s
        useful_so_far_s += useful_s[index]
        stayed_s = (index - 0.5) * slice_s  # on average, what ends in a slice does so halfway
        if index > 0 and useful_so_far_s >= rate * stayed_s:
            return True
    return False
