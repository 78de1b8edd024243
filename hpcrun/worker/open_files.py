"""The user's open files. A fork shares each one's position, and copies each one's buffer."""

import contextlib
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

from hpcrun.system import descriptors
from hpcrun.system.time_budget import TimeBudget

_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_LOCKED_S = 5.0  # a buffer whose flush hangs for this long counts as locked for good
_SEARCH_SHARE = 0.01  # the fraction of the time that routine searches for buffers may take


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
    """Tracks and flushes the user's open files in one process, apart from its standard streams.

    A forked worker goes on with its copy of the script's `OpenFiles`.
    """

    def __init__(self, our_folders: tuple[str, ...], our_fds: Collection[int] = ()) -> None:
        # Whether the user had a file, a pipe or a socket open at the last `look`.
        self.any_open = False
        # hpcrun's own descriptors are known by how their links in /proc begin, as in
        # "socket:[123]". Their numbers would not do: a worker has closed the script's, and a user's
        # file may get the same number.
        self._ours = (*our_folders, *map(descriptors.target_of, our_fds))
        self._regular: list[Descriptor] = []
        # Python's buffers in front of the files that can be written, and the descriptors and inodes
        # of the files for which those were last searched.
        self._writers: list[weakref.ref[Any]] = []
        self._searched_for: set[tuple[int, int]] = set()
        self._search_budget = TimeBudget(_SEARCH_SHARE)
        self._count = 0  # how many descriptors were open at the last look
        self._count_in_new_worker = 0
        # What each of the user's descriptors was at that look.
        self._identities: dict[int, object] = {}
        self._counter = descriptors.Counter()

    def look(self) -> None:
        """Take in what has been opened and closed, and write out all buffers."""
        began = time.monotonic()
        fds = list(self._users_descriptors())
        writable = {(file.fd, file.inode) for file in _regular(fds) if file.access != os.O_RDONLY}
        writers = self._open_writers()
        has_news = writable - self._searched_for or len(writers) < len(self._writers)
        if writable and (has_news or self._is_search_due()):
            # In a worker the search meets only the worker's own objects, since the nursery has
            # hidden the script's with `gc.freeze`.
            found = _buffered_writers({fd for fd, _ in writable})
            writers += [writer for writer in found if writer not in writers]
            self._search_budget.spend(time.monotonic() - began)
        self._writers = list(map(weakref.ref, writers))
        self._searched_for = writable
        for writer in writers:
            writer.flush()
        self.any_open = bool(fds)
        self._regular = list(_regular(fds))  # anew, since the flush has moved their positions
        self._count = self._counter.count()
        self._identities = {fd: _identity(fd) for fd in fds}

    def flush(self) -> None:
        """Write out all buffers. A worker does so before anything is recorded.

        It takes a microsecond for each of the user's descriptors, and far longer if the evaluation
        has kept a new file.
        """
        writers = self._open_writers() if self._writers else []
        has_closed_one = len(writers) < len(self._writers)
        if has_closed_one or self._have_descriptors_changed() or self._is_search_due():
            self.look()
        else:
            for writer in writers:
                writer.flush()

    def drop_copied_buffers(self) -> None:
        """Discard what a fork has copied in the buffers of files that are open only for writing.

        Call just after a fork from a script with other threads, which may be writing to logs. What
        such a thread had buffered is the script's to write. If it held the buffer's lock, nobody
        here ever releases that, so a buffer whose flush hangs is forgotten.
        """
        logs = {file.fd for file in self._regular if file.access == os.O_WRONLY}
        for writer in [writer for writer in self._open_writers() if writer.fileno() in logs]:
            with _pointed_at_nothing(writer.fileno()):
                flushing = threading.Thread(target=writer.flush, daemon=True)
                flushing.start()
                flushing.join(_LOCKED_S)
            if flushing.is_alive():
                self._writers.remove(weakref.ref(writer))

    def take_own_positions(self) -> None:
        """Reopen the readable files, so that this worker's reads move no other process's position.

        Call in a new worker, once it has opened its log. A file that is only written keeps the
        shared position, which puts writes one after another.
        """
        for file in self._regular:
            if file.access == os.O_WRONLY:
                continue
            # Reopening fails if the file's permissions have changed, or its file system refuses.
            with contextlib.suppress(OSError):
                own = descriptors.reopen(file.fd, file.flags)
                os.lseek(own, file.position, os.SEEK_SET)
                if file.access == os.O_RDWR and file.at_end and not file.flags & os.O_APPEND:
                    for writer in self._open_writers():
                        if type(writer) is io.BufferedRandom and writer.fileno() == file.fd:
                            _append_through_shared_position(writer.raw, file.position)
                os.dup2(own, file.fd, inheritable=os.get_inheritable(file.fd))
                os.close(own)
        self._counter.keep_open()
        self._count = self._count_in_new_worker = self._counter.count()
        self._search_budget = TimeBudget(_SEARCH_SHARE)

    def have_grown(self) -> bool:
        """Whether this worker has more descriptors than at `take_own_positions`."""
        return self._counter.count() > self._count_in_new_worker

    def _is_search_due(self) -> bool:
        """Whether to search all objects for buffers, although there is no sign of a new one.

        Only a search finds a new buffer on a known descriptor, as `os.fdopen` makes. A search takes
        a while, so it gets a share of the time.
        """
        return bool(self._searched_for) and self._search_budget.is_due()

    def _have_descriptors_changed(self) -> bool:
        """Whether a descriptor has been opened, closed or replaced since the last `look`.

        Their count alone would miss an evaluation that closes one file and opens another.
        """
        if self._counter.count() != self._count:
            return True
        identities = self._identities
        return bool(identities) and any(_identity(fd) != identities[fd] for fd in identities)

    def _open_writers(self) -> list[Any]:
        writers = [reference() for reference in self._writers]
        return [writer for writer in writers if _descriptor_of(writer) is not None]

    def _users_descriptors(self) -> Iterator[int]:
        for link in descriptors.links():
            if link.fd > 2 and not link.target.startswith(self._ours):
                yield link.fd


