"""The phases of an attempt and of an evaluation in it, and the only ways from one to another."""

import math
from dataclasses import dataclass
from enum import IntEnum, auto

from hpcrun.ipc.messages import Paused, Raised, Returned
from hpcrun.model.records import Stored
from hpcrun.model.resources import Grant
from hpcrun.planning.sizes import Evaluation


class AttemptPhase(IntEnum):
    STARTING = auto()  # there are no workers yet, or the scheduler is being asked for the job's end
    RUNNING = auto()
    DRAINING = auto()  # nothing new starts
    STOPPING = auto()  # nothing runs, and the script has been told so
    ENDING = auto()  # the script is gone, and a late signal or the scheduler's answer may still change the verdict
    ENDED = auto()


class Phase(IntEnum):
    WAITING = auto()  # in the planner's backlog
    SKIPPED = auto()  # left for a later attempt by the resume policy
    BATCHED = auto()  # sent to a worker, behind another
    RUNNING = auto()
    HELD = auto()  # it has ended in a way that a stop signal could explain, so its outcome waits for one
    DONE = auto()  # as far as this attempt goes: it has an outcome, or the script no longer wants one


ATTEMPT_TRANSITIONS = {
    AttemptPhase.STARTING: {AttemptPhase.RUNNING, AttemptPhase.DRAINING, AttemptPhase.ENDED},
    AttemptPhase.RUNNING: {AttemptPhase.DRAINING, AttemptPhase.ENDED},
    AttemptPhase.DRAINING: {AttemptPhase.STOPPING, AttemptPhase.ENDING, AttemptPhase.ENDED},
    AttemptPhase.STOPPING: {AttemptPhase.ENDING, AttemptPhase.ENDED},
    AttemptPhase.ENDING: {AttemptPhase.ENDED},
    AttemptPhase.ENDED: set(),
}
TRANSITIONS = {
    Phase.WAITING: {Phase.SKIPPED, Phase.BATCHED, Phase.RUNNING, Phase.DONE},
    Phase.SKIPPED: {Phase.DONE},
    Phase.BATCHED: {Phase.RUNNING, Phase.WAITING},  # its turn has come, or its batch was taken back
    Phase.RUNNING: {Phase.DONE, Phase.HELD, Phase.WAITING},  # it waits again after an interruption, or for a retry
    Phase.HELD: {Phase.DONE, Phase.WAITING},
    Phase.DONE: set(),
}


class InvalidState(AssertionError):
    """The core has broken one of its own rules."""


@dataclass(slots=True)
class Program:
    """What a try runs, if that is a program."""

    has_folder: bool  # to save in
    kill_at: float = math.inf  # set once it has been told to save and exit


@dataclass(slots=True, eq=False)
class InFlight(Evaluation):
    """An evaluation that the script has submitted in this attempt, and that has no outcome yet."""

    phase: Phase = Phase.WAITING
    # What a worker is told; see `messages.Evaluate`.
    function: Stored | None = None
    spread: str = ""
    holds_copy: bool = False
    candidate: Stored = ""
    losses: int = 0  # of workers under it, in this attempt
    lost_at: float = -math.inf
    had_stray_signal: bool = False  # one that reached its worker while nothing was stopping
    # About its latest try.
    excused_s: float = 0.0  # for which the job was suspended or we were stalled; `--timeout` leaves it out
    cpu_s: float = 0.0
    peak_bytes: int | None = None
    reports_before: int | None = None  # those of earlier tries that still count; known from its first report on
    grant: Grant | None = None
    program: Program | None = None
    outcome: Returned | Raised | Paused | None = None
    ended_at: float = 0.0

    def move(self, phase: Phase) -> None:
        if phase not in TRANSITIONS[self.phase]:
            raise InvalidState(f"Evaluation {self.id} cannot go from {self.phase.name} to {phase.name}")
        self.phase = phase
