"""The script's curve, as the state keeps it."""

import itertools

from hpcrun.model.records import ScriptReported
from hpcrun.model.state import KEPT_POINTS, RunState


def test_a_long_curve_keeps_its_ends_and_an_even_choice_between_them():
    state = RunState()
    for step in range(1, 1001):
        state.apply(ScriptReported(step, {"loss": 1 / step}), step)
    steps = [point.step for point in state.curve]
    assert (len(steps), steps[0], steps[-1]) == (KEPT_POINTS, 1, 1000)
    assert max(later - step for step, later in itertools.pairwise(steps)) < 3 * 1000 / KEPT_POINTS
