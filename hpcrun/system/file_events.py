"""Hearing of what Python code in this process is about to do to files.

That comes from Python's audit events. So a listener hears nothing of what compiled libraries and
other programs do, nor of writes to a file that is open already.
"""

import os
import sys
import threading
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

from hpcrun.system import descriptors
from hpcrun.system.process_state import process_state

_EVENTS = frozenset(
    {"open", "os.remove", "os.rename", "os.truncate", "os.mkdir", "os.rmdir", "sqlite3.connect"}
)
_WRITING = os.O_WRONLY | os.O_RDWR
_CODE = (".py", ".pyc")
_KERNELS_FOLDERS = ("/proc/", "/sys/", "/dev/")
_CACHES = ("/__pycache__/", "/.cache/")


class Change(Enum):
    READ = auto()  # it is opened only for reading, or as a database, and is no code
    APPEND = auto()  # it is opened for writing at its end
    WRITE = auto()  # it is opened for writing anywhere, and keeps what it holds until then
    EMPTY = auto()  # it is emptied, or made, or another file takes its name
    DELETE = auto()
    MOVE = auto()  # a file or a folder gets another name
    MAKE_FOLDER = auto()
    DELETE_FOLDER = auto()


WRITES = (Change.APPEND, Change.WRITE)

# Gets the change, and the file's absolute path with no links in it.
Listener = Callable[[Change, str], None]

_telling = threading.local()  # `now` is set while a listener runs, which may change files itself


class Listening(NamedTuple):
    pid: int | None  # the only process that is listened to; None for its forks too
    # Reads are told only on request: they are many, and following a path costs a request to its
    # file system.
    to_reads_too: bool


def listen(listener: Listener, in_forks_too: bool = False, to_reads_too: bool = False) -> None:
    """Call `listener` before each change to a file, for as long as this process lasts."""
    if not process_state.file_listeners:
        sys.addaudithook(_on_audit)
    pid = None if in_forks_too else os.getpid()
    process_state.file_listeners[listener] = Listening(pid, to_reads_too)


def is_in_cache(path: str) -> bool:
    """Whether the path is in a cache folder. What lies there is no one's output."""
    return any(cache in f"{path}/" for cache in _CACHES)


def _on_audit(
    event: str,
    args: tuple[Any, ...],
    wanted: frozenset[str] = _EVENTS,
    is_finalizing: Callable[[], bool] = sys.is_finalizing,
) -> None:
    """The audit hook, which tells the listeners of each event that concerns a file.

    `wanted` and `is_finalizing` are bound as defaults, since the hook outlives this module's
    globals.
    """
    if event not in wanted or is_finalizing() or getattr(_telling, "now", False):
        return
    is_read = event == "sqlite3.connect" or (event == "open" and not args[2] & _WRITING)
    listeners = [
        listener
        for listener, how in list(process_state.file_listeners.items())
        if (how.to_reads_too or not is_read) and how.pid in (None, os.getpid())
    ]
    if not listeners:
        return
    _telling.now = True
    try:
        for change, path in _changes(event, args):
            if path:
                for listener in listeners:
                    listener(change, path)
    finally:
        _telling.now = False


def _changes(event: str, args: tuple[Any, ...]) -> list[tuple[Change, str | None]]:
    """What an audit event is about to do, and to which paths."""
    match event, args:
        case "open", (path, _, flags) if flags & _WRITING:
            keeping = Change.APPEND if flags & os.O_APPEND else Change.WRITE
            return [(Change.EMPTY if flags & os.O_TRUNC else keeping, _target(path))]
        case "open" | "sqlite3.connect", (path, *_) if _may_be_data(str(path)):
            return [(Change.READ, _target(path))]
        case "os.truncate", (path, length):
            return [(Change.WRITE if length else Change.EMPTY, _target(path))]
        case "os.remove", (path, folder_fd):
            return [(Change.DELETE, _entry(path, folder_fd))]
        case "os.rename", (old, new, old_folder_fd, new_folder_fd):
            moved = Change.MOVE, _entry(old, old_folder_fd)
            return [moved, (Change.EMPTY, _entry(new, new_folder_fd))]
        case "os.mkdir", (path, _, folder_fd):
            return [(Change.MAKE_FOLDER, _entry(path, folder_fd))]
        case "os.rmdir", (path, folder_fd):
            return [(Change.DELETE_FOLDER, _entry(path, folder_fd))]
    return []


def _may_be_data(path: str) -> bool:
    return not (path.endswith(_CODE) or path.startswith(_KERNELS_FOLDERS))


def _target(path: Any) -> str | None:
    """The file to which a path leads. None for a descriptor, or a path that cannot be followed."""
    try:
        return os.path.realpath(os.fsdecode(path))
    except (OSError, TypeError, ValueError):
        return None


def _entry(path: Any, folder_fd: int) -> str | None:
    """Like `_target`, but a link at the path's end is not followed.

    It is the link itself that gets deleted or renamed.
    """
    try:
        start = descriptors.target_of(folder_fd) if folder_fd >= 0 else ""
        folder, name = os.path.split(os.path.join(start, os.fsdecode(path)).rstrip(os.sep))
        return os.path.join(os.path.realpath(folder), name)
    except (OSError, TypeError, ValueError):
        return None
