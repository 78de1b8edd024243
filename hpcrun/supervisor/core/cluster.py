"""The jobs that work for an attempt, and their slots. Without `--join` there is only its own."""

import math
from dataclasses import dataclass, field

from hpcrun.model.resources import Need
from hpcrun.planning.allocator import Allocator
from hpcrun.planning.planner import Planner
from hpcrun.supervisor.core.attribution import SignalAttribution
from hpcrun.supervisor.core.stop_state import StopState


@dataclass(slots=True, eq=False)
class WorkingJob:
    """A job as its tries see it: when they must end, and what a signal may have done to them.

    Tries also end with the attempt, so the earlier of the two ends counts.
    """

    number: int  # in the attempt's records; the attempt's own job has 0
    planner: Planner
    attribution: SignalAttribution
    attempts_stop: StopState
    places: list["Place"] = field(default_factory=list)
    has_stopped_a_program: bool = False  # if so, its end is too near to start anything
    worked_at: float = 0.0  # when it was last seen to run a try
    # A lender's own cut, margin and signal. They keep their defaults in the attempt's own job.
    jobs_cut_at: float = math.inf
    jobs_margin_s: float = 0.0
    is_signalled: bool = False

    @property
    def ends_with_attempt(self) -> bool:
        return self.attempts_stop.deadline.cut_at <= self.jobs_cut_at

    @property
    def cut_at(self) -> float:
        return min(self.jobs_cut_at, self.attempts_stop.deadline.cut_at)

    @property
    def margin_s(self) -> float:
        deadline = self.attempts_stop.deadline
        return deadline.margin_s if self.ends_with_attempt else self.jobs_margin_s

    @property
    def pause_at_once(self) -> bool:
        return self.is_signalled or self.attempts_stop.pause_at_once


@dataclass(slots=True, eq=False)
class Place:
    """Slots of one job that share an allocator. Where jobs join, each node of a job is a place."""

    job: WorkingJob
    allocator: Allocator
    numbers: list[int] = field(default_factory=list)  # its slots, taken or free
    taken: int = 0


class Cluster:
    """The jobs and places that there are now, each list in the order in which work is offered."""

    def __init__(self, own: WorkingJob, takes_jobs: bool) -> None:
        self.own = own
        self.takes_jobs = takes_jobs
        self.jobs = [own]
        # This place has all the slots, except with `--join`. Then only the script's recorded calls
        # run there.
        self.home = Place(own, own.planner.allocator)
        self.places = [self.home]

    def sort(self) -> None:
        """Offer work first to the jobs that last longest, so that the others become idle."""
        self.jobs.sort(key=lambda job: (-job.jobs_cut_at, job.number))
        self.places = [place for job in self.jobs for place in job.places]

    def fits(self, need: Need) -> bool:
        return any(place.allocator.fits(need) for place in self.places)
