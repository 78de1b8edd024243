"""Before 23.02 Slurm does not give a job its end, so a warning can come before that is known."""

from signal import SIGTERM, SIGUSR1

import pytest
from hpcrun.ipc.messages import AttemptConfig
from hpcrun.model.endings import Reason
from hpcrun.model.settings import Options, Settings
from hpcrun.model.state import RunState
from hpcrun.planning.planner import Planner
from hpcrun.supervisor.core import events
from hpcrun.supervisor.core.attempt import Attempt
from hpcrun.supervisor.core.terms import AttemptTerms


class Recorder:
    def __init__(self):
        self.state = RunState()
        self.listeners = []

    def record(self, record):
        pass


@pytest.mark.parametrize(
    ("number", "limit", "reason"),
    [
        (SIGUSR1, 60.0, Reason.WALLTIME),
        (SIGUSR1, None, Reason.SIGNAL),
        (SIGTERM, 60.0, Reason.SIGNAL),
    ],
)
def test_the_schedulers_answer_settles_what_the_signal_meant(number, limit, reason):
    config = AttemptConfig("", 1, "", Settings(), "", 1, False, False, None)
    terms = AttemptTerms(config, Settings(), Options(), in_job=True)
    attempt = Attempt(terms, Recorder(), Planner("auto", 1))
    attempt.handle(events.SignalArrived(number, 0.5), 0.5)
    attempt.handle(events.JobAnswered(None, limit), 1.0)
    assert attempt.stop.reason is reason
