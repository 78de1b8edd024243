"""Which of a script's checkpoints are kept."""

import pytest
from hpcrun.model.checkpoints import outdated_by, starting_points
from hpcrun.model.records import Checkpointed


def checkpoint(submitted, repeats, **fields):
    return Checkpointed(
        1, "", submitted, 0, repeats, f"{submitted}/{repeats}", **{"format": 3} | fields
    )


def kept_of(checkpoints):
    kept = []
    for new in checkpoints:
        outdated = outdated_by(new, kept)
        kept = [*(old for old in kept if old not in outdated), new]
    return kept


@pytest.mark.parametrize("count", [2, 3, 9])
def test_the_last_two_are_kept_from_the_start(count):
    assert [one.repeats for one in kept_of(checkpoint(0, n) for n in range(count))] == [
        count - 2,
        count - 1,
    ]


def test_the_one_that_a_resume_fell_back_on_is_kept_and_not_the_damaged_one():
    made = [checkpoint(0, 7), checkpoint(0, 8), checkpoint(0, 8, own_s=1.0)]
    assert kept_of(made) == [made[0], made[2]]


def test_two_checkpoints_at_one_place_do_not_shorten_what_replay_tests():
    kept = kept_of(
        checkpoint(submitted, repeats) for submitted in range(1, 9) for repeats in (0, 1)
    )
    assert {one.submitted for one in kept} == {5, 6, 7, 8}
    assert starting_points(kept, opened_at=0, recorded=8)[0] == checkpoint(6, 1)
