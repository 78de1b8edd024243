"""When a leader with --max-jobs wants another job."""

import pytest
from hpcrun.planning.growth import Demand, wants_another_job


def demand(waiting=100, work_s=1e6, capacity=8):
    return Demand(waiting, work_s, capacity, 8, frozenset(), frozenset())


@pytest.mark.parametrize(
    ("given", "active", "coming", "wanted"),
    [
        (demand(), 1, 0, True),
        (demand(), 2, 1, True),
        (demand(), 3, 2, False),  # enough are in the queue
        (demand(), 5, 0, False),  # --max-jobs
        (demand(waiting=3), 1, 0, False),  # most of its workers would be idle
        (demand(waiting=4), 1, 0, True),
        (demand(waiting=8), 2, 1, False),  # the one that is coming takes those
        (demand(work_s=100), 1, 0, False),  # the work will be done before it has started
        (demand(waiting=1, work_s=0, capacity=0), 0, 0, True),  # nothing else would do the work
        (demand(waiting=1, work_s=0, capacity=0), 1, 1, False),
        (demand(waiting=0, capacity=0), 0, 0, False),
    ],
)
def test_a_job_is_wanted_while_it_would_be_busy(given, active, coming, wanted):
    assert wants_another_job(given, active, coming, most=5) == wanted
