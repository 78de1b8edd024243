"""Where the script's submissions go: to the supervisor, or under plain Python to the function."""

import functools
import io
import itertools
import math
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple, Protocol

from hpcrun import libraries
from hpcrun.ipc import messages as m
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.wire import Item
from hpcrun.model.errors import HpcrunError, StorageError, Suspended
from hpcrun.model.records import Errored, Stored, Submitted
from hpcrun.pickling import pickles, shipping
from hpcrun.script.client.fork_safety import ForkGuard
from hpcrun.script.client.shipments import Shipments
from hpcrun.store import values
from hpcrun.store.layout import RunDirectory
from hpcrun.system import processes
from hpcrun.system.process_state import process_state
from hpcrun.system.uninterrupted import has_due_handlers, uninterrupted
from hpcrun.worker import evaluation, loading, script_log, users_forks
from hpcrun.worker.context import Context
from hpcrun.worker.forkserver import spawned
from hpcrun.worker.forkserver.nursery import Nursery
from hpcrun.worker.open_files import OpenFiles
from hpcrun.worker.prepared import PoolWork, PreparedWork
from hpcrun.worker.serve import serve

Function = Callable[..., Any]
_BUFFERED_BYTES = 1 << 14
# While the script waits for the supervisor, its signal handlers are put off for at most this long.
_HANDLERS_WAIT_S = 0.05
_IN_FORK = (
    "A process that the script has forked is going on with the script's work in hpcrun. "
    "End it with sys.exit() or os._exit() before it returns."
)


class PoolLimits(NamedTuple):
    at_once: int | None = None
    tries_per_worker: int | None = None


class NotYet:
    """In place of an item: the wait was broken off for a signal handler, so ask again."""


class Link(Protocol):
    """The script's only way to the supervisor, and to stored values."""

    is_supervised: bool
    workers: int

    @property
    def has_items(self) -> bool:
        """Whether `receive` has an item at hand, for which it need not wait."""

    def open_pool(self, work: PoolWork, limits: PoolLimits, first: Function | None) -> int:
        """Make workers that see the script as it is now, and return their pool's number."""

    def close_pool(self, pool: int) -> None: ...

    def send(self, item: Item) -> None: ...

    def flush(self) -> None: ...

    def flush_submissions(self) -> None:
        """Flush if a submission is unsent. Call it before anything that may be slow."""

    def receive(self, timeout_s: float | None) -> Item | NotYet | None:
        """The next item from the supervisor, or None if none comes in time.

        It flushes first, unless an item is at hand. Call it from an `uninterrupted` function.
        """

    def put(self, data: bytes | memoryview) -> Stored: ...

    def put_checkpoint(self, dump: values.Dump) -> Stored: ...

    def get(self, stored: Stored) -> bytes: ...

    def open(self, stored: Stored) -> BinaryIO:
        """Like `get`, for a pickle that may be too large to hold in memory."""
        return io.BytesIO(self.get(stored))

    def notice(self, text: str) -> None:
        """Show the user a line, which `status` does not keep."""
        self.send(m.Notice(text))

    def warn(self, text: str) -> None:
        """Show a warning at once, unless the run has had it before. `status` keeps it."""
        self.send(m.Warn(text))
        self.flush()

    def interject(self, message: m.Warn | m.Advice) -> None:
        """Send a message ahead of all others. Unlike the other methods, this is for any thread."""
        return

    def flush_files(self) -> None:
        """Write out what the script's open files and standard streams have buffered."""
        return


