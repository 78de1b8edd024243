"""A process's open descriptors, as /proc shows them."""

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from hpcrun.system import IS_LINUX

if IS_LINUX:
    import fcntl

_OWN = "/proc/self/fd"


class Link(NamedTuple):
    """One descriptor's entry in /proc.

    Of its methods only `reopen` follows the link to the file, and so may hang in a file system.
    """

    fd: int
    path: str
    target: str  # a file's path, or a text such as "pipe:[123]"

    def is_readable(self) -> bool:
        # The link's own mode is that in which the file was opened.
        return bool(os.lstat(self.path).st_mode & stat.S_IRUSR)

    def reopen(self, flags: int) -> int:
        return os.open(self.path, flags)


class Counter:
    """Counts this process's descriptors, which is far quicker than listing them."""

    def __init__(self) -> None:
        self._folder: int | str = _OWN

    def keep_open(self) -> None:
        """Keep the folder in /proc open, which makes counting quicker still.

        From here on the count is always this process's, even in a fork.
        """
        self._folder = os.open(_OWN, os.O_RDONLY)

    def count(self) -> int:
        # The folder's size is the count, but 0 before Linux 6.2.
        return os.stat(self._folder).st_size or len(os.listdir(self._folder))


def path_of(fd: int) -> str:
    """A short path that leads, in this process, to what the descriptor has open."""
    return f"{_OWN}/{fd}"


def links(pid: int | str = "self") -> Iterator[Link]:
    """A process's open descriptors. A process that has ended or is hidden has none."""
    folder = f"/proc/{pid}/fd"
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return
    for name in names:
        path = f"{folder}/{name}"
        # A descriptor may have been closed since the listing, as the listing's own has.
        with contextlib.suppress(OSError):
            yield Link(int(name), path, os.readlink(path))


def target_of(fd: int) -> str:
    return os.readlink(f"{_OWN}/{fd}")


def is_device_or_memory(target: str) -> bool:
    return target.startswith(("/dev/", "/memfd:"))


def flags_of(fd: int) -> int:
    return fcntl.fcntl(fd, fcntl.F_GETFL)


def reopen(fd: int, flags: int) -> int:
    """Open the same file again, with a position of its own, even if it has lost its name.

    `flags` are those that `fd` has.
    """
    kept_flags = os.O_ACCMODE | os.O_APPEND | os.O_SYNC | os.O_DIRECT
    return os.open(f"{_OWN}/{fd}", flags & kept_flags)
