"""Which finished evaluations keep a checkpoint under `--keep-checkpoints best`."""

import pytest
from hpcrun.model import records as r
from hpcrun.model.state import RunState


def attempt(state, values, direction="max", follows_study=True, **settings):
    """Fold an attempt whose trials end with these values. Returns the checkpoints that are kept."""
    settings = {"script": "s.py", "keep_checkpoints": "best"} | settings
    began = r.Began(len(state.attempts) + 1, 0.0, "", 1, None, settings)
    state.apply(began._replace(follows_study=True) if follows_study else began, 1)
    for id, value in enumerate(values, start=len(state.statuses)):
        trial = {"value": value, "mode": direction, "params": {}, "step": 0, "user_attrs": {}}
        state.apply(r.Submitted(id, "f", "", "", "", None, None, None), 1)
        state.apply(r.Saved(id, 1, 0.0, 1, 1, str(value)), 1)
        state.apply(r.Finished(id, 1, 0.0, 1, 0.0, "", trial, None, metrics={"loss": value}), 1)
    return list(state.kept.values())


@pytest.mark.parametrize(
    ("direction", "settings", "kept"),
    [
        ("max", {}, "9"),
        ("min", {}, "1"),
        ("min", {"mode": "max"}, "9"),
        ("max", {"metric": "loss"}, "1"),
    ],
)
def test_a_study_keeps_its_direction_unless_the_run_has_an_aim(direction, settings, kept):
    assert attempt(RunState(), [5, 9, 1, 4], direction, **settings) == [kept]


@pytest.mark.parametrize(("direction", "kept"), [("max", ["5", "3"]), ("min", ["1"])])
def test_an_older_attempt_keeps_what_it_has_kept(direction, kept):
    state = RunState()
    assert attempt(state, [9, 5], direction, follows_study=False) == ["5"]
    assert attempt(state, [2, 3, 1], direction) == kept


def test_studies_of_opposite_directions_each_keep_their_best():
    state = RunState()
    attempt(state, [1, 2], "min")
    assert attempt(state, [3, 4], "max") == ["1", "4"]