class SupervisorLink(Link):
    """The script's channel to its supervisor. It also starts the nursery of each pool."""

    is_supervised = True

    def __init__(self, channel: Channel, config: m.AttemptConfig, run: RunDirectory) -> None:
        self.workers = config.workers
        self._channel = channel
        self._config = config
        self._run = run
        self.writer = values.ValueWriter(run, config.attempt, "script")
        self._numbers = itertools.count(1)
        self._nurseries: list[int] = []
        self._spawner = spawned.Spawner(config.workers)
        self._shipments = Shipments(run, config, self.writer)
        self._settings = config.settings
        self.open_files = OpenFiles(run.bookkeeping, [channel.socket.fileno()])
        # By pool, the pids of the nurseries that have copies of the script's open files.
        self._holding_files: dict[int, int] = {}
        self._fork_guard = ForkGuard(self._settings.rules, self.notice)
        self._holds_work = False  # a submission is among what is unsent
        self._thread = os.getpid(), threading.get_ident()
        self._is_in_fork = False
        process_state.on_storage_failure = self._storage_failed
        os.register_at_fork(after_in_child=self._leave_to_parent)

    @property
    def has_items(self) -> bool:
        return self._channel.has_items

    def _leave_to_parent(self) -> None:
        """Give up the link in a forked child of the script.

        Such a process must not use the script's socket, or change the script's files in the run.
        """
        self._is_in_fork = True
        self._channel.close()

    def _storage_failed(self, error: StorageError) -> None:
        """Stop the script, which might take the error for a failed evaluation's and go on."""
        if self._thread == (os.getpid(), threading.get_ident()):
            self.send(m.StorageFailed(str(error)))
            self.flush()
            raise Suspended

    @uninterrupted
    def open_pool(self, work: PoolWork, limits: PoolLimits, first: Function | None) -> int:
        if self._is_in_fork:
            raise HpcrunError(_IN_FORK)
        pool = next(self._numbers)
        backend = self._settings.backend
        self.open_files.look()  # on any backend, what the script has written must be there to read
        if backend == "local":
            function = first if work.function is None else work.function
            packed = self._fork_guard.shipment(work, function)
        else:
            packed = shipping.pack(work)
        shipment = packed and self._shipments.open(pool, packed)
        message = m.OpenPool(pool, limits.at_once, None, limits.tries_per_worker)
        if backend not in ("local", "spawn"):
            self.send(message._replace(shipment=shipment))
        elif shipment:
            self._channel.send_socket(message, self._spawner.open_nursery(shipment, os.environ))
        else:
            supervisor_end, nursery_end = socket.socketpair()
            with nursery_end:
                self._fork_nursery(pool, work, nursery_end, supervisor_end)
            self._channel.send_socket(message, supervisor_end)
        return pool

    def close_pool(self, pool: int) -> None:
        if self._is_in_fork:
            return
        self.send(m.ClosePool(pool))
        self.flush()
        self._shipments.close(pool)
        # A file's lock lasts until its last copy is closed, and a nursery ends after its workers.
        if nursery := self._holding_files.pop(pool, None):
            processes.reap(nursery, wait=True)

    def _fork_nursery(
        self, pool: int, work: PoolWork, its_end: socket.socket, other: socket.socket
    ) -> None:
        # Reap the earlier nurseries that have ended.
        self._nurseries = [pid for pid in self._nurseries if processes.reap(pid).some_still_run]
        prepared = PreparedWork(work, self._settings)
        threaded = threading.active_count() > 1
        # The snapshot is quicker here than in a fresh fork. But another thread could change a value
        # between the snapshot and the fork, for which the function would get the blame.
        if not threaded:
            prepared.watched.take_first_snapshot()

        def nurse() -> None:
            other.close()
            if threaded:
                self.open_files.drop_copied_buffers()
                prepared.watched.take_first_snapshot()
            be_worker = functools.partial(
                serve, self._config, self._run, lambda: prepared, self.open_files
            )
            Nursery(Channel(its_end), be_worker).run()

        self._nurseries.append(processes.fork(nurse))
        if self.open_files.any_open:
            self._holding_files[pool] = self._nurseries[-1]
        self._fork_guard.after_fork()

    def send(self, item: Item) -> None:
        self._channel.send(item)
        if type(item) is m.Submit:
            self._holds_work = True
            script_log.stop()  # it is no long job
        if len(self._channel.unsent) > _BUFFERED_BYTES:
            self.flush()

    @uninterrupted
    def flush(self) -> None:
        self._holds_work = False
        self._channel.flush()

    def flush_submissions(self) -> None:
        if self._holds_work:
            self.flush()

    def interject(self, message: m.Warn | m.Advice) -> None:
        if not self._is_in_fork:
            self._channel.interject(message)

    def flush_files(self) -> None:
        self.open_files.flush()
        libraries.flush()
        processes.flush_output()

    def receive(self, timeout_s: float | None) -> Item | NotYet | None:
        item = self._channel.receive() if self._channel.has_items else self._await_item(timeout_s)
        if isinstance(item, m.Seats):
            self.workers = max(1, len(item.slots))
        return item

    def _await_item(self, timeout_s: float | None) -> Item | NotYet | None:
        if self._channel.unsent:
            self.flush()
        end = math.inf if timeout_s is None else time.monotonic() + timeout_s
        while True:
            left_s = max(0.0, end - time.monotonic())
            item = self._channel.receive(min(left_s, _HANDLERS_WAIT_S))
            if item is None and self._channel.ended:
                raise HpcrunError(_IN_FORK) if self._is_in_fork else Suspended
            if item is not None or left_s <= _HANDLERS_WAIT_S:
                return item
            if has_due_handlers():
                return NotYet()

    def put(self, data: bytes | memoryview) -> Stored:
        if self._is_in_fork:
            raise HpcrunError(_IN_FORK)
        return self.writer.put(data)

    def put_checkpoint(self, dump: values.Dump) -> Stored:
        if self._is_in_fork:
            raise HpcrunError(_IN_FORK)
        return self.writer.put_checkpoint(str(next(self._numbers)), dump)

    def get(self, stored: Stored) -> bytes:
        return values.load(self._run, stored)

    def open(self, stored: Stored) -> BinaryIO:
        return values.open_pickle(self._run, stored)


