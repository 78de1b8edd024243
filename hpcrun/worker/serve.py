"""A worker: it evaluates what the supervisor sends, one at a time, with its output going to a log."""

import faulthandler
import functools
import importlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hpcrun.ipc import batches, processes
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.messages import (
    Batch,
    Briefing,
    Evaluate,
    Loaded,
    Message,
    Printed,
    Spawn,
    StorageFailed,
    Warn,
)
from hpcrun.model.errors import Damaged, EarlyStop, StorageError, Suspended
from hpcrun.model.records import Stored
from hpcrun.model.settings import Rehearsal
from hpcrun.pickling import pickles
from hpcrun.pickling.randomness import Scope
from hpcrun.store import files, values
from hpcrun.worker import evaluation, loading
from hpcrun.worker.open_files import OpenFiles
from hpcrun.worker.prepared import PoolWork, PreparedFunction
from hpcrun.worker.supervised import Line, SupervisedContext
from hpcrun.worker.usage import Meter
from hpcrun.worker.watch import Watch


def serve(
    briefing: Briefing, load: Callable[[], PreparedFunction], open_files: OpenFiles, channel: Channel, order: Spawn
) -> None:
    """`load` gives the pool's own function. It is called as part of an evaluation, so that its errors are seen."""
    try:
        Worker(briefing, load, open_files, channel, order.slot).run()
    except StorageError as error:
        channel.send(StorageFailed(str(error)))
        channel.flush()


