"""A program's standard output and error, read in the order in which it wrote to them."""

import contextlib
import errno
import os
import select
from collections.abc import Iterator

from hpcrun.system import IS_LINUX

if IS_LINUX:
    import fcntl

_PAGE = 4096
_CHUNK = 1 << 16
_F_SETPIPE_SZ = 1031  # `fcntl` lacks the name if Python was built on an old system


class Pipes:
    """The pipes for a program's standard output and error.

    One pipe for both would keep the order, but let a warning land in the middle of a number. So
    there are two, and each holds only one write (Linux's packet mode, with room for one packet). A
    program cannot write to a pipe again before we have read it, and an edge-triggered epoll lists
    the pipes in the order they were filled.
    """

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._streams: dict[int, int] = {}  # 1 or 2, by our end, until that has ended
        self.programs_ends: list[int] = []
        for stream in (1, 2):
            ours, theirs = _pipe_for_one_write()
            self._streams[ours] = stream
            self.programs_ends.append(theirs)
            os.set_blocking(ours, False)
            self._epoll.register(ours, select.EPOLLIN | select.EPOLLET)

    @property
    def are_open(self) -> bool:
        return bool(self._streams)

    def read(self, timeout_s: float) -> Iterator[tuple[int, bytes]]:
        """Yield each piece of output after its stream, 1 or 2. An empty piece ends that stream."""
        for fd, events in self._epoll.poll(timeout_s):
            with contextlib.suppress(BlockingIOError):
                if data := os.read(fd, _CHUNK):
                    yield self._streams[fd], data
            if events & select.EPOLLHUP:
                # The program may have made the pipe larger than a chunk.
                while data := os.read(fd, _CHUNK):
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


def _pipe_for_one_write() -> tuple[int, int]:
    """The reading and the writing end of a pipe that holds only one write at a time.

    Some sandboxes have no such pipes. With a plain one only the order between the two streams
    suffers.

    Before Linux 4.5 `F_SETFL` refuses `O_DIRECT` on a pipe, so the flag is given when the pipe is
    made. There a program that passes its stream's flags back to `F_SETFL` gets EINVAL. A plain pipe
    would spare it that, but the order of the streams decides which value of a metric is the last,
    so results could change in silence.
    """
    try:
        ours, theirs = os.pipe2(os.O_DIRECT | os.O_CLOEXEC)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        ours, theirs = os.pipe()
    with contextlib.suppress(OSError):
        fcntl.fcntl(theirs, _F_SETPIPE_SZ, _PAGE)
    return ours, theirs
