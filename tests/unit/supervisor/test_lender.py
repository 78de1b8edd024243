"""What a job that lends its workers makes of its scheduler's answers."""

import pytest
from hpcrun.model.endings import Reason
from hpcrun.model.settings import Options
from hpcrun.supervisor.core.lender import TELLING_S, Lender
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
    assert not lender.is_overdue(found_at + TELLING_S / 2)
    assert lender.report(found_at).stop_reason is lender.reason is Reason.PREEMPTED
    assert lender.is_overdue(found_at + TELLING_S + 0.1)


def test_an_answer_with_no_news_does_not_keep_a_job_past_its_time():
    lender = lender_told(None, 999.9, now=999.0)
    assert lender.is_overdue(999.0)
    assert lender.reason is Reason.WALLTIME
