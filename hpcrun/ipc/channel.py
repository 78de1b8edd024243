"""A Unix socket that carries messages, and now and then another socket."""

import contextlib
import select
import socket
import struct
from collections import deque

from hpcrun.ipc.wire import Item, decode_lines
from hpcrun.model.codec import encode

_CHUNK = 1 << 16
_WAIT, _DONT_WAIT = int(socket.MSG_NOSIGNAL), int(socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)
_LONGEST_POLL_MS = 2**31 - 1  # 24 days
_FD = struct.Struct("i")
_ANCILLARY = socket.CMSG_SPACE(_FD.size)


class Channel:
    """Sends are buffered until `flush`. A peer that is gone shows as `ended`, never as an exception."""

    def __init__(self, sock: socket.socket) -> None:
        sock.set_inheritable(False)
        sock.setblocking(True)  # whatever the script has made the default time-out
        self.socket = sock
        self.ended = False
        self.unsent = bytearray()
        self._mid_line = False  # the peer may have got a part of the first unsent line
        self._partial = b""
        self._items: deque[Item] = deque()
        self._sockets: deque[socket.socket] = deque()
        self._poll = select.poll()
        self._poll.register(sock, select.POLLIN)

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
            with attached:
                socket.send_fds(self.socket, [encode(item) + b"\n"], [attached.fileno()])
        except ConnectionError:
            pass

    def interject(self, item: Item) -> None:
        """For another thread: send `item` ahead of what is unsent, if that can be done at once and between lines."""
        if not self._mid_line:
            with contextlib.suppress(OSError):
                self.socket.send(encode(item) + b"\n", _DONT_WAIT)

    def take_socket(self) -> socket.socket:
        return self._sockets.popleft()

    def flush(self, wait: bool = True) -> None:
        flags = _WAIT if wait else _DONT_WAIT
        try:
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent, flags)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self.unsent.clear()
        self._mid_line = bool(self.unsent)

    def receive(self, timeout_s: float | None = None) -> Item | None:
        """The next item, or None if the time passed or the peer is gone."""
        while not self._items:
            if not self._read(timeout_s):
                return None
        return self._items.popleft()

    def arrived(self) -> list[Item]:
        """What one read brings, without waiting. A talkative peer cannot hold the caller here."""
        while not self._items and self._read(0):
            pass
        items = list(self._items)
        self._items.clear()
        return items

    def close(self) -> None:
        self.ended = True
        for sock in (self.socket, *self._sockets):
            sock.close()

    def _read(self, timeout_s: float | None) -> bool:
        if self.ended or (timeout_s and not self._poll.poll(min(timeout_s * 1000, _LONGEST_POLL_MS))):
            return False
        try:
            data, attached, _, _ = self.socket.recvmsg(_CHUNK, _ANCILLARY, _WAIT if timeout_s is None else _DONT_WAIT)
        except BlockingIOError:
            return False
        except ConnectionError:
            data, attached = b"", []
        for _, _, fd in attached:
            self._sockets.append(socket.socket(fileno=_FD.unpack(fd)[0]))
        lines, _, self._partial = (self._partial + data).rpartition(b"\n")
        self._items.extend(decode_lines(lines))
        self.ended = not data
        return not self.ended
