"""The user's open files, which a fork shares: one position for all processes, and a copy of each buffer."""

import contextlib
import fcntl
import gc
import io
import itertools
import os
import stat
import threading
import time
import weakref
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

_DESCRIPTORS = "/proc/self/fd"
_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_SYNC | os.O_DIRECT
_LOCKED_S = 5.0
_SEARCH_SHARE = 0.01


class Descriptor(NamedTuple):
    """An open regular file."""

    fd: int
    inode: int
    flags: int
    position: int
    at_end: bool

    @property
    def access(self) -> int:
        return self.flags & os.O_ACCMODE


class OpenFiles:
    """The files of one process, apart from its standard streams. A forked worker goes on with the script's."""

    def __init__(self, our_folders: tuple[str, ...], our_fds: Collection[int] = ()) -> None:
        self.any_open = False  # also a pipe or a socket, at the last `look`
        # How the links of our own descriptors begin, as in "socket:[123]". Their numbers would not do: a worker has
        # closed the script's, and a user's file may get the same.
        self._ours = (*our_folders, *(os.readlink(f"{_DESCRIPTORS}/{fd}") for fd in our_fds))
        self._regular: list[Descriptor] = []
        self._writers: list[weakref.ref[Any]] = []  # Python's buffers in front of those that can be written
        self._searched_for: set[tuple[int, int]] = set()  # the descriptors and inodes that they were looked up for
        self._search_due = 0.0
        self._count = 0  # of descriptors, at the last look
        self._identities: dict[int, object] = {}  # of the user's descriptors, then
        self._listing: int | str = _DESCRIPTORS  # a worker keeps it open, which makes counting quicker

    def look(self) -> None:
        """Take in what has been opened and closed, and write out all buffers."""
        began, theirs = time.monotonic(), list(self._users_descriptors())
        writable = {(one.fd, one.inode) for one in _regular(theirs) if one.access != os.O_RDONLY}
        writers = self._open_writers()
        if writable and (writable - self._searched_for or len(writers) < len(self._writers) or self._is_search_due()):
            # In a worker this meets only its own objects, since the nursery has frozen the script's.
            writers += [new for new in _buffered_writers({fd for fd, _ in writable}) if new not in writers]
            self._search_due = began + (time.monotonic() - began) / _SEARCH_SHARE
        self._writers, self._searched_for = list(map(weakref.ref, writers)), writable
        for writer in writers:
            writer.flush()
        self.any_open, self._regular, self._count = bool(theirs), list(_regular(theirs)), self._count_descriptors()
        self._identities = {fd: _identity(fd) for fd in theirs}

    def flush(self) -> None:
        """In a worker, before anything is recorded. It takes a microsecond for each of the user's descriptors,
        and far longer if the evaluation has kept a new file."""
        writers = self._open_writers() if self._writers else []
        if len(writers) < len(self._writers) or self._have_descriptors_changed() or self._is_search_due():
            self.look()
        else:
            for writer in writers:
                writer.flush()

    def drop_copied_buffers(self) -> None:
        """Just after a fork from a script with other threads, one of which may have been writing to its log.

        What it had buffered is the script's to write. If it held the buffer's lock, nobody here ever releases that.
        """
        logs = {one.fd for one in self._regular if one.access == os.O_WRONLY}
        for writer in [writer for writer in self._open_writers() if writer.fileno() in logs]:
            with _pointed_at_nothing(writer.fileno()):
                flushing = threading.Thread(target=writer.flush, daemon=True)
                flushing.start()
                flushing.join(_LOCKED_S)
            if flushing.is_alive():
                self._writers.remove(weakref.ref(writer))

    def take_own_positions(self) -> None:
        """In a new worker, once it has opened its log. A file that is only written keeps the shared position, which
        puts writes one after another."""
        for one in self._regular:
            if one.access == os.O_WRONLY:
                continue
            with contextlib.suppress(OSError):  # its permissions have changed, or the file system cannot do this
                own = os.open(f"{_DESCRIPTORS}/{one.fd}", one.flags & _KEPT_FLAGS)
                os.lseek(own, one.position, os.SEEK_SET)
                if one.access == os.O_RDWR and one.at_end and not one.flags & os.O_APPEND:
                    for writer in self._open_writers():
                        if type(writer) is io.BufferedRandom and writer.fileno() == one.fd:
                            _append_through_shared_position(writer.raw, one.position)
                os.dup2(own, one.fd, inheritable=os.get_inheritable(one.fd))
                os.close(own)
        self._listing = os.open(_DESCRIPTORS, os.O_RDONLY)
        self._count, self._search_due = self._count_descriptors(), 0.0

    def _is_search_due(self) -> bool:
        """A new buffer round a known descriptor, as `os.fdopen` makes, shows in nothing but a search of all objects.
        That takes a while, so without a sign of something new it gets a share of the time."""
        return bool(self._searched_for) and time.monotonic() >= self._search_due

    def _have_descriptors_changed(self) -> bool:
        """Their count alone would miss an evaluation that closes one file and opens another."""
        if self._count_descriptors() != self._count:
            return True
        return any(_identity(fd) != before for fd, before in self._identities.items())

    def _count_descriptors(self) -> int:
        return os.stat(self._listing).st_size or len(os.listdir(self._listing))  # the size is 0 before Linux 6.2

    def _open_writers(self) -> list[Any]:
        return [writer for reference in self._writers if _descriptor_of(writer := reference()) is not None]

    def _users_descriptors(self) -> Iterator[int]:
        for fd in map(int, os.listdir(_DESCRIPTORS)):
            with contextlib.suppress(OSError):  # that of the listing itself is gone
                if fd > 2 and not os.readlink(f"{_DESCRIPTORS}/{fd}").startswith(self._ours):
                    yield fd


