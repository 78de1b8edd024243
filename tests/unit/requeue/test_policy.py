"""When a run is submitted again, and when it is given up."""

import pytest
from hpcrun.model.state import AttemptSummary
from hpcrun.requeue.policy import AttemptCounts, Fate, Limits, count_attempts, decide
from hpcrun.requeue.tickets import Ticket


@pytest.mark.parametrize(
    ("state", "reason", "fate", "plain", "with_errored", "forced"),
    [
        ("suspended", "walltime", Fate.ENDED, True, True, True),
        ("crashed", None, Fate.ENDED, True, True, True),
        ("errored", None, Fate.ENDED, False, True, True),
        *(
            (state, None, Fate.ENDED, False, False, True)
            for state in ("complete", "failed", "diverged")
        ),
        *(
            ("suspended", reason, Fate.ENDED, False, False, True)
            for reason in ("user", "cancelled", "skipped")
        ),
        *(("crashed", None, fate, False, False, True) for fate in (Fate.CANCELLED, Fate.VANISHED)),
        *(
            ("crashed", None, fate, False, False, False)
            for fate in (Fate.ACTIVE, Fate.SUBMITTING, Fate.UNKNOWN)
        ),
        ("running", None, Fate.ENDED, False, False, False),
    ],
)
def test_decisions(state, reason, fate, plain, with_errored, forced):
    flags = [(False, False), (True, False), (False, True)]
    decisions = [
        decide(state, reason, fate, AttemptCounts(1, 1), Limits(3, 9), *each) for each in flags
    ]
    assert [decision.action == "submit" for decision in decisions] == [plain, with_errored, forced]


def test_tries_count_from_the_last_person_and_stalls_from_the_last_progress():
    attempts = [
        AttemptSummary(1),
        AttemptSummary(2),
        AttemptSummary(3, ticket=1, automatic=True, progressed=True),
    ]
    tickets = [
        Ticket(1, "", 0, 2),
        Ticket(2, "", 0, 3),
        Ticket(3, "", 0, 3, undelivered=True),
        Ticket(4, "", 0, 3),
    ]
    assert count_attempts(attempts, tickets) == AttemptCounts(total=4, stalled=2)
    assert count_attempts(
        attempts, [*tickets, Ticket(5, "", 0, 3, by_person=True)]
    ) == AttemptCounts(1, 1)
    assert (
        decide("crashed", None, Fate.ENDED, AttemptCounts(9, 0), Limits(3, 9), False, False).action
        == "give up"
    )
