"""Workers on this machine, forked by the script's nurseries."""

import functools
import socket
from collections.abc import Callable

from hpcrun.backends.base import Hear, Wiring
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.messages import Exited, Holds, Kill, OpenPool, Spawn
from hpcrun.ipc.wire import Item


class LocalBackend:
    round_trip_s = 0.0

    def __init__(
        self,
        wiring: Wiring,
        hear: Hear,
        broken: Callable[[str], None],
        environments: list[dict[str, str]],
        memory_limit: int | None,
    ) -> None:
        """`environments` has the variables of each slot."""
        self.slots = range(len(environments))
        self._environments = environments
        self._memory_limit = memory_limit
        self._wiring = wiring
        self._hear = hear
        self._broken = broken
        self._nurseries: dict[int, Channel] = {}
        self._shipments: dict[int, object] = {}
        self._workers: dict[int, tuple[int, Channel]] = {}

    def open_pool(self, pool: OpenPool, nursery: Callable[[], socket.socket]) -> None:
        channel = self._nurseries[pool.pool] = Channel(nursery())
        self._shipments[pool.pool] = pool.shipment
        self._wiring.watch(
            channel, self._hear_nursery, lambda: self._broken("The process that forks workers was killed.")
        )

    def close_pool(self, pool: int) -> None:
        for slot in [slot for slot, (its, _) in self._workers.items() if its == pool]:
            self._wiring.drop(self._workers.pop(slot)[1])
        self._wiring.drop(self._nurseries.pop(pool))
        del self._shipments[pool]

    def spawn(self, pool: int, slot: int) -> None:
        ours, theirs = socket.socketpair()
        self._nurseries[pool].send_socket(
            Spawn(slot, self._environments[slot], self._memory_limit, self._shipments[pool]), theirs
        )
        channel = Channel(ours)
        self._workers[slot] = pool, channel
        self._wiring.watch(channel, functools.partial(self._hear, slot), lambda: None)

    def send(self, slot: int, item: Item) -> None:
        if slot in self._workers:
            self._wiring.send(self._workers[slot][1], item)

    def kill(self, slot: int) -> None:
        if slot in self._workers:
            self._wiring.send(self._nurseries[self._workers[slot][0]], Kill(slot))

    def hear_out(self, slot: int) -> bool:
        while items := self._workers[slot][1].arrived():
            for item in items:
                self._hear(slot, item)
        return True

    def close(self) -> None:
        """Its processes are the script's, and end with it."""

    def wait_closed(self, timeout_s: float) -> None:
        pass

    def _hear_nursery(self, message: Item) -> None:
        if isinstance(message, (Exited, Holds)) and message.slot in self._workers:
            if isinstance(message, Exited):
                self.hear_out(message.slot)
                self._wiring.drop(self._workers.pop(message.slot)[1])
            self._hear(message.slot, message)
