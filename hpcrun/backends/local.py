"""Workers on this machine, forked by nurseries."""

import functools
import socket
from collections.abc import Callable
from typing import NamedTuple

from hpcrun.backends.base import OnMessages, Wiring
from hpcrun.ipc import batches
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.joining import JobOrder
from hpcrun.ipc.messages import (
    Exited,
    Kill,
    LimitReached,
    MemorySample,
    OpenPool,
    Spawn,
    StopProgram,
)
from hpcrun.ipc.wire import Item

# What a worker may have sent that is still unread, before it must wait. The kernel counts each
# message as nearly a kilobyte, so with its default a worker would wait in the middle of a batch.
_UNREAD_BYTES = 1024 * (batches.MOST + 1)


class _Worker(NamedTuple):
    pool: int
    channel: Channel


class LocalBackend:
    """Has a channel to each pool's nursery, and one to each worker."""

    round_trip_s = 0.0
    slots_by_node = None

    def __init__(
        self,
        wiring: Wiring,
        on_messages: OnMessages,
        environments: dict[int, dict[str, str]],
        memory_limit: int | None,
        on_limit: Callable[[str], None],
        on_lost: Callable[[str], None],
    ) -> None:
        """`environments` has the variables of each slot.

        `on_limit` is told when the machine has no room for a worker, and `on_lost` when a nursery
        is gone.
        """
        self.slots = list(environments)
        self._environments = environments
        self._memory_limit = memory_limit
        self._wiring = wiring
        self._on_messages = on_messages
        self._on_limit = on_limit
        self._on_lost = on_lost
        self._nurseries: dict[int, Channel] = {}  # by pool
        self._workers: dict[int, _Worker] = {}  # by slot

    def tell_job(self, order: JobOrder) -> None:
        raise NotImplementedError  # jobs join only through Dask

    def open_pool(self, pool: OpenPool, nursery: Callable[[], socket.socket]) -> None:
        channel = self._nurseries[pool.pool] = Channel(nursery())
        self._wiring.watch(
            channel,
            self._on_nursery,
            lambda: self._on_lost("The process that forks workers was killed."),
        )

    def close_pool(self, pool: int) -> None:
        for slot, worker in list(self._workers.items()):
            if worker.pool == pool:
                del self._workers[slot]
                self._wiring.drop(worker.channel)
        self._wiring.drop(self._nurseries.pop(pool))

    def spawn(self, pool: int, slot: int) -> None:
        ours, theirs = socket.socketpair()
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _UNREAD_BYTES)
        # When tries are packed by their needs, there can be more slots than environments. Each
        # try's grant then names its GPUs.
        order = Spawn(slot, self._environments.get(slot, {}), self._memory_limit)
        self._nurseries[pool].send_socket(order, theirs)
        channel = Channel(ours)
        self._workers[slot] = _Worker(pool, channel)
        self._wiring.watch(channel, functools.partial(self._on_messages, slot), lambda: None)

    def send(self, slot: int, item: Item) -> None:
        if slot in self._workers:
            self._wiring.send(self._workers[slot].channel, item)

    def kill(self, slot: int) -> None:
        if slot in self._workers:
            self._wiring.send(self._nurseries[self._workers[slot].pool], Kill(slot))

    def read_all(self, slot: int) -> bool:
        while slot in self._workers and (items := self._workers[slot].channel.arrived()):
            self._on_messages(slot, items)
        return True

    def renew_lease(self, until: float) -> None:
        """Does nothing: the workers are below the script, and freeze with it."""

    def stop_programs(self) -> None:
        for _, channel in list(self._workers.values()):
            channel.interject(StopProgram())

    def close(self) -> None:
        """Does nothing: the workers are below the script, and end with it."""

    def wait_closed(self, timeout_s: float) -> None:
        pass

    def _on_nursery(self, messages: list[Item]) -> None:
        for message in messages:
            if isinstance(message, LimitReached):
                self._on_limit(message.text)
            elif isinstance(message, (Exited, MemorySample)) and message.slot in self._workers:
                if isinstance(message, Exited):
                    self.read_all(message.slot)  # the worker's last messages go before its exit
                    self._wiring.drop(self._workers.pop(message.slot).channel)
                self._on_messages(message.slot, [message])
