"""Which worker is in which slot, and whose pool it serves."""

import sys
from collections import deque
from dataclasses import dataclass, field

from hpcrun.ipc.messages import SCRIPT_POOL, SCRIPT_SLOT, ClosePool, OpenPool
from hpcrun.model.resources import Grant, Need
from hpcrun.supervisor.core.cluster import Place
from hpcrun.supervisor.core.instructions import Instruct, KillWorker, StartWorker
from hpcrun.supervisor.core.phases import InFlight


@dataclass(slots=True, eq=False)
class WorkerSlot:
    """A slot that has a worker in it."""

    number: int
    pool: int
    place: Place
    tries_left: int  # after so many more tries, the worker is replaced
    running: InFlight | None = None
    # These were sent with `running`, to run after it. The worker declines (hands back) those that
    # it has not started by `batch_until`.
    batched: deque[InFlight] = field(default_factory=deque)
    # The latest time to start one of `batched`. None once all are started or declined.
    batch_until: float | None = None
    loaded_at: float | None = None  # when the worker had its function; no time-out counts before
    host: str | None = None  # the worker's host on Dask or Ray, known once it has its function
    question: int | None = None  # the number of its try's question to the script, until the reply
    grant: Grant | None = None  # its try's CPUs and GPUs; after a kill, held until it is gone
    killed: bool = False  # the worker has been killed, and has not exited yet
    awaited_by: list[InFlight] = field(default_factory=list)  # these start again after that exit


class Slots:
    """Finds a worker for an evaluation: an idle one, or a new one in an empty or a freed slot."""

    def __init__(self, instruct: Instruct) -> None:
        self.numbers: list[int] = []  # all of the backend's slots, taken or free
        self.taken: dict[int, WorkerSlot] = {}
        self.idle: list[WorkerSlot] = []
        self.has_cut_script = False  # a recorded call was cut, so the script must be killed
        self._instruct = instruct
        self._pools: dict[int, OpenPool] = {}  # the open pools, by number

    def has_room(self, place: Place) -> bool:
        """Whether the place has an idle worker or an empty slot."""
        for slot in self.idle:  # this runs for every evaluation, and `any` is slow
            if slot.place is place:
                return True
        return place.taken < len(place.numbers)

    def open_pool(self, message: OpenPool) -> None:
        self._pools[message.pool] = message
        self._instruct(message)

    def close_pool(self, pool: int) -> None:
        del self._pools[pool]
        self._retire(pool)

    def full_pools(self) -> list[int]:
        """The pools whose work no free worker may take, such as those at their worker limit."""
        full = [SCRIPT_POOL]
        for pool, opened in self._pools.items():
            if not opened.limit or opened.limit >= len(self.numbers):
                continue
            busy = sum(slot.pool == pool and slot not in self.idle for slot in self.taken.values())
            if busy >= opened.limit:
                full.append(pool)
        return full

    def take_free(self, pool: int, place: Place, need: Need | None) -> WorkerSlot | None:
        """A free worker of `pool`, which is started if there is an empty slot.

        None means to ask again later. An idle worker that cannot take the work is then killed, to
        free its slot.
        """
        # CUDA reads its list of devices once, and an idle worker's earlier try may have started it.
        if need is None or not need.gpus:
            for index, slot in enumerate(self.idle):
                if slot.pool == pool and slot.place is place:
                    return self.idle.pop(index)
        for number in place.numbers:
            if number not in self.taken:
                tries = self._pools[pool].tries_per_worker or sys.maxsize
                self.taken[number] = WorkerSlot(number, pool, place, tries)
                place.taken += 1
                self._instruct(StartWorker(pool, number))
                return self.taken[number]
        idle = [slot for slot in self.idle if slot.place is place]
        if idle and not any(slot.killed and slot.place is place for slot in self.taken.values()):
            self.idle.remove(idle[-1])
            self.kill(idle[-1])
        return None

    def take_script(self, home: Place) -> WorkerSlot:
        """Give the script a slot for one recorded call. That needs none of the backend's slots."""
        if SCRIPT_SLOT in self.taken:  # its last call was cut, and it has yet to be killed
            self.release_script()
        slot = self.taken[SCRIPT_SLOT] = WorkerSlot(SCRIPT_SLOT, SCRIPT_POOL, home, tries_left=1)
        home.taken += 1
        return slot

    def release_script(self) -> None:
        self._remove(self.taken[SCRIPT_SLOT])

    def kill(self, slot: WorkerSlot) -> None:
        slot.killed = True
        if slot.number == SCRIPT_SLOT:
            self.has_cut_script = True
        else:
            self._instruct(KillWorker(slot.number))

    def on_exit(self, slot: WorkerSlot) -> None:
        self._remove(slot)
        if slot.pool not in self._pools:
            self._retire(slot.pool)

    def _remove(self, slot: WorkerSlot) -> None:
        del self.taken[slot.number]
        slot.place.taken -= 1
        if slot in self.idle:
            self.idle.remove(slot)

    def _retire(self, pool: int) -> None:
        """Free the slots of a closed pool, and close it in the backend, unless a kill is under way.

        A slot's files have one writer, so a worker that was killed keeps its slot until it is gone.
        """
        members = [slot for slot in self.taken.values() if slot.pool == pool]
        if not any(slot.killed for slot in members):
            for slot in members:
                self._remove(slot)
            self._instruct(ClosePool(pool))
