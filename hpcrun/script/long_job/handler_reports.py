"""Telling the supervisor that the script's own signal handler runs, and where it may save."""

import os
import threading
from collections.abc import Iterable
from signal import Signals
from typing import Any

from hpcrun.debug import log
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.messages import Handling, Message, SavesTo
from hpcrun.pickling.attributes import children
from hpcrun.pickling.frames import callers_variables
from hpcrun.system import file_events
from hpcrun.system.file_events import WRITES, Change
from hpcrun.system.uninterrupted import uninterrupted

_MOST_FOLDERS = 32
_MOST_ITEMS = 50  # so many items of one variable are searched for paths


class HandlerReports:
    """Tells the supervisor that a signal handler of the script's own runs, and where it may save.

    An instance is called just before each such handler runs.
    """

    def __init__(self, channel: Channel, known_folders: Iterable[str]) -> None:
        self._channel = channel
        self._pid = os.getpid()
        self._folders = list(known_folders)
        self._has_run = False

    def __call__(self, number: Signals) -> None:
        if os.getpid() != self._pid:
            return
        self._tell(Handling(number.name))
        if not self._has_run:
            self._has_run = True
            try:
                self._watch_saves()
            except Exception:  # it must not keep the handler from saving
                log.exception("The folders in which the script saves could not be looked for.")

    def _watch_saves(self) -> None:
        """Note the folders that the script's variables name, and those that it writes in later."""
        # Compiled code opens its files unseen by an audit hook. But their paths are mostly in a
        # variable, or among the options that one holds.
        variables = list(callers_variables().values())
        parts = [part for value in variables for _, part in children(value, _MOST_ITEMS)]
        self._note(variables + parts)
        file_events.listen(self._on_change)

    def _on_change(self, change: Change, path: str) -> None:
        if change in (*WRITES, Change.EMPTY):
            self._note([path])

    def _note(self, values: Iterable[Any]) -> None:
        """Tell the supervisor of any new folders that paths among `values` lead into."""
        from hpcrun.store.restart_files import folders_named

        paths = [str(value) for value in values if issubclass(type(value), (str, os.PathLike))]
        named = map(str, folders_named(paths, os.curdir))
        found = [folder for folder in named if folder not in self._folders]
        if found and len(self._folders) < _MOST_FOLDERS:
            self._folders += found[:_MOST_FOLDERS]
            self._tell(SavesTo(self._folders))

    @uninterrupted
    def _tell(self, message: Message) -> None:
        if threading.current_thread() is threading.main_thread():
            self._channel.send(message)
            self._channel.flush()
        else:  # a thread that saves has opened a file
            self._channel.interject(message)
