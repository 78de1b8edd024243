"""What the core spends on each evaluation, for any number of workers."""

import random
import time
from unittest import mock

from hpcrun.model.settings import Options, Settings
from hpcrun.supervisor.core.attempt import Attempt

from simulator.run import Run
from simulator.scenario import Call, Conditions, Scenario, Work


def supervisors_microseconds(workers, seconds, evaluations=30_000):
    """In an attempt with a time limit, so that the planner keeps its estimates."""
    rng, spent, handle = random.Random(1), [0.0], Attempt.handle

    def timed(core, event, now):
        began = time.thread_time()
        instructions = handle(core, event, now)
        spent[0] += time.thread_time() - began
        return instructions

    work = [Work(seconds * rng.uniform(0.5, 1.5)) for _ in range(min(evaluations, 20 * workers))]
    conditions = Conditions(workers, options=Options(walltime_s=86400))
    with mock.patch.object(Attempt, "handle", timed):
        Run(Scenario([Call(work)], Settings(), [conditions]), watched=False).play()
    return 1e6 * spent[0] / len(work)
