"""Which worker is in which slot, and whose pool it serves."""

import math
import sys
from collections import deque
from dataclasses import dataclass, field

from hpcrun.ipc.messages import ClosePool, OpenPool
from hpcrun.model.resources import Grant
from hpcrun.supervisor.instructions import Instruct, KillWorker, StartWorker
from hpcrun.supervisor.phases import InFlight


@dataclass(slots=True, eq=False)
class WorkerSlot:
    """A slot that has a worker in it."""

    number: int
    pool: int
    tries_left: int  # after which the worker is replaced
    running: InFlight | None = None
    batched: deque[InFlight] = field(default_factory=deque)  # these follow `running`, unless they are declined
    batch_until: float | None = None  # set until the worker has started the last of its batch, or has declined
    loaded_at: float | None = None  # when the worker had its function; a time-out counts from then at the earliest
    question: int | None = None  # the number of the one that its try has put to the script, until the reply
    grant: Grant | None = None  # until its try has ended by itself, or the worker is gone
    killed: bool = False  # and not yet gone


class Slots:
    """Finds a worker for an evaluation: an idle one of its pool, a new one, or the slot of another pool's."""

    def __init__(self, instruct: Instruct) -> None:
        self.numbers: list[int] = []  # that the backend has
        self.taken: dict[int, WorkerSlot] = {}
        self.idle: list[WorkerSlot] = []
        self._instruct = instruct
        self._pools: dict[int, OpenPool] = {}  # that are open

    @property
    def has_room(self) -> bool:
        return bool(self.idle) or len(self.taken) < len(self.numbers)

    def open_pool(self, message: OpenPool) -> None:
        self._pools[message.pool] = message
        self._instruct(message)

    def close_pool(self, pool: int) -> None:
        del self._pools[pool]
        self._retire(pool)

    def full_pools(self) -> list[int]:
        return [
            pool
            for pool, opened in self._pools.items()
            if (limit := opened.limit or math.inf) < len(self.numbers)
            and sum(slot.pool == pool and slot not in self.idle for slot in self.taken.values()) >= limit
        ]

    def take_free(self, pool: int) -> WorkerSlot | None:
        """A free worker of `pool`. None means to ask again once a slot has been freed."""
        for index, slot in enumerate(self.idle):
            if slot.pool == pool:
                return self.idle.pop(index)
        if (number := next((number for number in self.numbers if number not in self.taken), None)) is not None:
            self.taken[number] = WorkerSlot(number, pool, self._pools[pool].tries_per_worker or sys.maxsize)
            self._instruct(StartWorker(pool, number))
            return self.taken[number]
        if self.idle and not any(slot.killed for slot in self.taken.values()):
            self.kill(self.idle.pop())  # another pool's
        return None

    def kill(self, slot: WorkerSlot) -> None:
        slot.killed = True
        self._instruct(KillWorker(slot.number))

    def on_exit(self, slot: WorkerSlot) -> None:
        self._remove(slot)
        if slot.pool not in self._pools:
            self._retire(slot.pool)

    def _remove(self, slot: WorkerSlot) -> None:
        del self.taken[slot.number]
        if slot in self.idle:
            self.idle.remove(slot)

    def _retire(self, pool: int) -> None:
        """A slot's files have one writer, so a worker that was killed keeps its slot until it is gone."""
        members = [slot for slot in self.taken.values() if slot.pool == pool]
        if not any(slot.killed for slot in members):
            for slot in members:
                self._remove(slot)
            self._instruct(ClosePool(pool))
