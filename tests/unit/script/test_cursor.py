"""The decisions of replay, each on a history that is written out by hand."""

import pytest
from hpcrun.model import records as r
from hpcrun.model.state import RunState
from hpcrun.script.replay.cursor import MANY_POLLS, UNRECORDED_POLLS, Course, Cursor, Signature
from hpcrun.script.replay.history import History


class Journal(list):
    read = list.__getitem__


def submitted(id, fingerprint="same"):
    return r.Submitted(id, "f", "", fingerprint, "", None, None, None)


def settled(number, after, id, polls=0):
    return r.Observed(number, after, polls, "settled", id)


def checkpoint(after, observed=0):
    return r.Checkpointed(1, "origin", after, observed, 0, f"at {after}", format=3)


def cursor_over(*records, **options):
    journal = Journal([None, *records])
    state = RunState()
    for position, record in enumerate(records, 1):
        state.apply(record, position)
    return Cursor(History(state, journal), **options)


def submit(cursor, fingerprint="same", mismatch="a part differs"):
    cursor.begin_submission()
    recorded = submitted(cursor.submitted) if cursor.has_submissions_left else None
    decision = cursor.decide_submission(
        recorded, Signature("f", "", fingerprint), lambda _: mismatch
    )
    if decision.course is Course.FOLLOW:
        cursor.count_submission()
    return decision.course


def poll(cursor):
    return cursor.decide_observation("settled", blocking=False, fits=lambda _: True)


def wait(cursor, fits=lambda _: True):
    return cursor.decide_observation("settled", blocking=True, fits=fits)


def test_submissions_follow_the_record_and_then_extend_it():
    cursor = cursor_over(submitted(0), submitted(1))
    assert [submit(cursor) for _ in range(3)] == [Course.FOLLOW, Course.FOLLOW, Course.EXTEND]
    assert cursor.extend(2) is None


@pytest.mark.parametrize(
    ("recompute", "course"), [(False, Course.DIVERGE), (True, Course.SUPERSEDE)]
)
def test_another_candidate_is_given_up_only_with_leave(recompute, course):
    assert submit(cursor_over(submitted(0), recompute=recompute), "other") is course


def test_a_fingerprint_that_differs_only_in_what_is_ignored_follows():
    assert submit(cursor_over(submitted(0)), "other", mismatch=None) is Course.FOLLOW


def test_nothing_follows_under_another_seed():
    assert submit(cursor_over(submitted(0), has_other_seed=True)) is Course.DIVERGE


def test_a_poll_finds_nothing_as_often_as_it_did():
    cursor = cursor_over(submitted(0), settled(0, after=1, id=0, polls=3))
    submit(cursor)
    assert [poll(cursor).seen for _ in range(4)] == [None, None, None, 0]
    assert poll(cursor).course is Course.EXTEND


def test_a_poll_does_not_see_what_was_seen_after_a_later_submission():
    cursor = cursor_over(submitted(0), submitted(1), settled(0, after=2, id=0))
    submit(cursor)
    assert poll(cursor).seen is None
    assert wait(cursor).seen == 0


def test_endless_polls_where_the_record_has_a_submission_diverge():
    cursor = cursor_over(submitted(0), submitted(1), settled(0, after=2, id=0))
    submit(cursor)
    courses = [poll(cursor).course for _ in range(UNRECORDED_POLLS + 1)]
    assert courses == [Course.FOLLOW] * UNRECORDED_POLLS + [Course.DIVERGE]


def test_an_observation_that_does_not_fit_is_given_up_if_no_submission_follows_it():
    cursor = cursor_over(submitted(0), settled(0, after=1, id=0))
    submit(cursor)
    assert wait(cursor, fits=lambda _: False).course is Course.SUPERSEDE
    assert cursor.cut() == r.Rewound(1, 0, [])
    assert not cursor.replaying


def test_many_polls_that_were_replayed_are_recorded_before_a_submission_that_cuts_them_off():
    cursor = cursor_over(submitted(0), settled(0, after=1, id=0, polls=500))
    submit(cursor)
    for _ in range(300):
        poll(cursor)
    assert submit(cursor) is Course.EXTEND
    assert cursor.extend(1) == r.Rewound(1, 0, [])
    assert cursor.record_many_polls() == r.Observed(0, 1, 300, MANY_POLLS, None)


def test_a_cancelled_evaluation_may_run_only_if_the_script_never_saw_the_cancel():
    cancel = r.Observed(0, 1, 0, "cancelled", [0])
    for observations, may_run in (([cancel], False), ([], True)):
        cursor = cursor_over(submitted(0), r.Cancelled(0, 0.0), *observations)
        submit(cursor)
        assert cursor.may_run(0) is may_run


def test_a_cut_drops_the_checkpoint_that_led_to_it_unless_the_script_went_on_from_that():
    history = [submitted(0), checkpoint(1), submitted(1), checkpoint(2), submitted(2)]
    passed = cursor_over(*history)
    submit(passed)
    assert passed.cut().dropped == ["at 1", "at 2"]
    restored = cursor_over(*history)
    restored.skip_to(checkpoint(1), empty_polls=0)
    assert restored.cut().dropped == ["at 2"]


def test_a_script_may_end_early_but_not_straight_from_its_checkpoint():
    cursor = cursor_over(submitted(0), checkpoint(1), submitted(1), submitted(2))
    cursor.skip_to(checkpoint(1), empty_polls=0)
    assert cursor.decide_end() is Course.DIVERGE
    submit(cursor)
    assert cursor.decide_end() is Course.FOLLOW
