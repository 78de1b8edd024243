"""Workers on this machine, forked by the script's nurseries."""

import socket
from collections.abc import Callable

from hpcrun.backends.base import Hear, Wiring
from hpcrun.model.channel import Channel
from hpcrun.model.codec import Item
from hpcrun.model.messages import Exited, Kill, Spawn


class LocalBackend:
    def __init__(self, wiring: Wiring, hear: Hear, broken: Callable[[str], None]) -> None:
        self._wiring = wiring
        self._hear = hear
        self._broken = broken
        self._nurseries: dict[int, Channel] = {}
        self._workers: dict[int, tuple[int, Channel]] = {}

    def open_pool(self, pool: int, nursery: socket.socket) -> None:
        channel = self._nurseries[pool] = Channel(nursery)
        self._wiring.watch(channel, self._exited, lambda: self._broken("The process that forks workers was killed."))

    def close_pool(self, pool: int) -> None:
        for slot in [slot for slot, (its, _) in self._workers.items() if its == pool]:
            self._wiring.drop(self._workers.pop(slot)[1])
        self._wiring.drop(self._nurseries.pop(pool))

    def spawn(self, pool: int, slot: int) -> None:
        ours, theirs = socket.socketpair()
        self._nurseries[pool].send_socket(Spawn(slot), theirs)
        channel = Channel(ours)
        self._workers[slot] = pool, channel
        self._wiring.watch(channel, lambda item: self._hear(slot, item), lambda: None)

    def send(self, slot: int, item: Item) -> None:
        if slot in self._workers:
            self._wiring.send(self._workers[slot][1], item)

    def kill(self, slot: int) -> None:
        if slot in self._workers:
            self._wiring.send(self._nurseries[self._workers[slot][0]], Kill(slot))

    def _exited(self, message: Item) -> None:
        if isinstance(message, Exited) and message.slot in self._workers:
            _, channel = self._workers.pop(message.slot)
            while last_words := channel.arrived():
                for item in last_words:
                    self._hear(message.slot, item)
            self._wiring.drop(channel)
            self._hear(message.slot, message)
