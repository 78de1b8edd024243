"""A worker's connection to its supervisor, which its threads and forked children share."""

import contextlib
import math
import os
import threading
import time
from typing import Any, Protocol

from hpcrun.ipc import messages as m
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.wire import Item
from hpcrun.model.errors import Suspended
from hpcrun.model.settings import Settings
from hpcrun.store import values
from hpcrun.store.layout import RunDirectory
from hpcrun.system.uninterrupted import uninterrupted
from hpcrun.worker.open_files import OpenFiles
from hpcrun.worker.users_forks import ForkLock, SharedFlag


class Connection(Protocol):
    """A try's way to its supervisor and its run. `SupervisorConnection` explains each member."""

    run: RunDirectory
    writer: values.ValueWriter
    settings: Settings
    open_files: OpenFiles
    stop_asked: bool
    cut_at: float
    is_in_fork: bool
    fork_was_stopped: SharedFlag

    def tell(self, *messages: Item) -> None: ...

    def tell_with_next(self, message: m.Message) -> None: ...

    def ask(self, question: m.Message) -> Any: ...

    def listen(self) -> None: ...


class SupervisorConnection:
    """A worker's channel to its supervisor, with the run's directory and a writer of values.

    `tell` sends messages, and `ask` also waits for the answer. The evaluation's threads and forked
    children take turns on the one socket.
    """

    def __init__(
        self,
        channel: Channel,
        config: m.AttemptConfig,
        run: RunDirectory,
        slot: int | str,
        open_files: OpenFiles,
    ) -> None:
        self.channel = channel
        self.run = run
        self.writer = values.ValueWriter(self.run, config.attempt, str(slot))
        self.settings = config.settings
        self.open_files = open_files
        self.stop_asked = False  # the supervisor has asked to stop the evaluation's program
        self.cut_at = math.inf  # when a stop will cut the try, on the monotonic clock
        self._lock = threading.Lock()  # frameworks call back from threads of their own
        self.is_in_fork = False  # true in a child that this process has forked
        self.fork_was_stopped = SharedFlag()  # such a child has stopped with its work unfinished
        # This keeps processes apart, and is used only with `_lock` held.
        self._fork_lock = ForkLock(channel.socket.fileno(), is_needed=False)
        self._awaits_answer = SharedFlag()  # it stays set if the process that asked is killed
        os.register_at_fork(before=self._prepare_for_fork, after_in_child=self._begin_in_fork)

    @uninterrupted
    def _prepare_for_fork(self) -> None:
        """From the first fork on, each use of the socket takes the lock between processes."""
        if not self._fork_lock.is_needed:
            with self._lock:  # another thread may await an answer, which the child must not take
                self._fork_lock.is_needed = True

    def _begin_in_fork(self) -> None:
        """Give a new child a channel and locks of its own, on the same socket.

        The child may send messages for the evaluation, but not those that its parent has queued.
        """
        self.is_in_fork = True
        self.channel = Channel(self.channel.socket)
        self._lock = threading.Lock()  # another thread may have held it
        self._fork_lock = ForkLock(self.channel.socket.fileno(), is_needed=True)

    def shut_out_forks(self) -> None:
        """Keep forked children off the socket until `admit_forks`.

        Between evaluations, a child that lives on could mistake the worker's next order for the
        answer to its own question.
        """
        if self._fork_lock.is_needed:
            with self._lock:
                self._fork_lock.acquire()

    def admit_forks(self) -> None:
        if self._fork_lock.is_needed:
            with self._lock:
                self._fork_lock.release()

    @uninterrupted
    def tell(self, *messages: Item) -> None:
        with self._lock, self._fork_lock:
            for message in messages:
                self.channel.send(message)
            self.channel.flush()

    @uninterrupted
    def tell_with_next(self, message: m.Message) -> None:
        """Queue a message for the next `tell`, `ask` or `listen`, to wake the supervisor once."""
        with self._lock:
            self.channel.send(message)

    def ask(self, question: Item) -> Any:
        """Send a question and wait for its answer. Raises `Suspended` if the supervisor is gone."""
        answer = self.request(question)
        assert isinstance(answer, m.Answer)
        return answer.value

    @uninterrupted
    def request(self, question: Item) -> Item:
        """Like `ask`, for a question whose answer is a message of its own."""
        with self._lock, self._fork_lock:
            if self._awaits_answer.is_set:
                self._discard_old_answers()
            self._awaits_answer.set()
            self.channel.send(question)
            answer = self._receive()
            self._awaits_answer.clear()
            if answer is None:
                raise Suspended
            return answer

    @uninterrupted
    def listen(self) -> None:
        """Take in a request to stop the program, if one has come. This never waits."""
        with contextlib.ExitStack() as held:
            if not self._lock.acquire(blocking=False):  # `ask` is listening
                return
            held.callback(self._lock.release)
            if not self._fork_lock.acquire(wait=False):
                return
            held.callback(self._fork_lock.release)
            self.channel.flush()
            for message in self.channel.arrived():
                if isinstance(message, m.StopProgram):
                    self._note_stop(message)

    def _discard_old_answers(self) -> None:
        """Skip the answer to a child that was killed while it waited for one.

        That answer may yet come, so this sends an `Echo` and reads until the echo is back.
        """
        echo = m.Echo(os.urandom(8).hex())
        self.channel.send(echo)
        while self._receive() not in (echo, None):
            pass

    def _receive(self) -> Item | None:
        """Send what is queued, and wait for anything but a stop. None if the supervisor is gone."""
        self.channel.flush()
        while isinstance(item := self.channel.receive(), m.StopProgram):
            self._note_stop(item)
        return item

    def _note_stop(self, stop: m.StopProgram) -> None:
        self.cut_at = math.inf if stop.cut_in_s is None else time.monotonic() + stop.cut_in_s
        self.stop_asked = True
