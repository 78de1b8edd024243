"""Moves evaluations from the script to workers and their outcomes back, and journals each step."""

import math
import socket
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from hpcrun.backends.base import Backend, Hear
from hpcrun.model import messages as m
from hpcrun.model import records as r
from hpcrun.model.codec import Item
from hpcrun.model.errors import StorageError
from hpcrun.model.settings import Settings
from hpcrun.model.signals import describe_exit
from hpcrun.model.units import format_duration
from hpcrun.policy.drain import Planner
from hpcrun.policy.sizes import Task
from hpcrun.supervisor.ledger import Ledger

# Slurm may signal an evaluation's processes before it signals us. An end that a signal could explain is
# therefore held this long, and is an interruption if one comes.
DOUBT_S = 0.5
_TRACEBACK_S = 0.2  # for a worker that has timed out to say where it hung


class Client(Protocol):
    """The attempt, as the dispatcher sees it."""

    signalled: bool
    hurry: bool

    def now(self) -> float: ...

    def margin_s(self) -> float: ...

    def deliver(self, outcome: r.Outcome) -> None: ...

    def say(self, text: str) -> None: ...


@dataclass(slots=True, eq=False)
class Work(Task):
    function: r.Stored | None = None
    spread: str = ""
    candidate: r.Stored = ""


@dataclass(slots=True)
class Worker:
    slot: int
    pool: int
    work: Work | None = None
    dying: bool = False


