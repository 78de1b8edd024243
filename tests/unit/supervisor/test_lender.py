"""What a job that lends its workers makes of its scheduler's answers."""

import pytest
from hpcrun.model.endings import Reason
from hpcrun.model.settings import Options
from hpcrun.supervisor.core.lender import TIME_TO_TELL_LEADER_S, Lender
from hpcrun.supervisor.core.stop_state import JobStatus


def lender_told(stop_reason, limit, now):
    lender = Lender("job 1", Options(), JobStatus(sets_limit=True), True, planned_limit=1000.0)
    assert lender.should_ask_scheduler(now)
    lender.on_job_answer(stop_reason, limit, now)
    return lender


@pytest.mark.parametrize("found_at", [49.5, 50.0, 58.0])
def test_a_preemption_that_is_found_at_its_end_is_told_to_the_leader(found_at):
    lender = lender_told(Reason.PREEMPTED, 50.0, found_at)
    assert lender.is_ending(found_at)
    assert not lender.is_overdue(found_at + TIME_TO_TELL_LEADER_S / 2)
    assert lender.report(found_at).stop_reason is lender.reason is Reason.PREEMPTED
    assert lender.is_overdue(found_at + TIME_TO_TELL_LEADER_S + 0.1)


def test_a_job_does_not_stay_past_a_lowered_limit():
    lender = lender_told(None, 50.0, now=49.0)
    assert lender.is_overdue(49.0)
    assert lender.reason is Reason.WALLTIME
