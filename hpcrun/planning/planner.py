"""What starts, what pauses, and when to hand the allocation back.

The aim is useful core-time over charged core-time. While the job runs, an idle worker costs as much
as one whose work will be cut, so anything with a chance starts. What pays is to end the job at the
right moment: when no longer wait is expected to raise the share of useful time.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import NamedTuple

from hpcrun.model.resources import Need
from hpcrun.planning.allocator import Allocator
from hpcrun.planning.backlog import WINDOW, Backlog
from hpcrun.planning.durations import Durations
from hpcrun.planning.evaluation import Evaluation
from hpcrun.planning.waiting import Prospect, worth_waiting

_LIKELY = 0.9  # with at least this chance to end in time, an evaluation is expected to finish
_HOPELESS = 0.03  # with no more than this chance, it is not worth starting
# This many tries stand for all, so that a decision costs the same on any number of workers.
_SAMPLED = 32
_SAFETY = 1.2  # the factor by which a checkpoint's interval or save may differ from what was seen
_FRESH = 0.02  # the share of its time for which an allocation counts as just begun
_LATER = -1  # in place of a pool, for the evaluations that must wait for another attempt

_BacklogKey = tuple[int, str, Need | None]  # a pool, a kind and a need


class Pace(NamedTuple):
    """How often a kind of evaluation can pause, and what its save takes."""

    interval_s: float
    save_s: float

    @property
    def reach_s(self) -> float:
        """The time that it needs to get to its next checkpoint, and to save that."""
        return self.interval_s * _SAFETY + self.save_s

    @classmethod
    def after(cls, earlier: "Pace | None", gap_s: float, save_s: float) -> "Pace":
        """The pace after one more checkpoint. A short gap moves the estimate only half way."""
        earlier_s = earlier.interval_s if earlier else 0.0
        return cls(max(gap_s, (gap_s + earlier_s) / 2), save_s)


@dataclass(slots=True)
class Try:
    """One start of an evaluation."""

    evaluation: Evaluation
    started: float
    offered: float  # when it last reached a point at which it could have paused
    pace: Pace | None = None

    def worked_s(self, now: float) -> float:
        """The evaluation's work so far: this try's time, and what earlier tries have saved."""
        return self.evaluation.banked_s + now - self.started


@dataclass
class Workload:
    """The state that all planners of one attempt share. Each of its jobs has one planner."""

    planners: list["Planner"] = field(default_factory=list)  # the attempt's own is the first
    tries: dict[int, Try] = field(default_factory=dict)
    durations: defaultdict[str, Durations] = field(default_factory=lambda: defaultdict(Durations))
    paces: dict[str, Pace] = field(default_factory=dict)
    backlogs: dict[_BacklogKey, Backlog] = field(default_factory=dict)
    told_to_pause: set[int] = field(default_factory=set)


class Planner:
    """Knows what waits and what runs, and decides what starts, pauses and is given up in one job.

    Times count seconds from the start of the attempt.
    """

    def __init__(
        self,
        mode: str,
        workers: int,
        cut_at: float = math.inf,
        workload: Workload | None = None,
        began: float = 0.0,
    ) -> None:
        """A job that joins is given the attempt's `workload`, and the time at which it `began`."""
        self.workload = workload = workload or Workload()
        workload.planners.append(self)
        self.mode = mode  # the value of `--drain`
        self.workers = workers  # once sizes are mixed, this counts cores
        self.allocator = Allocator()
        self.cut_at = cut_at  # when all must have ended; the caller keeps it current
        self.closed = False  # nothing starts any more
        self.tries = workload.tries  # those that run in any job, by id
        self.tries_here: dict[int, Try] = {}  # those that run in this one
        self.durations = workload.durations  # by kind
        self.paces = workload.paces  # by kind, for the kinds that can pause
        self._backlogs = workload.backlogs  # none is empty
        # The ids of the evaluations that were paused for lack of time. They wait for another
        # attempt, since a new try in this one would be paused at once.
        self._told_to_pause = workload.told_to_pause
        self.began = began
        self._busy = 0  # how many of `workers` are in use
        self._starts = 0
        self._useful_s = 0.0  # core-seconds of the tries that finished
        # Core-seconds for which the script had no work to give. They do not count against this
        # allocation, since another would lose them too.
        self._unneeded_s = 0.0
        self._unneeded_workers = workers
        self._unneeded_since = began

    @property
    def _is_attempts_own(self) -> bool:
        return self is self.workload.planners[0]

    @property
    def has_started_any(self) -> bool:
        return self._starts > 0

    @property
    def waiting(self) -> int:
        return sum(map(len, self._backlogs.values()))

    @property
    def waiting_cores(self) -> int:
        return sum(len(backlog) * next(iter(backlog)).cores for backlog in self._backlogs.values())

    @property
    def has_waiting(self) -> bool:
        return bool(self._backlogs)

    def waiting_ids(self) -> set[int]:
        return {evaluation.id for backlog in self._backlogs.values() for evaluation in backlog}

    def add(self, evaluation: Evaluation) -> None:
        key = self._backlog_key(evaluation)
        if key not in self._backlogs:
            self._backlogs[key] = Backlog(self.durations[evaluation.kind].costs)
        self._backlogs[key].add(evaluation)

    def withdraw(self, evaluation: Evaluation) -> bool:
        """Take it out of its backlog. Returns whether it was waiting."""
        key = self._backlog_key(evaluation)
        backlog = self._backlogs.get(key)
        if backlog is None or backlog.remove(evaluation.id) is None:
            return False
        if not backlog:
            del self._backlogs[key]
        return True

    def learn(self, now: float) -> None:
        """Bring the estimates of durations up to date. This is cheap if none is stale."""
        for kind, durations in self.durations.items():
            if durations.is_stale(now):
                self._learn_kind(kind, now)

    def _learn_kind(self, kind: str, now: float) -> None:
        """Update one kind's durations, with its running and interrupted work as lower bounds."""
        backlogs = [backlog for (_, its, _), backlog in self._backlogs.items() if its == kind]
        lower_bounds = []
        for running in self.tries.values():
            if running.evaluation.kind == kind:
                least_s = max(running.worked_s(now), running.evaluation.at_least_s)
                lower_bounds.append((running.evaluation, least_s))
        for backlog in backlogs:
            lower_bounds += [(cut, cut.at_least_s) for cut in backlog.begun.values()]
        durations = self.durations[kind]
        durations.update(now, lower_bounds)
        for backlog in backlogs:
            backlog.resize(durations.costs)

    def choose(
        self, now: float, full_pools: Container[int] = (), allocator: Allocator | None = None
    ) -> Evaluation | None:
        """The evaluation for a free worker, if any should start.

        Where jobs join, each node has an `allocator` of its own.
        """
        best = (allocator or self.allocator).pick(self._offers(now, full_pools))
        return None if best is None or self._is_better_to_end(best, now) else best

    def should_start(self, evaluation: Evaluation, now: float) -> bool:
        """Whether a recorded call should start now.

        Such a call needs no free worker, and is the only evaluation of its pool.
        """
        return evaluation in self._offers(now) and not self._is_better_to_end(evaluation, now)

    def is_out_of_time(self, now: float) -> bool:
        """Whether work waits, and this job's end is too near for any of it.

        Ask this only while nothing runs in the job.
        """
        left_s = self.cut_at - now
        if not self._backlogs or left_s == math.inf:
            return False
        for backlog in self._backlogs.values():
            for evaluation in itertools.islice(backlog, WINDOW):
                if left_s > 0 and (self.mode == "off" or self._may_start(evaluation, left_s)):
                    return self._is_better_to_end(evaluation, now)
        return True

    def _is_better_to_end(self, following: Evaluation, now: float) -> bool:
        """Whether to hand the allocation back rather than start `following`.

        That is considered only while nothing runs, as between generations, when the attempt can end
        at no loss at all.
        """
        is_between_work = not self.tries_here and self._useful_s > 0
        may_end = is_between_work and self.mode == "auto" and self.cut_at < math.inf
        return may_end and not self._worth_waiting([], following, now)

    def start(self, evaluation: Evaluation, now: float) -> None:
        self.withdraw(evaluation)
        self.tries[evaluation.id] = self.tries_here[evaluation.id] = Try(evaluation, now, now)
        self._starts += 1
        self._busy += evaluation.cores
        self._count_unneeded(now)

    def end(self, id: int, now: float, finished: bool, stopped_early: bool = False) -> None:
        """Note that a try has ended.

        Its time counts as useful if it has `finished`. Its duration is then learned too, unless it
        was `stopped_early`.
        """
        running = self.tries.pop(id)
        del self.tries_here[id]
        evaluation = running.evaluation
        cores = evaluation.cores
        self._busy -= cores
        self._count_unneeded(now)
        if finished:
            self._useful_s += (now - running.started) * cores
            if not stopped_early:
                self.durations[evaluation.kind].add(evaluation, running.worked_s(now))

    def batch_after(self, evaluation: Evaluation, span_s: float, most: int) -> list[Evaluation]:
        """Take others to send along with `evaluation`: as many as may end within `span_s`.

        Only those without a need of their own travel in batches.
        """
        backlog = self._backlogs.get((evaluation.pool, evaluation.kind, None))
        if not backlog:
            return []
        workers = sum(planner.workers for planner in self.workload.planners)
        fair_share = len(backlog) // (2 * workers)  # so that no worker is left without work
        size = min(fair_share, most, self.durations[evaluation.kind].fitting(span_s))
        batch = []
        for other in itertools.islice(backlog, max(0, size)):
            if other.begun:
                break
            batch.append(other)
        for other in batch:
            backlog.remove(other.id)
        return batch

    def should_stop_program(
        self, id: int, now: float, margin_s: float, pause_at_once: bool
    ) -> bool:
        """Whether it is time to tell this evaluation's program to save and stop.

        It is told `margin_s` before the cut, or earlier if its saves were seen to need longer. With
        `pause_at_once` it is also told as soon as it is not likely to finish.
        """
        running = self.tries[id]
        pace = self.paces.get(running.evaluation.kind)
        save_s = pace.save_s * _SAFETY if pace else 0.0
        if now + max(margin_s, save_s) >= self.cut_at:
            return True
        return pause_at_once and not self._is_likely_to_finish(running, now)

    def should_pause(self, id: int, now: float, save_s: float, pause_at_once: bool) -> bool:
        """Whether an evaluation that has reached a point where it can pause should do so.

        It goes on if it is likely to finish. Unless it must `pause_at_once`, it also goes on if
        there is time to reach another such point.
        """
        running = self.tries[id]
        running.pace = Pace.after(running.pace, now - running.offered, save_s)
        running.offered = now
        self.paces[running.evaluation.kind] = running.pace
        if not pause_at_once and now + running.pace.reach_s < self.cut_at:
            return False
        if self._is_likely_to_finish(running, now):
            return False
        if self._is_attempts_own:
            self._told_to_pause.add(id)
        else:
            # This job starts nothing more, so that the evaluation goes on in another job.
            self.closed = True
        return True

    def should_give_up(self, now: float) -> bool:
        """Whether to cut what runs and end the attempt, although there is time left."""
        if self.cut_at == math.inf or not self.tries_here:
            return False
        if not self.closed and (self.mode == "off" or not self._useful_s):
            return False
        tries = list(self.tries_here.values())
        stride = 1 + len(tries) // (_SAMPLED + 1)
        sample = tries[::stride]
        if any(self._may_pause(running, now) for running in sample):
            return False
        # The next to start counts whether or not there is room for it now: cores that stand idle
        # for a wide evaluation are no reason to leave.
        following = min(self._offers(now), key=lambda offer: offer.id, default=None)
        # In these cases the job stays while any try has a chance. If no work waits, leaving would
        # gain nothing, since a straggler would hold up the next allocation in the same way.
        if self.closed or self.mode == "strict" or not self._backlogs:
            return following is None and all(self._is_doomed(running, now) for running in tries)
        return not self._worth_waiting(sample, following, now)

    def too_long(self, now: float) -> list[Evaluation]:
        """Waiting evaluations that an allocation like this one cannot hold."""
        span_s = self.cut_at
        if not self._starts:
            span_s -= now  # getting to the first start takes time too
        return [
            evaluation
            for backlog in self._backlogs.values()
            for evaluation in itertools.islice(backlog, WINDOW)
            if not self._may_start(evaluation, span_s)
        ]

    def need_that_fails(self, fits: Callable[[Need], bool]) -> Need | None:
        """The first need among the waiting evaluations for which `fits` is false, if any."""
        return next((need for _, _, need in self._backlogs if need and not fits(need)), None)

    def work_left_s(self) -> float | None:
        """Core-seconds that the waiting evaluations need. None if some cannot be estimated."""
        total_s = 0.0
        for (_, kind, _), backlog in self._backlogs.items():
            durations = self.durations[kind]
            sample = list(itertools.islice(backlog, WINDOW))
            if not all(map(durations.can_estimate, sample)):
                return None
            sample_s = 0.0
            for evaluation in sample:
                expected_s = durations.mean * durations.costs.of(evaluation)
                sample_s += max(0.0, max(expected_s, evaluation.at_least_s) - evaluation.banked_s)
            total_s += sample_s * sample[0].cores * len(backlog) / len(sample)
        return total_s

    def unneeded_s(self, now: float) -> float:
        """The job's core-seconds for which the script had no work to give."""
        self._count_unneeded(now)
        return self._unneeded_s

    def resize(self, workers: int) -> None:
        """Set the number of workers of a job that has joined."""
        # The time before a job's first try counts as unneeded. It is no fault of the work's, and
        # any other job would take as long to get ready.
        if not self._starts:
            self._unneeded_workers = workers
        self.workers = workers

    def _backlog_key(self, evaluation: Evaluation) -> _BacklogKey:
        pool = _LATER if evaluation.id in self._told_to_pause else evaluation.pool
        return pool, evaluation.kind, evaluation.need

    def _count_unneeded(self, now: float) -> None:
        """Add up the unneeded core-seconds until `now`, and note how many workers lack work."""
        self._unneeded_s += (now - self._unneeded_since) * self._unneeded_workers
        self._unneeded_since = now
        self._unneeded_workers = 0 if self._backlogs else self.workers - self._busy

    def _offers(self, now: float, full_pools: Container[int] = ()) -> list[Evaluation]:
        """From each backlog, the evaluation that is most worth starting in the time left."""
        if self.closed or now >= self.cut_at:
            return []
        offers = []
        for (pool, kind, _), backlog in self._backlogs.items():
            if pool == _LATER or pool in full_pools:
                continue
            if evaluation := self._best_of(backlog, kind, now):
                offers.append(evaluation)
        return offers

    def _best_of(self, backlog: Backlog, kind: str, now: float) -> Evaluation | None:
        """The backlog's evaluation that should start next, or None if none should.

        Interrupted ones come first, and then the largest that is expected to end in time.
        """
        left_s = self.cut_at - now
        oldest = next(iter(backlog))
        if self.mode == "off" or (left_s == math.inf and len(backlog) == 1):
            return oldest
        for evaluation in itertools.islice(backlog.begun.values(), _SAMPLED):
            if self._may_start(evaluation, left_s):
                return evaluation
        # The oldest gets a turn at an attempt's start and now and then, so that it never starves.
        turn = backlog.oldest() if self._starts % (WINDOW // 4) == 0 else None
        if turn and self._may_start(turn, left_s):
            return turn
        best = backlog.largest(self._fitting_size(kind, now)) or backlog.smallest()
        if best and (left_s == math.inf or self._may_start(best, left_s)):
            return best
        # An estimate can be wrong, and an attempt that tries nothing would never find out.
        is_first_start = not self._starts and self._is_attempts_own
        return oldest if self.mode == "auto" and is_first_start else None

    def _fitting_size(self, kind: str, now: float) -> float:
        """The largest size that is expected to end in time."""
        durations = self.durations[kind]
        left_s = self.cut_at - now
        if not durations.rates or kind in self.paces:
            return math.inf
        if self.mode == "strict":
            return left_s / (durations.mean + 2 * durations.deviation)
        # The very longest evaluations have their best chance at the start of an allocation, so a
        # small chance to end in time is enough then.
        is_fresh = now - self.began < _FRESH * (self.cut_at - self.began)
        chance = 2 * _HOPELESS if is_fresh else _LIKELY
        return left_s / durations.rates[int(len(durations.rates) * chance)]

    def _may_start(self, evaluation: Evaluation, left_s: float) -> bool:
        """Whether it has enough of a chance to finish, or to save a checkpoint, within `left_s`."""
        if (pace := self.paces.get(evaluation.kind)) and pace.reach_s < left_s:
            return True
        durations = self.durations[evaluation.kind]
        if self.mode == "strict":
            need_s = 0.0
            if durations.can_estimate(evaluation):
                need_s = (durations.mean + 2 * durations.deviation) * durations.costs.of(evaluation)
            return max(need_s, evaluation.at_least_s) - evaluation.banked_s < left_s
        chance = durations.chance(evaluation, evaluation.banked_s, left_s)
        # With no estimate it starts, unless its pace shows that it would not reach a checkpoint.
        return pace is None if chance is None else chance > _HOPELESS

    def _chance(self, running: Try, now: float) -> float | None:
        durations = self.durations[running.evaluation.kind]
        return durations.chance(running.evaluation, running.worked_s(now), self.cut_at - now)

    def _is_likely_to_finish(self, running: Try, now: float) -> bool:
        return (self._chance(running, now) or 0.0) >= _LIKELY

    def _may_pause(self, running: Try, now: float) -> bool:
        """Whether its next checkpoint may come before the cut."""
        pace = running.pace or self.paces.get(running.evaluation.kind)
        return pace is not None and running.offered + pace.interval_s / _SAFETY < self.cut_at

    def _is_doomed(self, running: Try, now: float) -> bool:
        """Whether the try can neither finish nor pause before the cut."""
        return self._chance(running, now) == 0 and not self._may_pause(running, now)

    def _worth_waiting(self, sample: list[Try], following: Evaluation | None, now: float) -> bool:
        """Whether keeping the allocation is expected to pay, as `waiting.worth_waiting` judges.

        `sample` stands for the tries that run here, and `following` would start next. If a duration
        cannot be estimated, the answer is yes.
        """
        left_s = self.cut_at - now
        refill: list[float] = []
        if following:
            durations = self.durations[following.kind]
            chance = durations.chance(following, following.banked_s, left_s)
            # With nothing running, even a small risk counts: among many workers some will be cut.
            enough = _LIKELY if sample or self.workers == 1 else 1.0
            if chance is None or chance >= enough or following.kind in self.paces:
                return True  # ending now is no better than later, and costs a turn in the queue
            refill = durations.outlook(following, 0.0)
        prospects = []
        for running in sample:
            evaluation = running.evaluation
            worked_s = running.worked_s(now)
            totals = self.durations[evaluation.kind].outlook(evaluation, worked_s)
            if not totals:
                return True
            cores = evaluation.cores * len(self.tries_here) / len(sample)
            prospects.append(Prospect(worked_s, totals, cores))
        idle = max(0, self.workers - self._busy)
        age_s = now - self.began
        workers = self.workers or 1  # a leader with none may run the script's recorded calls
        needed_s = max(age_s - self._unneeded_s / workers, self._useful_s / workers)
        return worth_waiting(prospects, idle, refill, left_s, self._useful_s / needed_s)
