"""Replay gives the same answer in simulated runs, and the simulator notices when it does not."""

from collections import Counter

import pytest
from hpcrun.model import records as r
from hpcrun.script.replay import cursor
from hpcrun.script.replay.cursor import Course, Cursor, Decision

from simulator.replay import play_seed

SEEDS = 600
PART = 150
LATER_PARTS = [pytest.param(first, marks=pytest.mark.slow) for first in range(PART, SEEDS, PART)]


@pytest.mark.parametrize("first", [0, *LATER_PARTS])
def test_the_invariants_hold(first):
    for seed in range(first, first + PART):
        play_seed(seed)


def test_a_seed_replays_exactly():
    assert play_seed(5).journal == play_seed(5).journal != play_seed(6).journal


def test_the_runs_end_in_every_way_and_do_all_that_a_script_can():
    runs = [play_seed(seed) for seed in range(100)]
    records = [record for run in runs for record in run.journal]
    kinds = Counter(record.kind for record in records if isinstance(record, r.Observed))
    endings = {ending for run in runs for ending in run.endings}
    assert endings == {"complete", "Killed", "Suspended", "Diverged"}
    assert set(kinds) == {"settled", "cancelled", cursor.MANY_POLLS}
    assert {r.Checkpointed, r.Rewound, r.Cancelled} <= set(map(type, records))


def follow_any_submission(patch):
    patch(Cursor, "decide_submission", lambda *arguments: Decision(Course.FOLLOW))


def let_a_poll_see_an_outcome_early(patch):
    patch(Cursor, "_has_reached", lambda self, observation: True)


def record_no_long_run_of_polls(patch):
    patch(Cursor, "record_many_polls", lambda self: None)


def run_what_replay_is_yet_to_cancel(patch):
    patch(Cursor, "may_run", lambda self, id: True)


def keep_checkpoints_beyond_a_cut(patch):
    patch(Cursor, "_checkpoints_beyond", lambda self: [])


def supersede_without_leave(patch):
    patch(Cursor, "_course_at_contradiction", lambda self: Course.SUPERSEDE)


def forget_the_observations_before_a_checkpoint(patch):
    skip_to = Cursor.skip_to

    def forgetfully(self, checkpoint, empty_polls):
        skip_to(self, checkpoint._replace(observed=0), empty_polls)

    patch(Cursor, "skip_to", forgetfully)


@pytest.mark.parametrize(
    ("plant", "symptom"),
    [
        (follow_any_submission, "a wrong result"),
        (let_a_poll_see_an_outcome_early, "diverges with no cause|another answer"),
        (record_no_long_run_of_polls, "diverges with no cause"),
        (run_what_replay_is_yet_to_cancel, "runs after its cancel"),
        (keep_checkpoints_beyond_a_cut, "diverges with no cause|another answer|given up unasked"),
        (supersede_without_leave, "given up unasked"),
        (forget_the_observations_before_a_checkpoint, "no cause|given up unasked|not on record"),
    ],
)
def test_a_planted_fault_is_found_and_its_seed_printed(monkeypatch, plant, symptom):
    plant(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=rf"Seed \d+: .*({symptom})"):
        for seed in range(SEEDS):
            play_seed(seed)
