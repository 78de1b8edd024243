"""Which worker is in which slot, and whose pool it serves."""

import math
from collections import deque
from dataclasses import dataclass, field

from hpcrun.backends.base import Backend
from hpcrun.model.records import Stored
from hpcrun.planning.sizes import Evaluation


@dataclass(slots=True, eq=False)
class Work(Evaluation):
    function: Stored | None = None
    spread: str = ""
    holds_copy: bool = False
    candidate: Stored = ""
    losses: int = 0  # of workers, in this attempt
    lost_at: float = -math.inf


@dataclass(slots=True, eq=False)
class WorkerSlot:
    slot: int
    pool: int
    work: Work | None = None
    dying: bool = False
    loaded_at: float | None = None
    # Brief evaluations are sent in batches. These follow `work`, unless the worker declines them.
    queued: deque[Work] = field(default_factory=deque)
    batch_until: float | None = None
    # About the present try.
    cpu_s: float = 0.0
    peak_bytes: int | None = None
    reports_before: int | None = None
    program: bool | None = None  # whether the program that it runs has a folder to save in
    stop_by: float = math.inf

    def take(self, work: Work) -> None:
        self.work, self.cpu_s, self.stop_by = work, 0.0, math.inf
        self.peak_bytes = self.reports_before = self.program = None


class Roster:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.workers: dict[int, WorkerSlot] = {}
        self.idle: list[WorkerSlot] = []
        self._limits: dict[int, float] = {}  # of the pools that are open

    @property
    def has_room(self) -> bool:
        return bool(self.idle) or len(self.workers) < len(self.backend.slots)

    def open_pool(self, pool: int, limit: int | None) -> None:
        self._limits[pool] = limit or math.inf

    def close_pool(self, pool: int) -> None:
        del self._limits[pool]
        self._retire(pool)

    def full_pools(self) -> list[int]:
        return [
            pool
            for pool, limit in self._limits.items()
            if limit < len(self.backend.slots)
            and sum(worker.pool == pool and worker not in self.idle for worker in self.workers.values()) >= limit
        ]

    def hire(self, pool: int) -> WorkerSlot | None:
        """A free worker of `pool`. None means to ask again once a slot has been freed."""
        for index, worker in enumerate(self.idle):
            if worker.pool == pool:
                return self.idle.pop(index)
        if (slot := next((slot for slot in self.backend.slots if slot not in self.workers), None)) is not None:
            self.workers[slot] = WorkerSlot(slot, pool)
            self.backend.spawn(pool, slot)
            return self.workers[slot]
        if self.idle and not any(worker.dying for worker in self.workers.values()):
            self.kill(self.idle.pop())  # another pool's
        return None

    def kill(self, worker: WorkerSlot) -> None:
        worker.dying = True
        self.backend.kill(worker.slot)

    def bury(self, worker: WorkerSlot) -> None:
        self._remove(worker)
        if worker.pool not in self._limits:
            self._retire(worker.pool)

    def _remove(self, worker: WorkerSlot) -> None:
        del self.workers[worker.slot]
        if worker in self.idle:
            self.idle.remove(worker)

    def _retire(self, pool: int) -> None:
        """A slot's files have one writer, so a worker that was killed keeps its slot until it is gone."""
        members = [worker for worker in self.workers.values() if worker.pool == pool]
        if not any(worker.dying for worker in members):
            for worker in members:
                self._remove(worker)
            self.backend.close_pool(pool)
