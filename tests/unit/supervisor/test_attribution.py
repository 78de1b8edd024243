"""Whether a stop signal caused an outcome, with no process and no clock."""

import pytest
from hpcrun.ipc.messages import Evidence, Paused, Raised, Returned
from hpcrun.supervisor.core.attribution import Case, Cause, SignalAttribution, Suspect, suspect_in
from hpcrun.supervisor.core.phases import InFlight

STARTED_AT = 5.0
ENDED_AT = 10.0
DURING_THE_HOLD = 10.4
AFTER_THE_HOLD = 10.6


def case_of(suspect):
    return Case(suspect, STARTED_AT, ENDED_AT)


@pytest.mark.parametrize(
    ("outcome", "suspect"),
    [
        (Returned("", None, None), None),
        (Returned("", None, None, Evidence.HAD_CHILDREN), Suspect.RESULT),
        (Returned("", None, None, Evidence.HAD_CHILDREN, stopped="met loss>1"), None),
        (Raised("", "", None), None),
        (Raised("", "", None, Evidence.ABRUPT_ERROR), Suspect.ERROR),
        (Raised("", "", None, Evidence.WORKER_DIED), Suspect.ERROR),
        (Paused(False, None), None),
        (Paused(False, None, Evidence.SIGNALLED), Suspect.SIGNALLED_TRY),
    ],
)
def test_only_an_outcome_with_evidence_is_suspect(outcome, suspect):
    assert suspect_in(outcome) is suspect


@pytest.mark.parametrize(
    ("suspect", "during_the_hold", "after_it"),
    [
        (Suspect.RESULT, None, Cause.OWN),
        (Suspect.ERROR, None, Cause.OWN),
        (Suspect.SIGNALLED_TRY, None, Cause.STRAY_SIGNAL),
        (Suspect.SUDDEN_SCRIPT_EXIT, None, Cause.OWN),
        (Suspect.ORDINARY_SCRIPT_EXIT, Cause.OWN, Cause.OWN),
    ],
)
def test_the_cause_when_no_signal_comes(suspect, during_the_hold, after_it):
    attribution = SignalAttribution(scheduler_explains_signals=False)
    assert attribution.cause(case_of(suspect), DURING_THE_HOLD) is during_the_hold
    assert attribution.cause(case_of(suspect), AFTER_THE_HOLD) is after_it


@pytest.mark.parametrize("suspect", Suspect)
@pytest.mark.parametrize("signalled_at", [9.6, DURING_THE_HOLD])
def test_a_signal_near_the_end_explains_it(suspect, signalled_at):
    attribution = SignalAttribution(scheduler_explains_signals=False)
    attribution.on_signal(signalled_at)
    assert attribution.cause(case_of(suspect), DURING_THE_HOLD) is Cause.STOP_SIGNAL


def test_a_signal_long_before_explains_an_error_but_not_a_result():
    attribution = SignalAttribution(scheduler_explains_signals=False)
    attribution.on_signal(7.0)
    assert attribution.cause(case_of(Suspect.ERROR), AFTER_THE_HOLD) is Cause.STOP_SIGNAL
    assert attribution.cause(case_of(Suspect.RESULT), AFTER_THE_HOLD) is Cause.OWN


@pytest.mark.parametrize(("stalled_since", "cause"), [(7.1, Cause.STOP_SIGNAL), (7.6, Cause.OWN)])
def test_a_stall_just_after_a_signal_extends_its_reach(stalled_since, cause):
    attribution = SignalAttribution(scheduler_explains_signals=False)
    attribution.on_signal(7.0)
    attribution.on_stall(stalled_since, 10.2)
    assert attribution.cause(case_of(Suspect.RESULT), AFTER_THE_HOLD) is cause


@pytest.mark.parametrize("suspect", [Suspect.RESULT, Suspect.ERROR])
def test_in_a_job_an_outcome_waits_for_a_question_asked_after_it(suspect):
    attribution = SignalAttribution(scheduler_explains_signals=True)
    attribution.on_job_answer(asked_at=9.9, job_is_stopping=False, now=11.0)
    assert attribution.cause(case_of(suspect), 60.0) is None
    attribution.on_job_answer(asked_at=10.1, job_is_stopping=False, now=61.0)
    assert attribution.cause(case_of(suspect), 61.0) is Cause.OWN


def test_a_preemption_explains_only_the_tries_that_began_before_it():
    attribution = SignalAttribution(scheduler_explains_signals=True)
    attribution.on_job_answer(asked_at=6.0, job_is_stopping=True, now=6.1)
    attribution.on_job_answer(asked_at=11.0, job_is_stopping=True, now=11.1)
    assert attribution.cause(case_of(Suspect.RESULT), 11.1) is Cause.STOP_SIGNAL
    assert attribution.cause(Case(Suspect.RESULT, 7.0, ENDED_AT), 11.1) is Cause.OWN


def test_the_scheduler_is_asked_for_a_held_outcome_at_most_every_two_seconds():
    attribution = SignalAttribution(scheduler_explains_signals=True)
    attribution.on_job_answer(asked_at=9.0, job_is_stopping=False, now=9.1)
    assert not attribution.wants_job_answer(20.0)
    attribution.hold(InFlight(0, ended_at=ENDED_AT), case_of(Suspect.RESULT))
    assert not attribution.wants_job_answer(10.9)
    assert attribution.wants_job_answer(11.0)


def test_outcomes_are_decided_in_the_order_that_they_ended():
    attribution = SignalAttribution(scheduler_explains_signals=True)
    result = InFlight(0)
    signalled = InFlight(1)
    attribution.hold(result, case_of(Suspect.RESULT))
    attribution.hold(signalled, case_of(Suspect.SIGNALLED_TRY))
    assert attribution.first_decided(AFTER_THE_HOLD) is None
    attribution.release(result)
    assert attribution.first_decided(AFTER_THE_HOLD) == (signalled, Cause.STRAY_SIGNAL)
