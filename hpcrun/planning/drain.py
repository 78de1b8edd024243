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

from hpcrun.planning.backlog import WINDOW, Backlog
from hpcrun.planning.durations import Durations
from hpcrun.planning.sizes import Task
from hpcrun.planning.waiting import Prospect, worth_waiting

_LIKELY = 0.9
_HOPELESS = 0.03
_SAMPLED = 32  # flights that stand for all, so that a decision costs the same on any number of workers
_SAFETY = 1.2
_FRESH = 0.02


class Pace(NamedTuple):
    """How often a kind of evaluation can pause, and what its save takes."""

    interval_s: float
    save_s: float

    @property
    def reach_s(self) -> float:
        return self.interval_s * _SAFETY + self.save_s


@dataclass(slots=True)
class Flight:
    task: Task
    started: float
    offered: float  # when it last could have paused
    pace: Pace | None = None

    def worked_s(self, now: float) -> float:
        return self.task.banked_s + now - self.started


class Planner:
    """`cut_at` is when all must have ended; the caller keeps it current."""

    def __init__(self, mode: str, workers: int, cut_at: float = math.inf) -> None:
        self.mode = mode
        self.workers = workers
        self.cut_at = cut_at
        self.closed = False  # nothing starts any more
        self.flights: dict[int, Flight] = {}
        self.durations: defaultdict[str, Durations] = defaultdict(Durations)
        self.paces: dict[str, Pace] = {}
        self._backlogs: dict[tuple[int, str], Backlog] = {}
        self._useful_s = 0.0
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

    def add(self, task: Task) -> None:
        if (backlog := self._backlogs.get((task.pool, task.kind))) is None:
            backlog = self._backlogs[task.pool, task.kind] = Backlog(self.durations[task.kind].sizes)
        backlog.add(task)

    def withdraw(self, task: Task) -> bool:
        """Whether it was waiting."""
        key = task.pool, task.kind
        if (backlog := self._backlogs.get(key)) is None or backlog.remove(task.id) is None:
            return False
        if not backlog:
            del self._backlogs[key]
        return True

    def learn(self, now: float) -> None:
        """Bring the estimates up to date. Cheap when they are."""
        for kind, durations in self.durations.items():
            if durations.is_stale(now):
                backlogs = [backlog for (_, its), backlog in self._backlogs.items() if its == kind]
                running = (f for f in self.flights.values() if f.task.kind == kind)
                bounds = [(f.task, max(f.worked_s(now), f.task.at_least_s)) for f in running]
                bounds += [(task, task.at_least_s) for b in backlogs for task in b.begun.values()]
                durations.update(now, bounds)
                for backlog in backlogs:
                    backlog.resize(durations.sizes)

    def choose(self, now: float, full_pools: Container[int] = ()) -> Task | None:
        """The task for a free worker, if any should start."""
        if self.closed or now >= self.cut_at:
            return None
        best = None
        for (pool, kind), backlog in self._backlogs.items():
            if pool not in full_pools and (task := self._choose(backlog, kind, now)):
                best = best if best and best.id < task.id else task
        # With nothing running, as between generations, the attempt can end at no loss at all.
        free_to_end = self.mode == "auto" and not self.flights and self._useful_s and self.cut_at < math.inf
        return None if best and free_to_end and not self._worth_waiting([], best, now) else best

    def start(self, task: Task, now: float) -> None:
        self.withdraw(task)
        self.flights[task.id] = Flight(task, now, now)
        self._starts += 1
        self._count_unneeded(now)

    def land(self, id: int, now: float, finished: bool, stopped_early: bool = False) -> None:
        flight = self.flights.pop(id)
        self._count_unneeded(now)
        if finished:
            self._useful_s += now - flight.started
            if not stopped_early:
                self.durations[flight.task.kind].add(flight.task, flight.worked_s(now))

    def batch_after(self, task: Task, round_trip_s: float) -> list[Task]:
        """Takes tasks to send along with `task`, if its kind is so brief that a round trip would dominate."""
        backlog = self._backlogs.get((task.pool, task.kind))
        if (
            not backlog
            or (size := min(len(backlog) // (2 * self.workers), self.durations[task.kind].batch(round_trip_s))) < 1
        ):
            return []
        batch = list(itertools.takewhile(lambda other: not other.begun, itertools.islice(backlog, size)))
        for other in batch:
            backlog.remove(other.id)
        return batch

    def should_stop_program(self, id: int, now: float, margin_s: float, hurry: bool) -> bool:
        """A program gets a margin of its own to save in, or longer if it was seen to need that."""
        flight = self.flights[id]
        pace = self.paces.get(flight.task.kind)
        if now + max(margin_s, pace.save_s * _SAFETY if pace else 0.0) >= self.cut_at:
            return True
        return hurry and (self._chance(flight, now) or 0.0) < _LIKELY

    def should_pause(self, id: int, now: float, save_s: float, hurry: bool) -> bool:
        """The evaluation could pause here. Unless in a `hurry`, it goes on while another such point fits."""
        flight = self.flights[id]
        gap_s = now - flight.offered
        earlier_s = flight.pace.interval_s if flight.pace else 0.0
        flight.pace = self.paces[flight.task.kind] = Pace(max(gap_s, (gap_s + earlier_s) / 2), save_s)
        flight.offered = now
        if not hurry and now + flight.pace.reach_s < self.cut_at:
            return False
        return (self._chance(flight, now) or 0.0) < _LIKELY

    def should_give_up(self, now: float) -> bool:
        """Whether to cut what runs and end the attempt, although there is time left."""
        if self.cut_at == math.inf or (not self.closed and (self.mode == "off" or not self._useful_s)):
            return False
        flights = list(self.flights.values())
        sample = flights[:: 1 + len(flights) // (_SAMPLED + 1)]
        if not flights or any(self._may_pause(flight, now) for flight in sample):
            return False
        # With nothing held back, a straggler would only hold up the next allocation in the same way.
        if self.closed or self.mode == "strict" or not self._backlogs:
            return all(self._is_doomed(flight, now) for flight in flights) and self.choose(now) is None
        return not self._worth_waiting(sample, self.choose(now), now)

    def too_long(self, now: float) -> list[Task]:
        """Waiting tasks that an allocation like this one cannot hold."""
        tasks = itertools.chain.from_iterable(itertools.islice(b, WINDOW) for b in self._backlogs.values())
        span_s = self.cut_at if self._starts else self.cut_at - now  # getting to the first start takes time too
        return [task for task in tasks if not self._may_start(task, span_s)]

    def work_left_s(self) -> float | None:
        """Core-seconds that the waiting tasks need; None if some cannot be estimated."""
        total = 0.0
        for (_, kind), backlog in self._backlogs.items():
            durations, tasks = self.durations[kind], list(itertools.islice(backlog, WINDOW))
            if not durations.rates:
                return None
            needs = (max(durations.mean * durations.sizes.of(t), t.at_least_s) - t.banked_s for t in tasks)
            total += sum(max(0.0, need) for need in needs) * len(backlog) / len(tasks)
        return total

    def _count_unneeded(self, now: float) -> None:
        since, workers = self._unneeded
        self._unneeded_s += (now - since) * workers
        self._unneeded = now, 0 if self._backlogs else self.workers - len(self.flights)

    def _choose(self, backlog: Backlog, kind: str, now: float) -> Task | None:
        left_s, oldest = self.cut_at - now, next(iter(backlog))
        if self.mode == "off" or (left_s == math.inf and len(backlog) == 1):
            return oldest
        for task in itertools.islice(backlog.begun.values(), _SAMPLED):
            if self._may_start(task, left_s):
                return task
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

    def _may_start(self, task: Task, left_s: float) -> bool:
        if (pace := self.paces.get(task.kind)) and pace.reach_s < left_s:
            return True
        durations = self.durations[task.kind]
        if self.mode == "strict":
            need_s = (durations.mean + 2 * durations.deviation) * durations.sizes.of(task)
            return max(need_s, task.at_least_s) - task.banked_s < left_s
        chance = durations.chance(task, task.banked_s, left_s)
        return pace is None if chance is None else chance > _HOPELESS

    def _chance(self, flight: Flight, now: float) -> float | None:
        return self.durations[flight.task.kind].chance(flight.task, flight.worked_s(now), self.cut_at - now)

    def _may_pause(self, flight: Flight, now: float) -> bool:
        pace = flight.pace or self.paces.get(flight.task.kind)
        return pace is not None and flight.offered + pace.interval_s / _SAFETY < self.cut_at

    def _is_doomed(self, flight: Flight, now: float) -> bool:
        return self._chance(flight, now) == 0 and not self._may_pause(flight, now)

    def _worth_waiting(self, sample: list[Flight], following: Task | None, now: float) -> bool:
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
        for flight in sample:
            if not (totals := self.durations[flight.task.kind].outlook(flight.task, flight.worked_s(now))):
                return True
            prospects.append(Prospect(flight.worked_s(now), totals, len(self.flights) / len(sample)))
        idle = max(0, self.workers - len(self.flights))
        rate = self._useful_s / max(now - self._unneeded_s / self.workers, self._useful_s / self.workers)
        return worth_waiting(prospects, idle, refill, left_s, rate)
