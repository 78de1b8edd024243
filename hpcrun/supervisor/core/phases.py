"""The phases of an attempt and of an evaluation in it, and the only ways from one to another."""

import math
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import TYPE_CHECKING

from hpcrun.ipc.messages import Paused, Raised, Returned
from hpcrun.model.records import Stored
from hpcrun.model.resources import Grant
from hpcrun.planning.evaluation import Evaluation

if TYPE_CHECKING:
    from hpcrun.supervisor.core.cluster import Place


class AttemptPhase(IntEnum):
    STARTING = auto()  # there are no workers yet, or the scheduler is being asked for the job's end
    RUNNING = auto()
    DRAINING = auto()  # nothing new starts
    STOPPING = auto()  # nothing runs, and the script has been told so
    ENDING = auto()  # the script is gone; a late signal or the scheduler may still explain why
    ENDED = auto()


class Phase(IntEnum):
    WAITING = auto()  # in the planner's backlog
    SKIPPED = auto()  # left for a later attempt by the resume policy
    DELAYED = auto()  # until `--retry-wait` has passed, or its last worker is gone
    BATCHED = auto()  # sent to a worker, behind another
    RUNNING = auto()
    HELD = auto()  # a stop signal could explain how it has ended, so its outcome waits
    DONE = auto()  # for this attempt: it has an outcome, or the script no longer wants one


ATTEMPT_TRANSITIONS = {
    AttemptPhase.STARTING: {AttemptPhase.RUNNING, AttemptPhase.DRAINING, AttemptPhase.ENDED},
    AttemptPhase.RUNNING: {AttemptPhase.DRAINING, AttemptPhase.ENDED},
    AttemptPhase.DRAINING: {AttemptPhase.STOPPING, AttemptPhase.ENDING, AttemptPhase.ENDED},
    AttemptPhase.STOPPING: {AttemptPhase.ENDING, AttemptPhase.ENDED},
    AttemptPhase.ENDING: {AttemptPhase.ENDED},
    AttemptPhase.ENDED: set(),
}
TRANSITIONS = {
    Phase.WAITING: {Phase.SKIPPED, Phase.DELAYED, Phase.BATCHED, Phase.RUNNING, Phase.DONE},
    Phase.DELAYED: {Phase.WAITING, Phase.DONE},
    Phase.SKIPPED: {Phase.DONE},
    Phase.BATCHED: {Phase.RUNNING, Phase.WAITING},  # its turn has come, or its batch was taken back
    # It waits again after an interruption, or for a retry.
    Phase.RUNNING: {Phase.DONE, Phase.HELD, Phase.WAITING, Phase.DELAYED},
    Phase.HELD: {Phase.DONE, Phase.WAITING, Phase.DELAYED},
    Phase.DONE: set(),
}


class InvalidState(AssertionError):
    """The core has broken one of its own rules."""


@dataclass(slots=True)
class Program:
    """What a try runs, if that is a program."""

    has_folder: bool  # the program has a folder to save in
    kill_at: float = math.inf  # set once it has been told to save and exit


@dataclass(slots=True, eq=False)
class InFlight(Evaluation):
    """An evaluation that the script has submitted in this attempt, and that has no outcome."""

    phase: Phase = Phase.WAITING
    # What a worker is told; see `messages.Evaluate`.
    function: Stored | None = None
    spread: str = ""
    repeats_generator: bool = False
    candidate: Stored = ""
    # The job of each worker that was lost under it in this attempt.
    jobs_of_losses: tuple[int, ...] = ()
    lost_at: float = -math.inf
    had_stray_signal: bool = False  # a signal reached its worker while nothing was stopping
    # How many of its tries in this attempt ended with a program that was to run again.
    unfinished_tries: int = 0
    # How many of the latest unfinished tries in a row have made no progress.
    stalled_tries: int = 0
    # A worker that had it was killed, and may still be writing in its folder from another node.
    awaits_workers_end: bool = False
    # About its latest try.
    place: "Place" = None  # type: ignore[assignment]
    host: str | None = None  # known only on Dask or Ray, or for ranks in a job of several nodes
    stalled_s: float = 0.0  # how long the job or the supervisor stood still in its try
    cpu_s: float = 0.0
    peak_bytes: int | None = None
    # What is added to the number of a try's report to give its number in the curve, which is the
    # reports of all the tries. It is known from the try's first report on.
    reports_before: int | None = None
    attached_savers: int = 0  # the groups of attached processes that can pause at a checkpoint
    has_attached_reporter: bool = False  # if so, metrics that its program prints do not count
    reporter: int | None = None  # the group that has reported last; None for its own worker
    last_report: int = 0  # the latest report's number in the curve
    # How many reports of the curve come before those of a group that begins now.
    reports_ended: int = 0
    has_paused_ranks: bool = False  # its attached processes have been told to pause
    grant: Grant | None = None
    program: Program | None = None
    outcome: Returned | Raised | Paused | None = None
    ended_at: float = 0.0

    def move(self, phase: Phase) -> None:
        if phase not in TRANSITIONS[self.phase]:
            raise InvalidState(
                f"Evaluation {self.id} cannot go from {self.phase.name} to {phase.name}"
            )
        self.phase = phase
