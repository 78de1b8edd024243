"""Where the script's submissions go: to the supervisor, or under plain Python straight to the function."""

import contextlib
import functools
import itertools
import os
import socket
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from hpcrun.ipc import messages as m
from hpcrun.ipc import processes
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.wire import Item
from hpcrun.model.errors import StorageError, Suspended
from hpcrun.model.records import Errored, Stored, Submitted
from hpcrun.model.settings import Settings
from hpcrun.pickling import pickles, shipping
from hpcrun.script.forking import ForkGuard
from hpcrun.script.shipments import Shipments
from hpcrun.store import files, values
from hpcrun.store.layout import RunDirectory
from hpcrun.worker import evaluation, loading, spawned
from hpcrun.worker.context import Context
from hpcrun.worker.nursery import Nursery
from hpcrun.worker.open_files import OpenFiles
from hpcrun.worker.prepared import PoolWork, PreparedFunction
from hpcrun.worker.serve import serve

Function = Callable[..., Any]
_BUFFERED_BYTES = 1 << 14


class PoolLimits(NamedTuple):
    at_once: int | None = None
    tries_per_worker: int | None = None


class Link(Protocol):
    workers: int

    @property
    def has_items(self) -> bool:
        """Whether `receive` has one at hand."""

    def open_pool(self, work: PoolWork, limits: PoolLimits, first: Function | None) -> int:
        """Workers that see the script as it is now."""

    def close_pool(self, pool: int) -> None: ...

    def send(self, item: Item) -> None: ...

    def flush(self) -> None: ...

    def flush_submissions(self) -> None:
        """Flush if a submission is unsent. Call it before anything that may be slow."""

    def receive(self, timeout_s: float | None) -> Item | None:
        """Flushes first, unless an item is at hand."""

    def put(self, data: bytes | memoryview) -> Stored: ...

    def put_checkpoint(self, data: bytes) -> Stored: ...

    def get(self, stored: Stored) -> bytes: ...


