"""What the supervisor needs of a backend, and lends to it."""

import socket
from collections.abc import Callable, Collection
from typing import Protocol

from hpcrun.model.channel import Channel
from hpcrun.model.codec import Item
from hpcrun.model.messages import OpenPool

Hear = Callable[[int, Item], None]  # a message from the worker in a slot; `Exited` is its last


class Wiring(Protocol):
    """The supervisor's event loop."""

    def watch(self, channel: Channel, hear: Callable[[Item], None], ended: Callable[[], None]) -> None: ...

    def send(self, channel: Channel, item: Item) -> None: ...

    def drop(self, channel: Channel) -> None: ...


class Backend(Protocol):
    """Workers live in numbered slots, and each belongs to the pool that it was started for."""

    @property
    def slots(self) -> Collection[int]: ...

    def open_pool(self, pool: OpenPool, nursery: socket.socket) -> None: ...

    def close_pool(self, pool: int) -> None:
        """End the pool's workers. Nothing more is heard from them."""

    def spawn(self, pool: int, slot: int) -> None: ...

    def send(self, slot: int, item: Item) -> None: ...

    def hear_out(self, slot: int) -> bool:
        """Pass on all that a worker has said until now. False if there is no telling."""

    def kill(self, slot: int) -> None:
        """End a worker and all that it started."""
