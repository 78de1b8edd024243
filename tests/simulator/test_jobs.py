"""Simulated runs in which jobs come and go."""

import math
from signal import SIGUSR1

import pytest
from hpcrun.model import records as r
from hpcrun.model.resources import Need
from hpcrun.model.settings import Options, Settings
from hpcrun.supervisor.core import attribution, leader
from hpcrun.supervisor.core.phases import InFlight

from simulator.run import Run, play_seed
from simulator.scenario import Call, Conditions, JobPlan, JobSignal, Scenario, Work, draw_with_jobs

SEEDS, PART = 1000, 125


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(PART, SEEDS, PART))]
)
def test_the_invariants_hold(first):
    for seed in range(first, first + PART):
        play_seed(seed, draw_with_jobs)


def play(work, jobs, workers=0, idle_s=5.0, **options):
    conditions = Conditions(workers, Options(workers, join=True, **options), jobs=jobs)
    run = Run(Scenario([Call(work)], Settings(), [conditions], idle_s=idle_s))
    run.play_attempt(1, conditions)
    return run


def records(run, kind, **fields):
    found = [record for record in run.journal if isinstance(record, kind)]
    return [one for one in found if all(getattr(one, name) == fields[name] for name in fields)]


def test_only_what_fits_starts_in_a_job_and_it_leaves_before_its_end():
    run = play([Work(10.0) for _ in range(20)], [JobPlan(2), JobPlan(2, ends_at=37.0)])
    assert not records(run, r.Interrupted)
    (left,) = records(run, r.Left)
    assert left.reason == "walltime" and left.time == pytest.approx(30, abs=1)
    short = run.state.attempts[0].jobs[left.job]
    assert short.finished == 6 and short.useful_s / short.charged_s(math.inf) > 0.97


def test_an_evaluation_pauses_in_a_signalled_job_and_goes_on_in_another():
    signalled = JobPlan(1, signal=JobSignal(4.5, SIGUSR1))
    run = play([Work(10.0, "checkpoints", 1.0)], [signalled, JobPlan(1, starts_at=6.0)])
    assert [start.job for start in records(run, r.Started)] == [1, 2]
    assert [one.paused for one in records(run, r.Interrupted)] == [True]
    assert records(run, r.Finished)[0].time == pytest.approx(11, abs=0.3)


def test_jobs_with_nothing_to_do_leave_while_a_straggler_runs():
    run = play([Work(60.0), *(Work(1.0) for _ in range(5))], [JobPlan(1), JobPlan(2), JobPlan(2)])
    assert [(one.reason, one.time < 10) for one in records(run, r.Left)] == [("idle", True)] * 2


def test_a_leader_with_no_workers_weighs_the_scripts_own_calls_near_its_limit():
    conditions = Conditions(0, Options(0, walltime_s=9.0, join=True))
    calls = [Call([Work(1.0 + number % 3) for number in range(9)], is_recorded=True)]
    run = Run(Scenario(calls, Settings(), [conditions]))
    run.play_attempt(1, conditions)
    (attempt,) = run.state.attempts
    assert attempt.finished and not attempt.cut and attempt.reason == "walltime"


def test_an_evaluation_runs_in_the_job_that_holds_it():
    work = [Work(1.0, need=Need(cpus)) for cpus in (1, 5, 1)]
    run = play(work, [JobPlan(5, starts_at=3.0)], workers=1)
    assert records(run, r.Started, id=1)[0].job == 1 and len(records(run, r.Finished)) == 3


def test_a_need_that_no_job_holds_is_named_and_the_leader_does_not_sit_it_out():
    run = play([Work(1.0, need=Need(9))], [], workers=1)
    assert run.state.warnings == [
        "An evaluation needs 9 CPUs, which none of the run's jobs has held."
    ]
    assert run.state.attempts[0].seconds < 6


@pytest.mark.parametrize(
    ("work", "cause"), [(Work(100.0), "too little time"), (Work(1.0, need=Need(9)), "needs 9 CPUs")]
)
def test_a_leader_that_lasts_ends_when_job_after_job_is_of_no_use(work, cause):
    jobs = [JobPlan(1, 20.0 * number, 20.0 * number + 15 - number / 2) for number in range(9)]
    run = play([work], jobs)
    assert [one.reason for one in records(run, r.Left)][-3:] == ["unfit"] * 3
    assert len(records(run, r.Left)) <= 4 and cause in run.state.warnings[0]
    assert run.state.attempts[0].reason == "walltime"


def test_a_leader_dismisses_the_jobs_that_would_take_over_only_to_leave():
    jobs = [JobPlan(2, ends_at=38.0), JobPlan(2, ends_at=100.0)]
    run = play([Work(10.0) for _ in range(50)], jobs, workers=2, idle_s=60, walltime_s=37.0)
    reasons = {job.name: job.reason for job in run.state.attempts[0].jobs.values()}
    assert reasons == {"the leader": None, "job 0": "walltime", "job 1": None}


def test_a_job_with_time_left_stays_to_the_end_of_the_run():
    run = play([Work(1.0), Work(0.1)], [JobPlan(1, ends_at=3600.0)], workers=1)
    assert run.state.attempts[0].state == "complete" and not records(run, r.Left)


@pytest.mark.parametrize(("spread", "is_costly"), [(0.0, False), (4.0, True)])
def test_a_change_of_leader_that_costs_much_is_pointed_out(spread, is_costly):
    jobs = [JobPlan(4, starts_at=spread * number) for number in range(1, 4)]
    run = play([Work(20.0) for _ in range(90)], jobs, workers=1, idle_s=60, walltime_s=45.0)
    assert any("--join --workers 0" in text for text in run.state.warnings) == is_costly


def trust_a_job_that_is_gone(patch):
    def gone(self):
        self.no_job_signal_before = math.inf

    patch(attribution.SignalAttribution, "on_job_gone", gone)


def trust_a_jobs_word_before_its_signal_can_have_come(patch):
    patch(leader, "HOLD_S", -3.0)


def start_again_before_the_worker_is_gone(patch):
    patch(InFlight, "awaits_workers_end", property(lambda self: False, lambda self, value: None))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "symptom"),
    [
        (trust_a_job_that_is_gone, "a wrong result|an interruption is an error|on record|running"),
        (trust_a_jobs_word_before_its_signal_can_have_come, "a wrong result|is an error"),
        (start_again_before_the_worker_is_gone, "two workers write"),
    ],
)
def test_a_planted_fault_is_found(monkeypatch, plant, symptom):
    plant(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=rf"Seed \d+: .*({symptom})"):
        for seed in range(SEEDS):
            play_seed(seed, draw_with_jobs)
