"""A simulated run: attempt after attempt, on one journal in memory."""

import itertools
import random
from collections import Counter

from hpcrun.model import records as r
from hpcrun.model.endings import State
from hpcrun.model.state import RunState, Status
from hpcrun.planning.evaluation import Evaluation
from hpcrun.planning.planner import Planner

from simulator import scenario as scenarios
from simulator.attempt import SimulatedAttempt
from simulator.invariants import Invariants, Unwatched
from simulator.jobs import SimulatedLeader

_MOST_ATTEMPTS = 100


class Run:
    """Also the core's `Recorder`. A kill loses no record, since the driver writes them before anyone hears of them."""

    def __init__(self, scenario, watched=True, make_planner=Planner, leader=SimulatedLeader):
        self.scenario = scenario
        self.rng = random.Random(scenario.seed)
        self.state = RunState()
        self.listeners = []
        self.journal = [None]  # position 0 stands for no record
        self.folders = (
            Counter()
        )  # the seconds of work that each evaluation has saved by its own means
        self.faults_had = Counter()
        self.charged_s = 0.0  # core-seconds
        self.invariants = Invariants(self) if watched else Unwatched()
        self._make_planner = make_planner
        self._leader = leader

    def record(self, record):
        self.invariants.on_record(record)
        self.state.apply(record, len(self.journal))
        self.journal.append(record)
        for listener in self.listeners:
            listener(record)

    def replayed(self, fold):
        for record in self.journal[1:]:
            fold.apply(record)
        return fold

    def play(self):
        planned = self.scenario.attempts
        for number, conditions in enumerate(
            itertools.chain(planned, itertools.repeat(planned[-1])), 1
        ):
            assert number <= _MOST_ATTEMPTS, "the run does not end"
            self.play_attempt(number, conditions)
            if self.state.attempts[-1].state is State.COMPLETE:
                break
        self.invariants.on_run_ended()
        return self

    def play_attempt(self, number, conditions):
        self.listeners = []
        self.invariants.on_attempt()
        self.record(r.Segment(number, "", number - 1, 0))
        self.record(
            r.Began(number, 0.0, "", conditions.workers, None, self.scenario.settings._asdict())
        )
        joins = self.invariants.is_joined = conditions.options.join
        planner = self._make_planner(
            self.scenario.settings.drain, 0 if joins else conditions.workers
        )
        for submission, seconds in self.state.timings:
            known = self.journal[submission]
            planner.durations[known.function].add(
                Evaluation(known.id, known.function, known.cost, known.preview), seconds
            )
        unfinished = (
            self.state.having(Status.PENDING, Status.PAUSED) if conditions.skips_unfinished else ()
        )
        kind = self._leader if joins else SimulatedAttempt
        attempt = kind(self, conditions, planner, frozenset(unfinished))
        attempt.play()
        self.charged_s += conditions.workers * attempt.clock.now
        self.invariants.on_attempt_ended(attempt)
        return attempt


def play_seed(seed, draw=scenarios.draw):
    try:
        return Run(draw(seed)).play()
    except Exception as error:
        which = "supervisor" if draw is scenarios.draw else "jobs"
        raise AssertionError(
            f"Seed {seed}: {error}\nSee its journal with: make simulate ARGS='{which} --seed {seed}'"
        ) from error