class SupervisorLink:
    """The script's channel to its supervisor. It also starts the nursery of each pool."""

    def __init__(self, channel: Channel, briefing: m.Briefing, run: RunDirectory) -> None:
        self.workers = briefing.workers
        self._channel = channel
        self._briefing = briefing
        self._run = run
        self._writer = values.ValueWriter(run, briefing.attempt, "script")
        self._numbers = itertools.count(1)
        self._nurseries: list[int] = []
        self._spawner = spawned.Spawner()
        self._shipments = Shipments(run, briefing, self._writer)
        self._settings = Settings(**briefing.settings)
        self._files = OpenFiles(run.bookkeeping, [channel.socket.fileno()])
        self._holding_files: dict[int, int] = {}  # the nurseries that have copies of the script's files, by pool
        self._fork_guard = ForkGuard(self._settings.rules, lambda text: self.send(m.Notice(text)))
        self._holds_work = False
        self._thread = os.getpid(), threading.get_ident()
        files.on_failure = self._storage_failed

    @property
    def has_items(self) -> bool:
        return self._channel.has_items

    def _storage_failed(self, error: StorageError) -> None:
        """A script that takes any exception for a failed evaluation would go on to a wrong answer."""
        if self._thread == (os.getpid(), threading.get_ident()):
            self.send(m.StorageFailed(str(error)))
            self.flush()
            raise Suspended

    def open_pool(self, work: PoolWork, limits: PoolLimits, first: Function | None) -> int:
        pool, backend = next(self._numbers), self._settings.backend
        self._files.look()  # on any backend, what the script has written so far must be there to read
        if backend == "local":
            packed = self._fork_guard.shipment(work, first if work.function is None else work.function)
        else:
            packed = shipping.pack(work)
        shipment = packed and self._shipments.open(pool, packed)
        message = m.OpenPool(pool, limits.at_once, None, limits.tries_per_worker)
        if backend not in ("local", "spawn"):
            self.send(message._replace(shipment=shipment))
        elif shipment:
            self._channel.send_socket(message, self._spawner.open_nursery(shipment, os.environ))
        else:
            supervisors, nurserys = socket.socketpair()
            with nurserys:
                self._fork_nursery(pool, work, nurserys, supervisors)
            self._channel.send_socket(message, supervisors)
        return pool

    def close_pool(self, pool: int) -> None:
        self.send(m.ClosePool(pool))
        self.flush()
        self._shipments.close(pool)
        # A lock lasts until the last copy of its file is closed. The nursery ends after its workers.
        if nursery := self._holding_files.pop(pool, None):
            with contextlib.suppress(ChildProcessError):
                os.waitpid(nursery, 0)

    def _fork_nursery(self, pool: int, work: PoolWork, its_end: socket.socket, other: socket.socket) -> None:
        self._nurseries = [pid for pid in self._nurseries if _is_running(pid)]
        prepared, threaded = PreparedFunction(work, self._settings), threading.active_count() > 1

        def nurse() -> None:
            other.close()
            self._channel.close()
            if threaded:
                self._files.drop_copied_buffers()
            prepared.watch_own_state()
            Nursery(Channel(its_end), functools.partial(serve, self._briefing, lambda: prepared, self._files)).run()

        self._nurseries.append(processes.fork(nurse))
        if self._files.any_open:
            self._holding_files[pool] = self._nurseries[-1]
        self._fork_guard.after_fork()

    def send(self, item: Item) -> None:
        self._channel.send(item)
        self._holds_work |= type(item) is m.Submit
        if len(self._channel.unsent) > _BUFFERED_BYTES:
            self.flush()

    def flush(self) -> None:
        self._holds_work = False
        self._channel.flush()

    def flush_submissions(self) -> None:
        if self._holds_work:
            self.flush()

    def receive(self, timeout_s: float | None) -> Item | None:
        if not self._channel.has_items:
            self.flush()
        item = self._channel.receive(timeout_s)
        if item is None and self._channel.ended:
            raise Suspended
        if isinstance(item, m.Seats):
            self.workers = max(1, len(item.slots))
        return item

    def put(self, data: bytes | memoryview) -> Stored:
        return self._writer.put(data)

    def put_checkpoint(self, data: bytes) -> Stored:
        return self._writer.put_checkpoint(str(next(self._numbers)), data)

    def get(self, stored: Stored) -> bytes:
        return values.load(self._run, stored)


class InlineLink:
    """Evaluates at once, through the same pickling as a real run, and keeps nothing."""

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
                self._replies.append(self._evaluate(item, Submitted(*item.submitted)))
            case m.Cancel() | m.IsRunning():
                self._replies.append(m.Answer(None))

    def flush(self) -> None:
        pass

    flush_submissions = flush

    def receive(self, timeout_s: float | None) -> Item | None:
        return self._replies.popleft() if self._replies else None

    def put(self, data: bytes | memoryview) -> Stored:
        return values.inline(data)

    put_checkpoint = put

    def get(self, stored: Stored) -> bytes:
        return values.from_inline(stored)

    def _evaluate(self, submit: m.Submit, submitted: Submitted) -> Item:
        id = submitted.id
        try:
            function: Any = self._functions[submit.pool]
            if submit.function:
                function = pickles.function_from(loading.load(submit.function, self.get))
            candidate = loading.load(submitted.candidate, self.get)
            result = evaluation.call(Context(id), function, candidate, submit.spread)
            return m.Result(id, evaluation.returned(result, self.put).result)
        except (Exception, SystemExit) as error:
            raised = evaluation.raised(error, self.put)
            return Errored(id, 0, 0, raised.message, raised.traceback, raised.exception, retry=False)


def _is_running(child: int) -> bool:
    with contextlib.suppress(ChildProcessError):
        return os.waitpid(child, os.WNOHANG)[0] == 0
    return False