def _identity(fd: int) -> object:
    try:
        return os.fstat(fd).st_ino, fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE
    except OSError:
        return None


def _regular(fds: list[int]) -> Iterator[Descriptor]:
    for fd in fds:
        with contextlib.suppress(OSError):  # another thread has closed it, or it cannot seek
            if stat.S_ISREG((status := os.fstat(fd)).st_mode):
                position, flags = os.lseek(fd, 0, os.SEEK_CUR), fcntl.fcntl(fd, fcntl.F_GETFL)
                yield Descriptor(fd, status.st_ino, flags, position, position == status.st_size)


def _buffered_writers(fds: set[int]) -> list[Any]:
    kinds, objects = {kind for base in _BUFFERED for kind in (base, *base.__subclasses__())}, gc.get_objects()
    streams = itertools.compress(objects, map(kinds.__contains__, map(type, objects)))
    return [stream for stream in streams if _descriptor_of(stream) in fds]


def _descriptor_of(stream: Any) -> int | None:
    """None if it is closed, or if something lies between it and the file: flushing a compressor changes its output."""
    try:
        raw = (stream.buffer if isinstance(stream, io.TextIOWrapper) else stream).raw
        return raw.fileno() if type(raw) is io.FileIO else None
    except (AttributeError, ValueError):
        return None


@contextlib.contextmanager
def _pointed_at_nothing(fd: int) -> Iterator[None]:
    real, nothing, inheritable = os.dup(fd), os.open(os.devnull, os.O_WRONLY), os.get_inheritable(fd)
    os.dup2(nothing, fd)
    yield
    os.dup2(real, fd, inheritable)
    os.close(real)
    os.close(nothing)


def _append_through_shared_position(raw: Any, end: int) -> None:
    """For a file opened with "w+", which may be a log or a table that workers read.

    Reads need the worker's own position. A write that goes on where the file ended needs the shared one, or the
    workers would overwrite each other.
    """
    shared, write = os.dup(raw.fileno()), raw.write

    def write_in_turn(data: Any) -> Any:
        nonlocal end
        if raw.tell() != end:
            return write(data)
        written = os.write(shared, data)
        end = raw.seek(written, os.SEEK_CUR)
        return written

    raw.write = write_in_turn
