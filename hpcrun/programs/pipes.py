"""A program's standard output and error, read in the order in which it wrote to them."""

import contextlib
import fcntl
import os
import select
from collections.abc import Iterator

_PAGE = 4096
_CHUNK = 1 << 16


class Pipes:
    """One pipe for both would keep the order, but would let a warning land in the middle of a number.

    So there are two, and each holds only one write (Linux's packet mode, with room for one packet). A program cannot
    write to a pipe again before we have read it, and an edge-triggered epoll lists them in the order they were filled.
    """

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._streams: dict[int, int] = {}  # 1 or 2, by our end, until that has ended
        self.programs_ends: list[int] = []
        for stream in (1, 2):
            ours, theirs = os.pipe()
            self._streams[ours] = stream
            self.programs_ends.append(theirs)
            fcntl.fcntl(theirs, fcntl.F_SETFL, os.O_DIRECT)
            fcntl.fcntl(theirs, fcntl.F_SETPIPE_SZ, _PAGE)
            os.set_blocking(ours, False)
            self._epoll.register(ours, select.EPOLLIN | select.EPOLLET)

    @property
    def are_open(self) -> bool:
        return bool(self._streams)

    def read(self, timeout_s: float) -> Iterator[tuple[int, bytes]]:
        """Pieces, each with its stream. An empty one is that stream's end."""
        for fd, events in self._epoll.poll(timeout_s):
            with contextlib.suppress(BlockingIOError):
                if data := os.read(fd, _CHUNK):
                    yield self._streams[fd], data
            if events & select.EPOLLHUP:
                while data := os.read(fd, _CHUNK):  # of a pipe that the program has made larger
                    yield self._streams[fd], data
                os.close(fd)
                yield self._streams.pop(fd), b""

    def close_programs_ends(self) -> None:
        while self.programs_ends:
            os.close(self.programs_ends.pop())

    def close(self) -> None:
        self.close_programs_ends()
        self._epoll.close()
        for fd in self._streams:
            os.close(fd)