class InlineLink(Link):
    """Evaluates at once, through the same pickling as a real run, and keeps nothing."""

    is_supervised = False
    workers = 1

    def __init__(self) -> None:
        self._functions: dict[int, Function | None] = {}
        self._numbers = itertools.count(1)
        self._replies: deque[Item] = deque()

    @property
    def has_items(self) -> bool:
        return bool(self._replies)

    def open_pool(self, work: PoolWork, limits: PoolLimits, first: Function | None) -> int:
        pool = next(self._numbers)
        self._functions[pool] = work.function
        if work.initializer:
            work.initializer()
        return pool

    def close_pool(self, pool: int) -> None:
        del self._functions[pool]

    def send(self, item: Item) -> None:
        match item:
            case m.Submit():
                self._replies.append(self._evaluate(item, item.submitted))
            case m.Cancel() | m.IsRunning():
                self._replies.append(m.Answer(None))

    def flush(self) -> None:
        pass

    flush_submissions = flush

    def receive(self, timeout_s: float | None) -> Item | None:
        return self._replies.popleft() if self._replies else None

    def put(self, data: bytes | memoryview) -> Stored:
        return values.inline(data)

    def put_checkpoint(self, dump: values.Dump) -> Stored:
        raise NotImplementedError  # plain Python saves nothing

    def get(self, stored: Stored) -> bytes:
        return values.from_inline(stored)

    def _evaluate(self, submit: m.Submit, submitted: Submitted) -> Item:
        id = submitted.id
        try:
            function: Any = self._functions[submit.pool]
            if submit.function:
                function = pickles.function_from(loading.load(submit.function, self.get))
            candidate = loading.load(submitted.candidate, self.get)
            result = users_forks.call(
                os.getpid(), evaluation.call, Context(id), function, candidate, submit.spread
            )
            return m.Result(id, evaluation.returned(result, writer=None).result)
        except (Exception, SystemExit) as error:
            raised = evaluation.raised(error, self.put)
            return Errored(
                id, 0, 0, raised.message, raised.traceback, raised.exception, retry=False
            )
