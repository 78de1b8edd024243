"""What starts, what pauses, and when to hand the allocation back.

The aim is useful core-time over charged core-time. While the job runs, an idle worker costs as much as one
whose work will be cut, so anything with a chance starts. What pays is to end the job at the right moment:
when no longer wait is expected to raise the share of useful time.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

from hpcrun.model.resources import Need
from hpcrun.planning.allocator import Allocator
from hpcrun.planning.backlog import WINDOW, Backlog
from hpcrun.planning.durations import Durations
from hpcrun.planning.sizes import Evaluation
from hpcrun.planning.waiting import Prospect, worth_waiting

_LIKELY = 0.9
_HOPELESS = 0.03
_SAMPLED = 32  # tries that stand for all, so that a decision costs the same on any number of workers
_SAFETY = 1.2
_FRESH = 0.02
_LATER = -1  # in place of a pool: the backlog of those that wait for another attempt


class Pace(NamedTuple):
    """How often a kind of evaluation can pause, and what its save takes."""

    interval_s: float
    save_s: float

    @property
    def reach_s(self) -> float:
        return self.interval_s * _SAFETY + self.save_s

    @classmethod
    def after(cls, earlier: "Pace | None", gap_s: float, save_s: float) -> "Pace":
        """One short gap among long ones moves the estimate only half way."""
        return cls(max(gap_s, (gap_s + (earlier.interval_s if earlier else 0.0)) / 2), save_s)


@dataclass(slots=True)
class Try:
    """One start of an evaluation."""

    evaluation: Evaluation
    started: float
    offered: float  # when it last could have paused
    pace: Pace | None = None

    def worked_s(self, now: float) -> float:
        return self.evaluation.banked_s + now - self.started


class Planner:
    """Knows what waits and what runs, and decides what starts, pauses and is given up. Times are the attempt's."""

    def __init__(self, mode: str, workers: int, cut_at: float = math.inf) -> None:
        self.mode = mode  # of `--drain`
        self.workers = workers  # or cores, once there is an allocator
        self.allocator: Allocator | None = None
        self._busy = 0  # of those
        self.cut_at = cut_at  # when all must have ended; the caller keeps it current
        self.closed = False  # nothing starts any more
        self.tries: dict[int, Try] = {}  # those that run, by id
        self.durations: defaultdict[str, Durations] = defaultdict(Durations)  # by kind
        self.paces: dict[str, Pace] = {}  # of the kinds that can pause
        self._backlogs: dict[tuple[int, str, Need | None], Backlog] = {}  # by pool, kind and size; none is empty
        self._told_to_pause: set[int] = set()  # for lack of time, so a new try would be paused again at once
        self._useful_s = 0.0  # core-seconds of the tries that finished
        self._starts = 0
        # Core-seconds for which the script had no work to give. Another allocation would pay them too.
        self._unneeded_s = 0.0
        self._unneeded = (0.0, workers)  # since when, and how many workers

    @property
    def waiting(self) -> int:
        return sum(map(len, self._backlogs.values()))

    @property
    def has_waiting(self) -> bool:
        return bool(self._backlogs)

    def waiting_ids(self) -> set[int]:
        return {evaluation.id for backlog in self._backlogs.values() for evaluation in backlog}

    def add(self, evaluation: Evaluation) -> None:
        if (backlog := self._backlogs.get(key := self._backlog_key(evaluation))) is None:
            backlog = self._backlogs[key] = Backlog(self.durations[evaluation.kind].sizes)
        backlog.add(evaluation)

    def withdraw(self, evaluation: Evaluation) -> bool:
        """Whether it was waiting."""
        key = self._backlog_key(evaluation)
        if (backlog := self._backlogs.get(key)) is None or backlog.remove(evaluation.id) is None:
            return False
        if not backlog:
            del self._backlogs[key]
        return True

    def learn(self, now: float) -> None:
        """Bring the estimates up to date. Cheap when they are."""
        for kind, durations in self.durations.items():
            if durations.is_stale(now):
                backlogs = [backlog for (_, its, _), backlog in self._backlogs.items() if its == kind]
                running = (one for one in self.tries.values() if one.evaluation.kind == kind)
                bounds = [(one.evaluation, max(one.worked_s(now), one.evaluation.at_least_s)) for one in running]
                bounds += [(cut, cut.at_least_s) for backlog in backlogs for cut in backlog.begun.values()]
                durations.update(now, bounds)
                for backlog in backlogs:
                    backlog.resize(durations.sizes)

    def choose(self, now: float, full_pools: Container[int] = ()) -> Evaluation | None:
        """The evaluation for a free worker, if any should start."""
        offers = self._offers(now, full_pools)
        best = self.allocator.pick(offers) if self.allocator else _oldest(offers)
        # With nothing running, as between generations, the attempt can end at no loss at all.
        free_to_end = self.mode == "auto" and not self.tries and self._useful_s and self.cut_at < math.inf
        return None if best and free_to_end and not self._worth_waiting([], best, now) else best

    def start(self, evaluation: Evaluation, now: float) -> None:
        self.withdraw(evaluation)
        self.tries[evaluation.id] = Try(evaluation, now, now)
        self._starts += 1
        self._busy += evaluation.cores
        self._count_unneeded(now)

    def end(self, id: int, now: float, finished: bool, stopped_early: bool = False) -> None:
        running = self.tries.pop(id)
        self._busy -= (cores := running.evaluation.cores)
        self._count_unneeded(now)
        if finished:
            self._useful_s += (now - running.started) * cores
            if not stopped_early:
                self.durations[running.evaluation.kind].add(running.evaluation, running.worked_s(now))

    def batch_after(self, evaluation: Evaluation, span_s: float, most: int) -> list[Evaluation]:
        """Takes others to send along with `evaluation`, as many as are likely to end within `span_s`."""
        backlog = self._backlogs.get((evaluation.pool, evaluation.kind, None))
        if (
            not backlog
            or (size := min(len(backlog) // (2 * self.workers), most, self.durations[evaluation.kind].fitting(span_s)))
            < 1
        ):
            return []
        batch = list(itertools.takewhile(lambda other: not other.begun, itertools.islice(backlog, size)))
        for other in batch:
            backlog.remove(other.id)
        return batch

    def should_stop_program(self, id: int, now: float, margin_s: float, pause_at_once: bool) -> bool:
        """A program gets a margin of its own to save in, or longer if it was seen to need that."""
        running = self.tries[id]
        pace = self.paces.get(running.evaluation.kind)
        if now + max(margin_s, pace.save_s * _SAFETY if pace else 0.0) >= self.cut_at:
            return True
        return pause_at_once and (self._chance(running, now) or 0.0) < _LIKELY

    def should_pause(self, id: int, now: float, save_s: float, pause_at_once: bool) -> bool:
        """The evaluation could pause here. Unless it must `pause_at_once`, it goes on while another such point fits."""
        running = self.tries[id]
        running.pace = self.paces[running.evaluation.kind] = Pace.after(running.pace, now - running.offered, save_s)
        running.offered = now
        if not pause_at_once and now + running.pace.reach_s < self.cut_at:
            return False
        if pauses := (self._chance(running, now) or 0.0) < _LIKELY:
            self._told_to_pause.add(id)
        return pauses

    def should_give_up(self, now: float) -> bool:
        """Whether to cut what runs and end the attempt, although there is time left."""
        if self.cut_at == math.inf or (not self.closed and (self.mode == "off" or not self._useful_s)):
            return False
        tries = list(self.tries.values())
        sample = tries[:: 1 + len(tries) // (_SAMPLED + 1)]
        if not tries or any(self._may_pause(running, now) for running in sample):
            return False
        # Whether or not there is room for it now: cores that stand idle for a wide one are no reason to leave.
        following = _oldest(self._offers(now))
        # With nothing held back, a straggler would only hold up the next allocation in the same way.
        if self.closed or self.mode == "strict" or not self._backlogs:
            return all(self._is_doomed(running, now) for running in tries) and following is None
        return not self._worth_waiting(sample, following, now)

    def too_long(self, now: float) -> list[Evaluation]:
        """Waiting evaluations that an allocation like this one cannot hold."""
        evaluations = itertools.chain.from_iterable(itertools.islice(b, WINDOW) for b in self._backlogs.values())
        span_s = self.cut_at if self._starts else self.cut_at - now  # getting to the first start takes time too
        return [evaluation for evaluation in evaluations if not self._may_start(evaluation, span_s)]

    def work_left_s(self) -> float | None:
        """Core-seconds that the waiting evaluations need; None if some cannot be estimated."""
        total = 0.0
        for (_, kind, _), backlog in self._backlogs.items():
            durations, evaluations = self.durations[kind], list(itertools.islice(backlog, WINDOW))
            if not durations.rates:
                return None
            needs = (max(durations.mean * durations.sizes.of(t), t.at_least_s) - t.banked_s for t in evaluations)
            total += sum(max(0.0, need) for need in needs) * evaluations[0].cores * len(backlog) / len(evaluations)
        return total

    def _backlog_key(self, evaluation: Evaluation) -> tuple[int, str, Need | None]:
        return _LATER if evaluation.id in self._told_to_pause else evaluation.pool, evaluation.kind, evaluation.need

    def _count_unneeded(self, now: float) -> None:
        since, workers = self._unneeded
        self._unneeded_s += (now - since) * workers
        self._unneeded = now, 0 if self._backlogs else self.workers - self._busy

    def _offers(self, now: float, full_pools: Container[int] = ()) -> list[Evaluation]:
        """From each backlog, the evaluation that is most worth starting in the time that is left."""
        if self.closed or now >= self.cut_at:
            return []
        return [
            evaluation
            for (pool, kind, _), backlog in self._backlogs.items()
            if pool != _LATER and pool not in full_pools and (evaluation := self._choose(backlog, kind, now))
        ]

    def _choose(self, backlog: Backlog, kind: str, now: float) -> Evaluation | None:
        left_s, oldest = self.cut_at - now, next(iter(backlog))
        if self.mode == "off" or (left_s == math.inf and len(backlog) == 1):
            return oldest
        for evaluation in itertools.islice(backlog.begun.values(), _SAMPLED):
            if self._may_start(evaluation, left_s):
                return evaluation
        # The oldest gets a turn at the start of each attempt and now and then, so it never starves.
        turn = backlog.oldest() if self._starts % (WINDOW // 4) == 0 else None
        if turn and self._may_start(turn, left_s):
            return turn
        best = backlog.largest(self._fitting_size(kind, now)) or backlog.smallest()
        if best and (left_s == math.inf or self._may_start(best, left_s)):
            return best
        # An estimate can be wrong, and an attempt that tries nothing would never find out.
        return oldest if self.mode == "auto" and not self._starts else None

    def _fitting_size(self, kind: str, now: float) -> float:
        durations, left_s = self.durations[kind], self.cut_at - now
        if not durations.rates or kind in self.paces:
            return math.inf
        if self.mode == "strict":
            return left_s / (durations.mean + 2 * durations.deviation)
        # The very longest get their best chance at the start of an allocation.
        chance = 2 * _HOPELESS if now < _FRESH * self.cut_at else _LIKELY
        return left_s / durations.rates[int(len(durations.rates) * chance)]

    def _may_start(self, evaluation: Evaluation, left_s: float) -> bool:
        if (pace := self.paces.get(evaluation.kind)) and pace.reach_s < left_s:
            return True
        durations = self.durations[evaluation.kind]
        if self.mode == "strict":
            need_s = (durations.mean + 2 * durations.deviation) * durations.sizes.of(evaluation)
            return max(need_s, evaluation.at_least_s) - evaluation.banked_s < left_s
        chance = durations.chance(evaluation, evaluation.banked_s, left_s)
        return pace is None if chance is None else chance > _HOPELESS

    def _chance(self, running: Try, now: float) -> float | None:
        return self.durations[running.evaluation.kind].chance(
            running.evaluation, running.worked_s(now), self.cut_at - now
        )

    def _may_pause(self, running: Try, now: float) -> bool:
        pace = running.pace or self.paces.get(running.evaluation.kind)
        return pace is not None and running.offered + pace.interval_s / _SAFETY < self.cut_at

    def _is_doomed(self, running: Try, now: float) -> bool:
        return self._chance(running, now) == 0 and not self._may_pause(running, now)

    def _worth_waiting(self, sample: list[Try], following: Evaluation | None, now: float) -> bool:
        left_s = self.cut_at - now
        refill: list[float] = []
        if following:
            durations = self.durations[following.kind]
            chance = durations.chance(following, following.banked_s, left_s)
            # With nothing running, even a small risk counts: among many workers, some will then be cut.
            sure = _LIKELY if sample or self.workers == 1 else 1.0
            if chance is None or chance >= sure or following.kind in self.paces:
                return True  # ending now would be no better than later, and would cost a turn in the queue
            refill = durations.outlook(following, 0.0)
        prospects = []
        for running in sample:
            if not (
                totals := self.durations[running.evaluation.kind].outlook(running.evaluation, running.worked_s(now))
            ):
                return True
            prospects.append(
                Prospect(running.worked_s(now), totals, running.evaluation.cores * len(self.tries) / len(sample))
            )
        idle = max(0, self.workers - self._busy)
        rate = self._useful_s / max(now - self._unneeded_s / self.workers, self._useful_s / self.workers)
        return worth_waiting(prospects, idle, refill, left_s, rate)


def _oldest(evaluations: list[Evaluation]) -> Evaluation | None:
    return min(evaluations, key=lambda evaluation: evaluation.id, default=None)
