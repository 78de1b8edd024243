"""The script's way to the supervisor while it runs a recorded call."""

import math
import os
import threading
import time
from typing import Any

from hpcrun.ipc import messages as m
from hpcrun.ipc.wire import Item
from hpcrun.script.client.inbox import Inbox
from hpcrun.script.client.links import SupervisorLink
from hpcrun.store.layout import RunDirectory
from hpcrun.worker.users_forks import SharedFlag


class ScriptConnection:
    """A worker's `Connection`, over the script's own channel, so that messages stay in order."""

    def __init__(self, link: SupervisorLink, inbox: Inbox, config: m.AttemptConfig) -> None:
        self.run = RunDirectory.at(config.root)
        self.writer = link.writer
        self.settings = config.settings
        self.open_files = link.open_files
        self.stop_asked = False
        self.cut_at = math.inf
        self.fork_was_stopped = SharedFlag()
        self.is_in_fork = False  # a forked child cannot use the link
        os.register_at_fork(after_in_child=lambda: setattr(self, "is_in_fork", True))
        self._link = link
        self._inbox = inbox
        # Frameworks call back from threads of their own, and a signal handler may report.
        self._lock = threading.RLock()

    def tell(self, *messages: Item) -> None:
        with self._lock:
            for message in messages:
                self._link.send(message)
            self._link.flush()

    def tell_with_next(self, message: m.Message) -> None:
        with self._lock:
            self._link.send(message)

    def ask(self, question: m.Message) -> Any:
        with self._lock:
            return self._inbox.ask(question)

    def listen(self) -> None:
        with self._lock:
            self._inbox.stop_was_asked()  # this takes in all that has come
            stop = self._inbox.program_stop
            if stop and not self.stop_asked:
                self.stop_asked = True
                if stop.cut_in_s is not None:
                    self.cut_at = time.monotonic() + stop.cut_in_s
