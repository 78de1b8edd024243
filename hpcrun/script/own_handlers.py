"""Telling the supervisor that a signal handler of the script's own is running, and where the script may save."""

import contextlib
import os
import sys
from collections.abc import Iterable
from signal import Signals
from typing import Any

from hpcrun.ipc.channel import Channel
from hpcrun.ipc.messages import Handling, SavesTo
from hpcrun.pickling.reach import callers_variables, children

_MOST_FOLDERS = 32


class HandlerReports:
    """A handler can interrupt a message that is being sent, so these are interjected."""

    def __init__(self, channel: Channel, known_folders: Iterable[str]) -> None:
        self._channel, self._pid = channel, os.getpid()
        self._folders = list(known_folders)
        self._has_run = False

    def __call__(self, number: Signals) -> None:
        if os.getpid() != self._pid:
            return
        self._channel.interject(Handling(number.name))
        if not self._has_run:
            self._has_run = True
            with contextlib.suppress(Exception):  # only the sign of progress hangs on it
                # Compiled code opens its files unseen, but their paths are mostly in a variable or among the options.
                values = list(callers_variables().values())
                self._note([*values, *(child for value in values for _, child in children(value, 50))])
                sys.addaudithook(self._on_audit)

    def _on_audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR) and os.getpid() == self._pid:
            self._note(args[:1])

    def _note(self, values: Iterable[Any]) -> None:
        from hpcrun.store.own_saves import folders_named

        paths = [str(value) for value in values if issubclass(type(value), (str, os.PathLike))]
        found = [str(folder) for folder in folders_named(paths, os.curdir) if str(folder) not in self._folders]
        if found and len(self._folders) < _MOST_FOLDERS:
            self._folders += found[:_MOST_FOLDERS]
            self._channel.interject(SavesTo(self._folders))