class Worker:
    """Evaluates until its channel ends. No exception of an evaluation ends it."""

    def __init__(
        self,
        briefing: Briefing,
        load: Callable[[], PreparedFunction],
        open_files: OpenFiles,
        channel: Channel,
        slot: int,
    ) -> None:
        self._line = Line(channel, briefing, slot, open_files)
        self._run = self._line.run
        self._rehearsal = Rehearsal(*briefing.rehearsal) if briefing.rehearsal else None
        self._has_evaluated = False
        self._meter = Meter()
        self._pools_own = functools.cache(load)
        self._known: tuple[Stored | None, PreparedFunction] | None = None
        self._candidates = loading.PieceCache(self._load)
        self._watch = Watch()
        self._children = processes.Children()
        self._pid = os.getpid()
        self._log_failure: StorageError | None = None
        self._log = self._capture_output(briefing.attempt, slot)
        self._log_size = os.lseek(self._log, 0, os.SEEK_END)
        open_files.take_own_positions()
        if self._line.settings.adopt:  # scripts choose a worker's GPU or scratch folder by these
            process: Any = importlib.import_module("multiprocessing").current_process()
            process._identity, process.name = (slot + 1,), f"ForkPoolWorker-{slot + 1}"

    def run(self) -> None:
        while (order := self._line.channel.receive()) is not None:
            if isinstance(order, Evaluate):
                self._line.tell(self._perform(order))
            elif isinstance(order, Batch):
                batches.work_through(order, self._perform, self._line.tell)

    def _perform(self, order: Evaluate) -> Message:
        channel, timeout_s = self._line.channel, self._line.settings.timeout_s
        self._line.stop_asked = False
        if timeout_s:  # shows where it hung, just before the supervisor kills it
            faulthandler.dump_traceback_later(timeout_s, file=self._log)
        scope = Scope(f"{self._line.settings.seed}/{order.id}", self._line.settings.rules)
        context = SupervisedContext(order, self._line, scope, bool(self._rehearsal and self._rehearsal.interrupts))
        outcome, self._has_evaluated = self._evaluate(order, context, scope), True
        context.close()
        if timeout_s:
            faulthandler.cancel_dump_traceback_later()
        processes.flush_output()
        if self._log_failure:  # whatever the evaluation has made of it
            raise self._log_failure
        if (size := os.lseek(self._log, 0, os.SEEK_END)) != self._log_size:
            self._log_size = size
            channel.send(Printed(size))
        if used := self._meter.lap():
            channel.send(used)
        return outcome

    def _evaluate(self, order: Evaluate, context: SupervisedContext, scope: Scope) -> Message:
        put, began = self._line.writer.put, time.monotonic()
        had_children = False
        try:
            try:
                result = self._call(order, context, scope)
            except BaseException as error:
                if not (context.verdict and _is_stop(error)):
                    raise
                result = context.metrics.get(context.settings.metric or "", context.metrics)
            finally:
                context.send_last_report()
            had_children = self._children.any_since(began)
            if not context.verdict and context.was_interrupted(had_children):
                return context.paused()
            if not context.ran_program and (had_children or context.has_folder):
                self._check_room()
            returned = evaluation.returned(result, put)
            # Our signal can come just after the child's, and storage can be so slow that the supervisor would take
            # this outcome to be too late for the signal to have caused it.
            if not context.verdict and had_children and context.was_signalled():
                return context.paused()
        except StorageError:
            raise
        except BaseException as error:
            had_children = had_children or self._children.any_since(began)
            if context.was_interrupted(had_children):
                return context.paused()
            self._check_room()
            return evaluation.raised(error, put, had_children)
        if self._rehearsal:
            self._take_note(self._rehearsal, context, result)
        if context.verdict:
            return returned._replace(stopped=context.verdict, left_processes=processes.has_children())
        return returned._replace(may_be_signal=True) if had_children else returned

    def _check_room(self) -> None:
        """What a try and its children write in the run can fail unseen by us, and come back as a penalty."""
        files.check_room(self._run.root / "logs")

    def _call(self, order: Evaluate, context: SupervisedContext, scope: Scope) -> Any:
        prepared = self._function(order.function)
        candidate = self._candidates.load(order.candidate)
        if context.grant:
            from hpcrun.worker import granted

            granted.apply(context.grant, context.settings)
        prepared.seed(scope)
        self._watch.before(prepared, candidate, order.holds_copy)
        function, around = prepared.function, prepared.work.around
        if around:
            function = functools.partial(around, function, context.ask_script)
        try:
            return evaluation.call(context, function, candidate, order.spread)
        finally:
            if os.getpid() != self._pid:
                os._exit(0)  # a child that the evaluation forked
            for warning in self._watch.after():
                self._line.tell(Warn(warning))
            prepared.put_back()
            self._line.open_files.flush()

    def _load(self, stored: Stored) -> bytes:
        try:
            return values.load(self._run, stored)
        except Damaged as error:  # a resume stores it anew
            raise StorageError(f"{error}.") from None

    def _take_note(self, how: Rehearsal, context: SupervisedContext, result: Any) -> None:
        from hpcrun.worker.rehearsal import write_note

        write_note(
            how,
            context.settings,
            context.id,
            result,
            first_on_worker=not self._has_evaluated,
            can_pause=context.could_pause,
            was_interrupted=how.interrupts and context.tries > 1,
        )

    def _function(self, stored: Stored | None) -> PreparedFunction:
        if self._known is None or self._known[0] != stored:
            prepared = self._pools_own()  # always, since that also brings the script's names
            if self._known is None and (initializer := prepared.work.initializer):
                Scope(f"{prepared.settings.seed}/initializer", prepared.settings.rules).enter()
                initializer()
            if stored is not None:
                function = pickles.function_from(loading.load(stored, self._load))
                prepared = PreparedFunction(PoolWork(function), prepared.settings)
            if self._known is None:
                self._line.tell(Loaded())
            self._known = stored, prepared
        return self._known[1]

    def _capture_output(self, attempt: int, slot: int) -> int:
        path = self._run.log(attempt, slot)
        with files.writing(path):
            log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        if self._line.settings.single:  # its streams are hpcrun's own
            return log
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        for fd in (1, 2):
            os.dup2(log, fd)
        if reconfigure := getattr(sys.__stdout__, "reconfigure", None):
            reconfigure(line_buffering=True)  # or a crash would take the last lines with it
        for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
            self._note_failures(getattr(stream.buffer, "raw", stream.buffer), path)
        faulthandler.enable(log)
        return log

    def _note_failures(self, raw: Any, path: Path) -> None:
        """A full disk shows in the user's `print`, as an error that is not the evaluation's."""
        write = raw.write

        def noting(data: bytes) -> Any:
            try:
                return write(data)
            except OSError as error:
                self._log_failure = files.cannot_write(path, error)
                raise

        raw.write = noting


def _is_stop(error: BaseException) -> bool:
    """Whether this is our own stop, as it was raised or as a framework has wrapped it.

    An exception that merely came while the stop was being handled is a fault of the handler.
    """
    chain = [error]
    for link in chain:  # which grows
        behind = [link.__cause__, *getattr(link, "exceptions", ())]
        chain += [other for other in behind if isinstance(other, BaseException) and other not in chain]
    return any(isinstance(link, (EarlyStop, Suspended)) for link in chain)
