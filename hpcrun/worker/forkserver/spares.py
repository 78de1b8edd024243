"""Processes that are forked ahead, and wait for the order and the socket that they are to serve."""

import socket
from collections.abc import Callable

from hpcrun.ipc.channel import Channel
from hpcrun.ipc.wire import Item

# When a pool of spares closes, its processes put off their exits for this long. An exit takes
# milliseconds of CPU time, just when the next call's spares need that to begin their work.
# Other pools exit at once: the call after one of them mostly forks, and is no quicker for a delay.
LINGER_S = 0.02


class Spare:
    """The parent's handle on a process that is forked ahead. Make it before the fork.

    The process has run none of the user's code when it gets its order.
    """

    def __init__(self) -> None:
        ours, self._theirs = socket.socketpair()
        self._channel = Channel(ours)

    def start(
        self, fork: Callable[[Callable[[], None]], int], wait: Callable[[Channel], None]
    ) -> int:
        """Fork the process with `fork`, and return its pid.

        `wait` runs in that process, with the channel on which the order will come.
        """

        def child() -> None:
            self._channel.close()
            wait(Channel(self._theirs))

        with self._theirs:
            return fork(child)

    def hand_over(self, order: Item, sock: socket.socket) -> None:
        self._channel.send_socket(order, sock)
        self.close()

    def close(self) -> None:
        """Close the channel to the process, which ends if it has had no order."""
        self._channel.close()


def await_order(channel: Channel) -> tuple[Item, socket.socket] | None:
    """In a spare, wait for the order and its socket. None if the spare is not needed."""
    order = channel.receive()
    found = None if order is None else (order, channel.take_socket())
    channel.close()
    return found