class Dispatcher:
    def __init__(
        self,
        client: Client,
        ledger: Ledger,
        planner: Planner,
        settings: Settings,
        skipped: frozenset[int],
        make_backend: Callable[[Hear], Backend],
    ) -> None:
        self.backend = make_backend(self._hear)
        self.skipped: set[int] = set()  # submitted, and left for a later attempt
        self._client = client
        self._ledger = ledger
        self._state = ledger.state
        self._planner = planner
        self._settings = settings
        self._to_skip = skipped
        self._work: dict[int, Work] = {}
        self._limits: dict[int, int] = {}  # of the pools that are open
        self._workers: dict[int, Worker] = {}
        self._idle: list[Worker] = []
        self._sizes: Counter[int] = Counter()  # workers in each pool
        self._log_sizes: Counter[int] = Counter()
        self._doubtful: deque[tuple[float, Work, m.Raised]] = deque()

    @property
    def busy(self) -> bool:
        return len(self._idle) < len(self._workers) or bool(self._doubtful)

    def open_pool(self, message: m.OpenPool, nursery: socket.socket) -> None:
        self._limits[message.pool] = message.limit
        self.backend.open_pool(message.pool, nursery)

    def close_pool(self, pool: int) -> None:
        del self._limits[pool]
        for work in [work for work in self._work.values() if work.pool == pool]:
            self._abort(work)
        self._retire_pool(pool)

    def submit(self, message: m.Submit) -> None:
        record = r.Submitted(*message.submitted)
        if message.new:
            self._ledger.record(record)
        elif record.id in self._to_skip:
            self.skipped.add(record.id)
            return
        work = self._work[record.id] = Work(record.id, record.function, record.cost, record.preview, message.pool)
        work.function, work.spread, work.candidate = message.function, message.spread, record.candidate
        self._enqueue(work)

    def cancel(self, ids: list[int], running: bool) -> list[int]:
        cancelled = []
        for id in ids:
            work = self._work.get(id)
            if id in self.skipped or (work and (running or self._planner.withdraw(work))):
                self.skipped.discard(id)
                if work:
                    self._abort(work)
                self._ledger.record(r.Cancelled(id, self._time()))
                cancelled.append(id)
        return cancelled

    def cut_all(self) -> None:
        for worker in self._workers.values():
            if work := worker.work:
                self._interrupt(self._land(worker, finished=False))
                self._kill(worker)
                self._enqueue(work)

    def start_work(self) -> None:
        planner, now = self._planner, self._client.now()
        while self._idle or len(self._workers) < planner.workers:
            idle_pools = {worker.pool for worker in self._idle}
            full = [p for p, limit in self._limits.items() if self._sizes[p] >= limit and p not in idle_pools]
            if not isinstance(work := planner.choose(now, full), Work):
                return
            if (worker := self._worker_for(work.pool)) is None:
                return
            self._start(work, worker, now)

    def check_clocks(self) -> None:
        now, timeout_s = self._client.now(), self._settings.timeout_s
        while self._doubtful and (self._client.signalled or now > self._doubtful[0][0] + DOUBT_S):
            _, work, raised = self._doubtful.popleft()
            if work.id in self._work:
                self._fail(work, raised)
        for worker in list(self._workers.values()) if timeout_s else ():
            started = self._planner.flights[worker.work.id].started if worker.work else math.inf
            if timeout_s and now > started + timeout_s + _TRACEBACK_S:
                message = f"it ran for longer than --timeout {format_duration(timeout_s)}"
                self._fail(self._land(worker, finished=False), m.Raised(message, "", None, doubtful=False))
                self._kill(worker)

    def _time(self) -> float:
        return round(self._client.now(), 4)

    def _enqueue(self, work: Work) -> None:
        if begun := self._state.begun.get(work.id):
            work.banked_s, work.at_least_s = begun.banked_s, begun.at_least_s
        self._planner.add(work)

    def _worker_for(self, pool: int) -> Worker | None:
        for index, worker in enumerate(self._idle):
            if worker.pool == pool:
                return self._idle.pop(index)
        if len(self._workers) >= self._planner.workers:
            if not any(worker.dying for worker in self._workers.values()):
                self._kill(self._idle.pop())  # another pool's; its slot is free once it has exited
            return None
        slot = next(slot for slot in range(self._planner.workers) if slot not in self._workers)
        worker = self._workers[slot] = Worker(slot, pool)
        self._sizes[pool] += 1
        self.backend.spawn(pool, slot)
        return worker

    def _start(self, work: Work, worker: Worker, now: float) -> None:
        worker.work = work
        self._planner.start(work, now)
        self._ledger.record(r.Started(work.id, round(now, 4), worker.slot, self._log_sizes[worker.slot]))
        begun = self._state.begun[work.id]
        saves = [(save.stage, save.number, save.state) for save in begun.saves]
        folder, timeout_s = self._state.folder(work.id), self._settings.timeout_s
        task = m.Evaluate(work.id, work.function, work.spread, work.candidate, begun.tries, folder, saves, timeout_s)
        self.backend.send(worker.slot, task)

    def _hear(self, slot: int, message: Item) -> None:
        worker = self._workers[slot]
        match message:
            case m.Exited():
                self._bury(worker, message.code)
            case m.Printed():
                self._log_sizes[slot] = message.log_size
            case m.Notice():
                self._client.say(message.text)
            case m.StorageFailed():
                raise StorageError(message.text)
            case _ if worker.work is None:
                pass  # it was cut, and spoke before it died
            case m.Returned() | m.Raised() | m.Paused():
                self._conclude(self._land(worker, finished=isinstance(message, m.Returned)), message)
                self._idle.append(worker)
            case m.Save():
                id = worker.work.id
                self._ledger.record(r.Saved(id, self._state.submissions[id], self._time(), *message[:3]))
                self._offer_pause(worker.work, slot, message.took_s)
            case m.ShouldStop():
                self._offer_pause(worker.work, slot, self._client.margin_s())

    def _offer_pause(self, work: Work, slot: int, save_s: float) -> None:
        pause = self._planner.should_pause(work.id, self._client.now(), save_s, self._client.hurry)
        self.backend.send(slot, m.Answer(pause))

    def _land(self, worker: Worker, finished: bool) -> Work:
        work, worker.work = worker.work, None
        assert work
        self._planner.land(work.id, self._client.now(), finished)
        return work

    def _conclude(self, work: Work, message: m.Returned | m.Raised | m.Paused) -> None:
        match message:
            case m.Returned():
                begun, time = self._state.begun[work.id], self._time()
                seconds = round(begun.spent_s + time - begun.started, 4)
                self._settle(
                    r.Finished(work.id, self._state.submissions[work.id], time, begun.tries, seconds, *message)
                )
            case m.Raised() if message.doubtful:
                self._doubtful.append((self._client.now(), work, message))
            case m.Raised():
                self._fail(work, message)
            case m.Paused():
                self._ledger.record(r.Interrupted(work.id, self._time(), True, message.folder_changed))
                self._enqueue(work)

    def _fail(self, work: Work, raised: m.Raised) -> None:
        if raised.doubtful and self._client.signalled:
            self._interrupt(work)
            self._enqueue(work)
            return
        retry = self._state.begun[work.id].failures < self._settings.retries
        record = r.Errored(work.id, self._state.submissions[work.id], self._time(), *raised[:3], retry)
        if retry:
            self._ledger.record(record)
            self._enqueue(work)
        else:
            self._settle(record)

    def _settle(self, outcome: r.Outcome) -> None:
        del self._work[outcome.id]
        self._ledger.record(outcome)
        self._client.deliver(outcome)

    def _interrupt(self, work: Work) -> None:
        self._ledger.record(r.Interrupted(work.id, self._time(), paused=False))

    def _abort(self, work: Work) -> None:
        del self._work[work.id]
        self._planner.withdraw(work)
        if work.id in self._planner.flights:
            worker = next(worker for worker in self._workers.values() if worker.work is work)
            self._interrupt(self._land(worker, finished=False))
            self._kill(worker)

    def _kill(self, worker: Worker) -> None:
        worker.dying = True
        self.backend.kill(worker.slot)

    def _bury(self, worker: Worker, code: int) -> None:
        if worker.work:
            raised = m.Raised(f"its process {describe_exit(code)}", "", None, doubtful=True)
            self._conclude(self._land(worker, finished=False), raised)
        self._remove(worker)
        log = self._ledger.run.log(self._ledger.claim.attempt, worker.slot)
        self._log_sizes[worker.slot] = log.stat().st_size if log.exists() else 0
        if worker.pool not in self._limits:
            self._retire_pool(worker.pool)

    def _remove(self, worker: Worker) -> None:
        del self._workers[worker.slot]
        self._sizes[worker.pool] -= 1
        if worker in self._idle:
            self._idle.remove(worker)

    def _retire_pool(self, pool: int) -> None:
        """A slot's files have one writer, so a worker that was killed keeps its slot until it is gone."""
        members = [worker for worker in self._workers.values() if worker.pool == pool]
        if not any(worker.dying for worker in members):
            for worker in members:
                self._remove(worker)
            del self._sizes[pool]
            self.backend.close_pool(pool)
