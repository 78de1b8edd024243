"""Watching whether files are read before they are written, which `os.stat` cannot tell."""

import contextlib
import ctypes
import os
import struct
from collections.abc import Collection
from pathlib import Path

from hpcrun.system import libc

_IN_ACCESS = 0x1
_IN_MODIFY = 0x2
_IN_CLOSE_NOWRITE = 0x10
_IN_ONESHOT = 0x80000000
_EVENT = struct.Struct("iIII")  # an inotify event: its watch, mask, cookie and length of name
_EVENTS_PER_FILE = 4  # more than a watch gives before it ends


class FirstUses:
    """Watches whether the first use of each file, on this machine, is a read."""

    def __init__(self, paths: Collection[Path]) -> None:
        self._watches: dict[int, Path] = {}
        self._inotify: int | None = None
        if not paths:
            return
        first_use = ctypes.c_uint32(_IN_ONESHOT | _IN_ACCESS | _IN_CLOSE_NOWRITE | _IN_MODIFY)
        # This fails if there is no inotify, or the user's limit on its instances is reached.
        with contextlib.suppress(OSError):
            self._inotify = libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
            for path in paths:
                # This fails if the file is gone, or the user's limit on watches is reached.
                with contextlib.suppress(OSError):
                    watch = libc.call("inotify_add_watch", self._inotify, bytes(path), first_use)
                    self._watches[watch] = path

    def not_read_first(self) -> set[Path]:
        """The watched files that are unused, or were written first. Call it only once."""
        if self._inotify is None:
            return set()
        unread = dict(self._watches)
        with contextlib.suppress(OSError):
            events = os.read(self._inotify, _EVENTS_PER_FILE * len(self._watches) * _EVENT.size)
            for watch, mask, _, _ in _EVENT.iter_unpack(events):
                if mask & (_IN_ACCESS | _IN_CLOSE_NOWRITE):
                    unread.pop(watch, None)
        return set(unread.values())

    def close(self) -> None:
        if self._inotify is not None:
            os.close(self._inotify)
            self._inotify = None
