"""A worker: it evaluates what the supervisor sends, one at a time, with its output going to a log."""

import faulthandler
import os
import sys
from collections.abc import Callable
from typing import Any

from hpcrun.model.channel import Channel
from hpcrun.model.errors import StorageError
from hpcrun.model.messages import Briefing, Evaluate, Message, Paused, Printed, StorageFailed
from hpcrun.model.records import Stored
from hpcrun.pickling import pickles
from hpcrun.pickling.randomness import Scope, inherited_generators
from hpcrun.store import files, values
from hpcrun.store.layout import RunDirectory
from hpcrun.worker import evaluation, processes
from hpcrun.worker.context import Line, SupervisedContext


def serve(briefing: Briefing, function: Callable[..., Any] | None, channel: Channel, slot: int) -> None:
    try:
        Worker(briefing, function, channel, slot).run()
    except StorageError as error:
        channel.send(StorageFailed(str(error)))
        channel.flush()


class Worker:
    def __init__(self, briefing: Briefing, function: Callable[..., Any] | None, channel: Channel, slot: int) -> None:
        self._seed = briefing.seed
        self._run = RunDirectory.at(briefing.root)
        self._line = Line(channel, self._run, values.ValueWriter(self._run, briefing.attempt, str(slot)))
        self._pools_own = function
        self._known: tuple[Stored | None, Any, dict[str, Any]] | None = None
        self._pid = os.getpid()
        self._log = self._capture_output(briefing.attempt, slot)
        self._log_size = os.lseek(self._log, 0, os.SEEK_END)

    def run(self) -> None:
        channel = self._line.channel
        while isinstance(task := channel.receive(), Evaluate):
            if task.timeout_s:  # shows where it hung, just before the supervisor kills it
                faulthandler.dump_traceback_later(task.timeout_s, file=self._log)
            outcome = self._evaluate(task)
            if os.getpid() != self._pid:
                return  # a child that the evaluation forked, leaving through `sys.exit`
            if task.timeout_s:
                faulthandler.cancel_dump_traceback_later()
            processes.flush_output()
            if (size := os.lseek(self._log, 0, os.SEEK_END)) != self._log_size:
                self._log_size = size
                channel.send(Printed(size))
            self._line.tell(outcome)

    def _evaluate(self, task: Evaluate) -> Message:
        scope = Scope(f"{self._seed}/{task.id}", {})
        context = SupervisedContext(task, self._line, scope)
        put = self._line.writer.put
        try:
            function, generators = self._function(task.function)
            candidate = pickles.loads(values.load(self._run, task.candidate))
            scope.generators.update(generators)
            scope.enter()
            result = evaluation.call(context, function, candidate, task.spread)
            return Paused(context.folder_changed()) if context.stopped else evaluation.returned(result, put)
        except StorageError:
            raise
        except BaseException as error:
            return Paused(context.folder_changed()) if context.stopped else evaluation.raised(error, put)

    def _function(self, stored: Stored | None) -> tuple[Any, dict[str, Any]]:
        if self._known is None or self._known[0] != stored:
            function = self._pools_own if stored is None else pickles.loads(values.load(self._run, stored))
            self._known = stored, function, inherited_generators(function)
        return self._known[1:]

    def _capture_output(self, attempt: int, slot: int) -> int:
        path = self._run.log(attempt, slot)
        with files.writing(path):
            log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        for fd in (1, 2):
            os.dup2(log, fd)
        if reconfigure := getattr(sys.__stdout__, "reconfigure", None):
            reconfigure(line_buffering=True)  # or a crash would take the last lines with it
        faulthandler.enable(log)
        return log
