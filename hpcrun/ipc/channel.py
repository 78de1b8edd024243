"""A Unix socket that carries messages, and now and then another socket."""

import contextlib
import errno
import select
import socket
import threading
from collections import deque

from hpcrun.ipc.wire import Item, decode_lines
from hpcrun.model.codec import encode
from hpcrun.system import sockets
from hpcrun.system.spinning import Spinner

_CHUNK = 1 << 16
_WAIT = sockets.NO_SIGPIPE
_DONT_WAIT = sockets.NO_SIGPIPE | sockets.DONT_WAIT
_LONGEST_POLL_MS = 2**31 - 1  # 24 days
_FOR_EVER = -1  # as `poll` spells it
# An attached process comes over TCP, which gives one of these errors when the other node has died.
_UNREACHABLE = (
    errno.ETIMEDOUT,
    errno.EHOSTUNREACH,
    errno.EHOSTDOWN,
    errno.ENETUNREACH,
    errno.ENETDOWN,
)


class Channel:
    """One end of a connection between two processes, which carries one item on each line.

    Sends are buffered until `flush`. A peer that is gone sets `ended`, and causes no exception.

    Where the user's signal handlers can run, flush and receive only in an `uninterrupted` function.
    """

    def __init__(self, sock: socket.socket) -> None:
        sock.set_inheritable(False)
        sock.setblocking(True)  # whatever the script has made the default time-out
        self.socket = sock
        self.ended = False
        self.unsent = bytearray()
        self._is_closed = False
        self._mid_line = False  # the peer may have got a part of the first unsent line
        self._sending = threading.RLock()  # keeps `interject` out of the middle of a line
        self._partial = b""
        self._items: deque[Item] = deque()
        self._sockets: deque[socket.socket] = deque()
        self._poll = select.poll()
        self._poll.register(sock, select.POLLIN)
        self._spinner = Spinner(wants_first_cpu=False)

    @property
    def has_items(self) -> bool:
        """Whether `receive` needs no read."""
        return bool(self._items)

    def send(self, item: Item) -> None:
        self.unsent += encode(item) + b"\n"

    def send_socket(self, item: Item, attached: socket.socket) -> None:
        """Send `item` now and hand `attached` over; the peer claims it with `take_socket`."""
        self.flush()
        try:
            with attached, self._sending:
                socket.send_fds(self.socket, [encode(item) + b"\n"], [attached.fileno()])
        except ConnectionError:
            pass

    def interject(self, item: Item) -> None:
        """Send `item` at once, ahead of what is unsent. Another thread may call this.

        The item is dropped if a line may be half sent, or if the socket cannot take it now.
        """
        with self._sending, contextlib.suppress(OSError):
            if not self._mid_line:
                self.socket.send(encode(item) + b"\n", _DONT_WAIT)

    def take_socket(self) -> socket.socket:
        return self._sockets.popleft()

    def flush(self, wait: bool = True) -> None:
        # A fork closes its copy of the channel. This check comes before the lock, since the fork's
        # copy of that may be held for ever.
        if self._is_closed:
            self.unsent.clear()
            return
        flags = _WAIT if wait else _DONT_WAIT
        with self._sending:
            try:
                while self.unsent:
                    del self.unsent[: self.socket.send(self.unsent, flags)]
            except BlockingIOError:
                pass
            except OSError as error:
                if not _means_peer_is_gone(error):
                    raise
                self.unsent.clear()
            self._mid_line = bool(self.unsent)

    def receive(self, timeout_s: float | None = None) -> Item | None:
        """The next item, or None if the time passed or the peer is gone."""
        while not self._items:
            if not self._read(timeout_s):
                return None
        return self._items.popleft()

    def arrived(self) -> list[Item]:
        """Take the items that have arrived, without waiting.

        Reading stops as soon as there is an item, so a talkative peer cannot hold the caller here.
        """
        while not self._items and self._read(0):
            pass
        items = list(self._items)
        self._items.clear()
        return items

    def close(self) -> None:
        """Close the socket. From here on the channel acts as if the peer were gone."""
        self.ended = self._is_closed = True
        self._items.clear()
        for sock in (self.socket, *self._sockets):
            sock.close()

    def _read(self, timeout_s: float | None) -> bool:
        """Read once. Returns False if nothing came in time, or the peer is gone."""
        if self.ended:
            return False
        if timeout_s != 0:
            timeout_ms = _FOR_EVER if timeout_s is None else min(timeout_s * 1000, _LONGEST_POLL_MS)
            if not self._spinner.wait(self._poll.poll, timeout_ms):
                return False
        flags = _WAIT if timeout_s is None else _DONT_WAIT
        try:
            data, attached, _, _ = self.socket.recvmsg(_CHUNK, sockets.ROOM_FOR_A_DESCRIPTOR, flags)
        except BlockingIOError:
            return False
        except OSError as error:
            if not _means_peer_is_gone(error):
                raise
            data = b""
            attached = []
        for _, _, packed in attached:
            (fd,) = sockets.DESCRIPTOR.unpack(packed)
            self._sockets.append(socket.socket(fileno=fd))
        lines, _, self._partial = (self._partial + data).rpartition(b"\n")
        self._items.extend(decode_lines(lines))
        self.ended = not data
        return not self.ended


def _means_peer_is_gone(error: OSError) -> bool:
    return isinstance(error, ConnectionError) or error.errno in _UNREACHABLE
