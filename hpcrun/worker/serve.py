"""A worker: it evaluates what the supervisor sends, one at a time, and prints to a log."""

import faulthandler
import functools
import importlib
import os
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hpcrun import debug, libraries
from hpcrun.diagnostics.worker.watch import Watch
from hpcrun.identity.randomness import Scope
from hpcrun.ipc import batches
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.messages import (
    AttemptConfig,
    Batch,
    Evaluate,
    FunctionLoaded,
    Message,
    Printed,
    Spawn,
    StorageFailed,
    Warn,
)
from hpcrun.model.errors import Damaged, StorageError
from hpcrun.model.records import Stored
from hpcrun.pickling import pickles
from hpcrun.store import files, values
from hpcrun.store.layout import RunDirectory
from hpcrun.system import processes, waiting
from hpcrun.worker import evaluation, launchers, loading, offer, script_log, users_forks
from hpcrun.worker.connection import SupervisorConnection
from hpcrun.worker.open_files import OpenFiles
from hpcrun.worker.prepared import PoolWork, PreparedWork
from hpcrun.worker.supervised import SupervisedContext
from hpcrun.worker.tries import Tries
from hpcrun.worker.usage import Meter


def serve(
    config: AttemptConfig,
    run: RunDirectory,
    load: Callable[[], PreparedWork],
    open_files: OpenFiles,
    channel: Channel,
    order: Spawn,
) -> bool:
    """Be a worker. Returns whether its evaluations have left nothing open or running.

    `load` gives the pool's own function. It is called as part of an evaluation, so that its errors
    are seen.
    """
    users_forks.forget_fork_server()
    try:
        Worker(config, run, load, open_files, channel, order.slot).run()
    except StorageError as error:
        channel.send(StorageFailed(str(error)))
        channel.flush()
        return False
    return not (open_files.have_grown() or threading.active_count() > 1 or waiting.has_children())


