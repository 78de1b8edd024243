"""The supervisor's core holds its invariants in simulated runs, and the simulator notices when it does not."""

import math
from collections import Counter

import pytest
from hpcrun.model import records as r
from hpcrun.planning.planner import Planner
from hpcrun.supervisor.core import attribution, evaluations, phases, stop_state
from hpcrun.supervisor.core.attempt import Attempt
from hpcrun.supervisor.core.dispatcher import Dispatcher
from hpcrun.supervisor.core.phases import InFlight, InvalidState, Phase

from simulator.run import play_seed
from simulator.scenario import draw_with_jobs

SEEDS, PART = 2000, 250


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(PART, SEEDS, PART))]
)
def test_the_invariants_hold(first):
    for seed in range(first, first + PART):
        play_seed(seed)


def test_a_seed_replays_exactly():
    assert play_seed(5).journal == play_seed(5).journal != play_seed(6).journal


@pytest.mark.slow
def test_the_runs_take_every_transition_and_end_in_every_way(monkeypatch):
    taken, move = set(), InFlight.move
    monkeypatch.setattr(
        InFlight, "move", lambda self, phase: taken.add((self.phase, phase)) or move(self, phase)
    )
    records = [record for seed in range(250) for record in play_seed(seed).journal]
    for seed in range(60):
        play_seed(seed, draw_with_jobs)
    assert taken == {(one, other) for one, others in phases.TRANSITIONS.items() for other in others}
    endings = Counter(
        record.reason or record.state for record in records if isinstance(record, r.Ended)
    )
    reasons = {"walltime", "signal", "preempted", "cancelled", "user", "skipped"}
    assert set(endings) == {"complete", "errored", "crashed", *reasons}


def test_a_transition_that_is_not_in_the_table_is_refused():
    with pytest.raises(InvalidState, match="from WAITING to HELD"):
        InFlight(3).move(Phase.HELD)


def hold_nothing(patch):
    patch(attribution, "HOLD_S", 0.0)


def trust_half_a_second_in_a_job(patch):
    for suspect in (attribution.Suspect.RESULT, attribution.Suspect.ERROR):
        hasty = attribution.RULES[suspect] | {attribution.Finding.HOLD_OVER: attribution.Cause.OWN}
        patch(attribution, "RULES", attribution.RULES | {suspect: hasty})


def count_a_stall_against_the_timeout(patch):
    patch(Dispatcher, "credit_stall", lambda self, seconds, now: None)


def take_a_batch_back_without_reading(patch):
    check_clocks = Dispatcher.check_clocks

    def hastily(self, now):
        for number in self.slots.taken:
            self.on_read_all(number, now + 0.02)
        check_clocks(self, now)

    patch(Dispatcher, "check_clocks", hastily)


def take_a_declined_one_for_cut(patch):
    patch(evaluations.Evaluations, "unstart", evaluations.Evaluations.interrupt)


def start_work_in_a_drain(patch):
    def regardless(self, now):
        closed, self.planner.closed = self.planner.closed, False
        self.dispatcher.start_work(now, 0.0)
        self.planner.closed = closed

    patch(Attempt, "_start_work", regardless)


def cut_nothing_at_the_deadline(patch):
    patch(Dispatcher, "cut_all", lambda self, now, let_programs_save=False, of_job=None: None)
    patch(Attempt, "_kill_script", lambda self: None)


def interrupt_a_held_one_after_its_cancel(patch):
    cancel = Attempt._cancel

    def in_the_wrong_order(self, id, even_if_started, now):
        if even_if_started and id in [held.id for held in self.evaluations.held]:
            self.recorder.record(r.Cancelled(id, now))
        return cancel(self, id, even_if_started, now)

    patch(Attempt, "_cancel", in_the_wrong_order)


def count_the_grace_from_when_a_signal_is_read(patch):
    on_signal = Attempt._on_signal
    patch(
        Attempt,
        "_on_signal",
        lambda self, number, arrived_at, now: on_signal(self, number, now, now),
    )


def wait_out_a_hang(patch):
    patch(stop_state, "plan_for_hang", lambda stop, untold: stop_state.HangPlan(math.inf, math.inf))


def let_a_recorded_call_start_in_a_drain(patch):
    patch(Planner, "should_start", lambda self, evaluation, now: True)
    start_work = Attempt._start_work

    def also_in_a_drain(self, now):
        start_work(self, now)
        if self.phase is phases.AttemptPhase.DRAINING:
            self.dispatcher.start_work(now, 0.0)

    patch(Attempt, "_start_work", also_in_a_drain)


def start_again_what_has_paused(patch):
    patch(
        Planner,
        "_backlog_key",
        lambda self, evaluation: (evaluation.pool, evaluation.kind, evaluation.need),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "symptom"),
    [
        (hold_nothing, "a wrong result|an interruption is an error"),
        (trust_half_a_second_in_a_job, "a wrong result|an interruption is an error"),
        (count_a_stall_against_the_timeout, "an interruption is an error"),
        (take_a_batch_back_without_reading, "two workers at once|does not end"),
        (take_a_declined_one_for_cut, "a try that never began"),
        (start_work_in_a_drain, "work starts after a stop"),
        (let_a_recorded_call_start_in_a_drain, "work starts after a stop: ToScript"),
        (cut_nothing_at_the_deadline, "after its kill"),
        (count_the_grace_from_when_a_signal_is_read, "after its kill"),
        (wait_out_a_hang, "after its kill"),
        (interrupt_a_held_one_after_its_cancel, "comes after the outcome Cancelled"),
        (start_again_what_has_paused, "paused a second time"),
    ],
)
def test_a_planted_fault_is_found_and_its_seed_printed(monkeypatch, plant, symptom):
    plant(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=rf"Seed \d+: .*({symptom})"):
        for seed in range(SEEDS):
            play_seed(seed)


def test_a_program_that_a_signal_ends_while_the_supervisor_is_stalled_runs_again(monkeypatch):
    play_seed(rare := 12974)
    monkeypatch.setattr(attribution.SignalAttribution, "on_stall", lambda self, since, now: None)
    with pytest.raises(AssertionError, match="a wrong result"):
        play_seed(rare)


def test_the_scripts_slot_is_counted_once_when_it_is_taken_again_after_a_cut_call():
    run = play_seed(72643)  # The simulator checks each place's count of slots as it plays.
    assert run.journal[-1].state == "complete"
