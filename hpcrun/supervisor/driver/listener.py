"""The port at which processes attach, and their connections."""

import contextlib
import functools
import hmac
import itertools
import os
import socket
from collections.abc import Callable

from hpcrun.backends import nodes
from hpcrun.debug import log
from hpcrun.ipc.attaching import Address
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.loop import Loop
from hpcrun.ipc.wire import Item
from hpcrun.model.errors import HpcrunError
from hpcrun.system import accounting

_BACKLOG = 4096  # all ranks of a large job come at once
_MOST_STRANGERS = 256  # connections that have not given the password yet


class Listener:
    """Accepts the connections of attached processes, and numbers each as a `link`.

    It takes nothing but the password from a connection until that is right. The password is only in
    the environment of the attempt's processes, which others cannot read.
    """

    def __init__(
        self,
        loop: Loop,
        on_messages: Callable[[int, list[Item]], None],
        on_closed: Callable[[int], None],
        has_other_jobs: bool = False,
    ) -> None:
        self.address: Address | None = None  # None on a machine with no network at all
        self._loop = loop
        self._on_messages = on_messages
        self._on_closed = on_closed
        self._numbers = itertools.count(1)
        self._strangers: list[socket.socket] = []
        self._channels: dict[int, Channel] = {}  # by link
        try:
            host = nodes.address(nodes.count(), has_other_jobs)
            self._server = socket.create_server((host, 0), backlog=_BACKLOG)
        except (OSError, HpcrunError):
            log.exception("No process can attach.")
            return
        self._server.setblocking(False)
        host, port = self._server.getsockname()
        self.address = Address(host, port, os.urandom(32).hex())
        loop.watch_fd(self._server.fileno(), self._accept)

    def send(self, link: int, item: Item) -> None:
        if link in self._channels:
            self._loop.send(self._channels[link], item)

    def end(self, link: int) -> None:
        """Close a connection. Its process then kills itself, on whichever node it is."""
        if link in self._channels:
            self._loop.drop(self._channels.pop(link))
            self._loop.post(functools.partial(self._on_closed, link))

    def close(self) -> None:
        for channel in self._channels.values():
            self._loop.drop(channel)
        self._channels.clear()
        if self.address:
            for sock in (self._server, *self._strangers):
                self._loop.unwatch_fd(sock.fileno())
                sock.close()

    def _accept(self) -> None:
        # Each rank's connection takes a descriptor, so allow as many as the hard limit does.
        hard = accounting.open_files_limit().hard
        accounting.set_open_files_limit(accounting.Limit(hard, hard))
        with contextlib.suppress(OSError):
            sock, _ = self._server.accept()
            sock.setblocking(False)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._strangers.append(sock)
            self._loop.watch_fd(sock.fileno(), functools.partial(self._admit, sock))
        if len(self._strangers) > _MOST_STRANGERS:
            self._forget(self._strangers[0]).close()

    def _admit(self, sock: socket.socket) -> None:
        """Check a new connection's password. If it is right, answer it and start to listen."""
        assert self.address
        password = self.address.password
        self._forget(sock)
        try:
            if not hmac.compare_digest(sock.recv(len(password)), password):
                raise PermissionError
            sock.send(self.address.countersign)
        except OSError:
            sock.close()
            return
        link = next(self._numbers)
        self._channels[link] = Channel(sock)
        on_messages = functools.partial(self._on_messages, link)
        self._loop.watch(self._channels[link], on_messages, functools.partial(self.end, link))

    def _forget(self, stranger: socket.socket) -> socket.socket:
        self._strangers.remove(stranger)
        self._loop.unwatch_fd(stranger.fileno())
        return stranger