class Worker:
    """Evaluates until its channel ends. No exception of an evaluation ends it."""

    def __init__(
        self,
        config: AttemptConfig,
        run: RunDirectory,
        load: Callable[[], PreparedWork],
        open_files: OpenFiles,
        channel: Channel,
        slot: int,
    ) -> None:
        self._connection = SupervisorConnection(channel, config, run, slot, open_files)
        self._run = run
        debug.log.info("A worker has started in slot %d.", slot)
        self._has_evaluated = False
        self._meter = Meter()
        self._pools_own = functools.cache(load)
        # The function of the last evaluation, and where that is stored unless it is the pool's own.
        self._prepared: PreparedWork | None = None
        self._prepared_from: Stored | None = None
        self._candidates = loading.PieceCache(self._load)
        self._watch = Watch()
        self._pid = os.getpid()
        self._log_failure: StorageError | None = None
        self._log = self._capture_output(config.attempt, slot)
        self._log_size = os.lseek(self._log, 0, os.SEEK_END)
        # `Tries` watches each file that is opened, so it comes after the log, to save that time.
        self._tries = Tries(config, self._connection, processes.Children())
        open_files.take_own_positions()
        offer.make(config, slot)
        launchers.keep_mpirun_apart(has_neighbours=config.workers > 1)
        if self._connection.settings.adopt:
            _imitate_pool_worker(slot + 1)

    def run(self) -> None:
        while (order := self._connection.channel.receive()) is not None:
            if isinstance(order, Evaluate):
                self._connection.tell(self._perform(order))
            elif isinstance(order, Batch):
                batches.work_through(order, self._perform, self._connection.tell)

    def _perform(self, order: Evaluate) -> Message:
        """Run one try, and return its outcome. Other messages are queued, to be sent with that."""
        connection = self._connection
        settings = connection.settings
        connection.stop_asked = False
        if settings.timeout_s:  # this shows where it hung, just before the supervisor kills it
            faulthandler.dump_traceback_later(settings.timeout_s, file=self._log)
        scope = Scope(f"{settings.seed}/{order.id}", settings.rules)
        self._tries.before(order.id)
        context = SupervisedContext(order, connection, scope, self._tries.interrupts_itself)
        connection.admit_forks()
        call = functools.partial(self._call, order, context, scope)
        outcome, _ = self._tries.run(context, call, first_on_worker=not self._has_evaluated)
        self._has_evaluated = True
        connection.shut_out_forks()
        context.close()
        if settings.timeout_s:
            faulthandler.cancel_dump_traceback_later()
        processes.flush_output()
        if self._log_failure:  # even if the evaluation has caught the error of its `print`
            raise self._log_failure
        self._queue_news()
        return outcome

    def _queue_news(self) -> None:
        """Queue messages on the log's new size, the libraries' warnings, and what was used."""
        channel = self._connection.channel
        log_size = os.lseek(self._log, 0, os.SEEK_END)
        if log_size != self._log_size:
            self._log_size = log_size
            channel.send(Printed(log_size))
        for warning in libraries.take_warnings():
            channel.send(Warn(warning))
        if used := self._meter.lap():
            channel.send(used)

    def _call(self, order: Evaluate, context: SupervisedContext, scope: Scope) -> Any:
        """Load the order's function and candidate, seed the generators, and make the call."""
        prepared = self._function(order.function)
        candidate = self._candidates.load(order.candidate)
        if context.grant:
            from hpcrun.worker import granted

            granted.apply(context.grant, context.settings)
        prepared.seed(scope)
        self._tries.outputs.forget()
        self._watch.before(prepared.watched, candidate, order.repeats_generator)
        function = prepared.work.function
        if prepared.work.around:
            function = functools.partial(prepared.work.around, function, context.ask_script)
        result = None
        try:
            result = users_forks.call(
                self._pid, evaluation.call, context, function, candidate, order.spread
            )
            return result
        finally:
            for warning in self._watch.after(result):
                self._connection.tell(Warn(warning))
            prepared.restore_generators()
            self._connection.open_files.flush()

    def _load(self, stored: Stored) -> bytes:
        try:
            return values.load(self._run, stored)
        except Damaged as error:  # a resume stores it anew
            raise StorageError(f"{error}.") from None

    def _function(self, stored: Stored | None) -> PreparedWork:
        """The function that is stored there, or with None the pool's own.

        A worker's first call also runs the pool's initializer.
        """
        if self._prepared and self._prepared_from == stored:
            return self._prepared
        is_first = self._prepared is None
        # The pool's work is loaded even for a stored function, since it brings the script's names.
        prepared = self._pools_own()
        settings = prepared.settings
        if is_first and prepared.work.initializer:
            Scope(f"{settings.seed}/initializer", settings.rules).enter()
            users_forks.call(self._pid, prepared.work.initializer)
        if stored is not None:
            function = pickles.function_from(loading.load(stored, self._load))
            prepared = PreparedWork(PoolWork(function), settings)
        if is_first:
            is_on_engine = settings.backend in ("dask", "ray")
            self._connection.tell(FunctionLoaded(socket.gethostname() if is_on_engine else None))
        self._prepared = prepared
        self._prepared_from = stored
        return prepared

    def _capture_output(self, attempt: int, slot: int) -> int:
        """Send this worker's output to its slot's log, and return the log's descriptor."""
        path = self._run.log(attempt, slot)
        with files.writing(path):
            log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, files.FILE_MODE)
        if self._connection.settings.single:  # it prints where hpcrun does, so only copy that
            script_log.keep(path)
            return log
        script_log.stop()
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, 0)
        os.close(nothing)
        for fd in (1, 2):
            os.dup2(log, fd)
        if reconfigure := getattr(sys.__stdout__, "reconfigure", None):
            reconfigure(line_buffering=True)  # or a crash would take the last lines with it
        for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
            self._note_failures(getattr(stream.buffer, "raw", stream.buffer), path)
        faulthandler.enable(log)
        return log

    def _note_failures(self, raw: Any, path: Path) -> None:
        """Wrap a stream's `write`, to remember a failure to write the log.

        A full disk raises in the user's `print`, but is no error of the evaluation.
        """
        write = raw.write

        def noting(data: bytes) -> Any:
            try:
                return write(data)
            except OSError as error:
                self._log_failure = files.cannot_write(path, error)
                raise

        raw.write = noting


def _imitate_pool_worker(number: int) -> None:
    """Look like a worker of `multiprocessing`.

    Scripts choose a GPU or a folder by `current_process()`, and know a worker by
    `parent_process()`.
    """
    module: Any = importlib.import_module("multiprocessing.process")
    process = module.current_process()
    # `multiprocessing` takes a parent to be alive until its sentinel is readable. No worker
    # outlives its parent, so the sentinel is a pipe that nothing writes to.
    never_ready, _ = os.pipe()
    module._parent_process = module._ParentProcess(process.name, os.getppid(), never_ready)
    process._identity = (number,)
    process.name = f"ForkPoolWorker-{number}"