def _identity(fd: int) -> object:
    """A descriptor's inode and access mode, or None if it is closed."""
    try:
        return os.fstat(fd).st_ino, descriptors.flags_of(fd) & os.O_ACCMODE
    except OSError:
        return None


def _regular(fds: list[int]) -> Iterator[Descriptor]:
    for fd in fds:
        with contextlib.suppress(OSError):  # another thread has closed it, or it cannot seek
            status = os.fstat(fd)
            if stat.S_ISREG(status.st_mode):
                position = os.lseek(fd, 0, os.SEEK_CUR)
                flags = descriptors.flags_of(fd)
                yield Descriptor(fd, status.st_ino, flags, position, position == status.st_size)


def _buffered_writers(fds: set[int]) -> list[Any]:
    """The buffered streams on these descriptors, from among the garbage collector's objects."""
    kinds = set(_BUFFERED)
    for base in _BUFFERED:
        kinds.update(base.__subclasses__())
    objects = gc.get_objects()
    # There may be millions, so all that is done for each one is done in C.
    streams = itertools.compress(objects, map(kinds.__contains__, map(type, objects)))
    return [stream for stream in streams if _descriptor_of(stream) in fds]


def _descriptor_of(stream: Any) -> int | None:
    """The descriptor that a buffered stream writes straight to.

    None if the stream is closed, or has a layer such as a compressor, whose output a flush changes.
    """
    try:
        raw = (stream.buffer if isinstance(stream, io.TextIOWrapper) else stream).raw
        return raw.fileno() if type(raw) is io.FileIO else None
    except (AttributeError, ValueError):
        return None


@contextlib.contextmanager
def _pointed_at_nothing(fd: int) -> Iterator[None]:
    real = os.dup(fd)
    nothing = os.open(os.devnull, os.O_WRONLY)
    inheritable = os.get_inheritable(fd)
    os.dup2(nothing, fd)
    yield
    os.dup2(real, fd, inheritable)
    os.close(real)
    os.close(nothing)


def _append_through_shared_position(raw: Any, end: int) -> None:
    """Make appends safe to a file opened with "w+", which may be a log or a table to read.

    Reads need the worker's own position. A write that goes on where the file ended needs the shared
    one, or the workers would overwrite each other.
    """
    shared = os.dup(raw.fileno())
    write = raw.write

    def write_in_turn(data: Any) -> Any:
        nonlocal end
        if raw.tell() != end:
            return write(data)
        written = os.write(shared, data)
        end = raw.seek(written, os.SEEK_CUR)
        return written

    raw.write = write_in_turn
