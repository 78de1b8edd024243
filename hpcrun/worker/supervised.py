"""An evaluation's side of its talk with the supervisor: checkpoints, reports and stops."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from hpcrun.ipc import handlers, processes
from hpcrun.ipc import messages as m
from hpcrun.ipc.channel import Channel
from hpcrun.model.errors import Damaged, EarlyStop, StorageError, Suspended
from hpcrun.model.metrics import Metrics
from hpcrun.model.resources import Grant
from hpcrun.model.settings import Settings
from hpcrun.pickling import pickles
from hpcrun.pickling.randomness import Scope, derive
from hpcrun.store import files, values
from hpcrun.store.layout import RunDirectory, template_copy
from hpcrun.worker.context import Context, new_generator
from hpcrun.worker.open_files import OpenFiles

if TYPE_CHECKING:
    from numpy.random import Generator

    from hpcrun.store.own_saves import OwnSaves

_ASK_EVERY_S = 0.1
_REHEARSED_SAVES = frozenset(4**n for n in range(16))  # early and late ones, without a new worker for each
_ALL_REPORTS = 10_000  # of steps, and of the others; beyond these, one a second is recorded


class Line:
    """A worker's way to its supervisor and its run."""

    def __init__(self, channel: Channel, briefing: m.Briefing, slot: int, open_files: OpenFiles) -> None:
        self.channel = channel
        self.run, self.run_id = RunDirectory.at(briefing.root), briefing.nonce
        self.run_began = briefing.run_began
        self.writer = values.ValueWriter(self.run, briefing.attempt, str(slot))
        self.settings = Settings(**briefing.settings)
        self.open_files = open_files
        self.stop_asked = False
        self._lock = threading.Lock()  # frameworks call back from threads of their own

    def tell(self, *messages: m.Message) -> None:
        with self._lock:
            for message in messages:
                self.channel.send(message)
            self.channel.flush()

    def tell_with_next(self, message: m.Message) -> None:
        """Saves the supervisor from waking twice. It leaves with the next `tell`, `ask` or `listen`."""
        with self._lock:
            self.channel.send(message)

    def ask(self, question: m.Message) -> Any:
        with self._lock:
            self.channel.send(question)
            self.channel.flush()
            while isinstance(answer := self.channel.receive(), m.Stop):
                self.stop_asked = True
            if not isinstance(answer, m.Answer):
                raise Suspended
            return answer.value

    def listen(self) -> None:
        if self._lock.acquire(blocking=False):  # else `ask` is listening
            try:
                self.channel.flush()
                self.stop_asked |= isinstance(self.channel.receive(0), m.Stop)
            finally:
                self._lock.release()


class SupervisedContext(Context):
    """An evaluation whose checkpoints, reports and folder last, and which can be asked to stop."""

    # Defaults stand here because this is built for every evaluation, and most use none of it.
    verdict: str | None = None  # why it was stopped early
    could_pause = False  # it has checkpointed, or asked whether to stop
    ran_program = False
    _saves = 0  # on the way to the present state, in all tries
    _reports = _steps = _steps_sent = 0  # in this try
    _unsent: Mapping[str, float] = MappingProxyType({})
    _restored_reports: int | None = None
    _asked = _reported = 0.0
    _told_to_stop: float | None = None
    _carried: Metrics | None = None  # from the last try, until a program has taken them
    _own_saves: "OwnSaves | None" = None  # once it has asked for its folder

    def __init__(self, order: m.Evaluate, line: Line, scope: Scope, interrupts_itself: bool) -> None:
        super().__init__(order.id, order.tries)
        self.settings = line.settings
        self._order = order
        self.grant = order.grant and Grant.from_fields(order.grant)
        self._line = line
        self._scope = scope
        self._signals_before = processes.stop_signals_received()
        self._handled_before = handlers.calls
        self._interrupts_itself = interrupts_itself  # for `hpcrun check`

    @property
    def directory_to_be(self) -> Path:
        return self._line.run.evaluation(self._order.folder)

    @property
    def has_folder(self) -> bool:
        return self._own_saves is not None

    @cached_property
    def directory(self) -> Path:
        try:
            self._line.run.check_is(self._line.run_id)  # the supervisor may take a second to notice
            files.make_folder(path := self.directory_to_be)
        except StorageError as error:
            raise self._storage_failed(error) from None
        self._own_saves = self._watch_saves(path)
        if (
            self._own_saves.had_files and not self._order.saves
        ):  # it goes on by its own means, and may not report these again
            self._carried = self._order.metrics
            self.metrics = (self._carried or {}) | self.metrics
        return path

    @cached_property
    def rng(self) -> "Generator":
        generator = self._scope.generators["rng"] = new_generator(derive(self._scope.name, "rng"))
        return generator

    def should_stop(self) -> bool:
        # At its second question, by when it has some work to save.
        self.stopped |= self._interrupts_itself and self.could_pause and self.tries == 1
        self.could_pause = True
        if not self.stopped and time.monotonic() - self._asked > _ASK_EVERY_S:
            self.stopped = self._line.ask(m.ShouldStop())
            self._asked = time.monotonic()
        return self.stopped

    def begin_program(self, has_folder: bool) -> Metrics:
        carried, self._carried, self.ran_program = self._carried, None, True
        processes.adopt_orphans()
        self._line.tell_with_next(m.RunsProgram(has_folder))
        return carried or {}

    def write_decks(self, fill: Callable[[bytes], bytes]) -> None:
        """Only those that are missing, since a program may keep its own state in its deck."""
        try:
            for name in map(os.path.basename, self.settings.templates):
                if not files.exists(path := self.directory / name):
                    text = files.read(self._line.run.sources / template_copy(name))
                    files.replace(path, fill(text), files.FOLDER_MODE if text.startswith(b"#!") else files.FILE_MODE)
                    assert self._own_saves
                    self._own_saves.overlook(path)
        except StorageError as error:
            raise self._storage_failed(error) from None

    def warn(self, text: str) -> None:
        self._line.tell(m.Warn(text))

    def pass_on(self, fd: int, output: bytes) -> None:
        try:
            super().pass_on(fd, output)
        except OSError as error:
            raise self._storage_failed(files.cannot_write(self._line.run.root / "logs", error)) from None

    def limit_reached(self, error: OSError) -> BaseException:
        self.stopped = True
        self._line.tell(m.LimitReached(processes.describe_limit(error)))
        return Suspended()

    def was_signalled(self) -> bool:
        """Whether a stop signal has reached the worker during this try, and so its children too."""
        return processes.stop_signals_received() != self._signals_before and not self._order.signals_itself

    def was_interrupted(self, had_children: bool) -> bool:
        """A signal may have ended a child, or run a library's handler that made the function return early."""
        ran_handler = handlers.calls != self._handled_before and not self._order.signals_itself
        return self.stopped or ran_handler or (had_children and self.was_signalled())

    def program_must_stop(self) -> bool:
        self._line.listen()
        if self._line.stop_asked:
            self.stopped, self._told_to_stop = True, time.monotonic()
        return self._line.stop_asked

    def report(self, metrics: Metrics) -> None:
        if not self.verdict:
            super().report(metrics)
            self._reports += 1
            self._unsent = {**self._unsent, **{name: metrics[name] for name in metrics if name in self.metrics}}
            is_step = not self.settings.metric or self.settings.metric in metrics
            self._steps += is_step
            if (self._steps if is_step else self._reports) <= _ALL_REPORTS or time.monotonic() - self._reported > 1:
                self._send_report()
        if self.verdict:
            raise EarlyStop(self.verdict)

    def send_last_report(self) -> None:
        if self._unsent:
            verdict = self.verdict
            self._send_report()
            self.verdict = verdict

    def ask_script(self, question: Any, is_recorded: bool) -> Any:
        """A question must be recorded if answering it changes anything in the script."""
        try:
            stored = self._line.writer.put(pickles.dumps(question, "question"))
        except StorageError as error:
            raise self._storage_failed(error) from None
        answer, failure = pickles.loads(values.from_inline(self._line.ask(m.Ask(stored, is_recorded))))
        if failure:
            raise failure
        return answer

    def restore(self, default: Any) -> Any:
        self.stage += 1
        self._scope.open_stage()
        for stage, number, stored in reversed(self._order.saves):
            if stage != self.stage:
                continue
            try:
                state, ours = pickles.loads(values.load(self._line.run, stored))
            except StorageError as error:
                raise self._storage_failed(error) from None
            except Damaged as error:
                self._line.tell(m.Notice(f"{error}, so evaluation {self.id} goes on from an earlier point."))
                continue
            if "rng" in ours["randomness"]["generators"]:
                _ = self.rng
            self._scope.rewind(ours["randomness"])
            self._saves, self.metrics = number, ours["metrics"]
            self._restored_reports = ours["reports"] - self._reports
            return state
        return default

    def checkpoint(self, state: Any) -> None:
        super().checkpoint(state)
        began, reports = time.monotonic(), (self._restored_reports or 0) + self._reports
        ours = {"randomness": self._scope.snapshot(), "metrics": self.metrics, "reports": reports}
        self._line.open_files.flush()
        data = pickles.dumps_checkpoint(state, ours)
        self._saves += 1
        label = f"e{self._order.folder}-{self.tries}-{self.stage}-{self._saves}"
        try:
            stored = self._line.writer.put_checkpoint(label, data)
        except StorageError as error:
            raise self._storage_failed(error) from None
        self.could_pause = True
        self.stopped |= self._interrupts_itself and self._saves in _REHEARSED_SAVES
        if self._line.ask(m.Save(self.stage, self._saves, stored, time.monotonic() - began)) or self.stopped:
            self.stopped = True
            raise Suspended

    def paused(self) -> m.Paused:
        saving_s = self._told_to_stop and time.monotonic() - self._told_to_stop
        saved_at = self._own_saves.saved_at() if self._own_saves else None
        unsaved_s = 0.0 if saved_at is None else max(0.0, time.time() - saved_at)
        return m.Paused(saved_at is not None, saving_s, not self.stopped, unsaved_s)

    def close(self) -> None:
        if self._own_saves:
            self._own_saves.close()

    def _watch_saves(self, folder: Path) -> "OwnSaves":
        from hpcrun import schedulers
        from hpcrun.store.own_saves import OwnSaves, folders_named

        if self.settings.single:  # such a program mostly saves where it is started
            folders, since = [folder, *folders_named(self.settings.args[1:], os.curdir)], self._line.run_began
        else:
            folders, since = [folder], 0.0
        return OwnSaves(folders, since, time.time(), sees_all_reads=schedulers.find().nodes() == 1)

    def _send_report(self) -> None:
        # An evaluation that uses `restore` says exactly where it is, even if that is the very start.
        restored = self._restored_reports or 0 if self.stage else None
        steps, metrics = self._steps - self._steps_sent, dict(self._unsent)
        has_saved = bool(self._own_saves and self._own_saves.had_files)
        report = m.Report(self._reports, steps, metrics, restored, has_saved, self.settings.stops_early)
        self._steps_sent, self._unsent, self._reported = self._steps, {}, time.monotonic()
        if report.waits:
            verdict = self._line.ask(report)
            self.verdict = None if self.stopped else verdict  # a program that is saving must be left to finish
        else:
            self._line.tell(report)

    def _storage_failed(self, error: StorageError) -> Suspended:
        """It is the run that failed, not this evaluation."""
        self.stopped = True
        self._line.tell(m.StorageFailed(str(error)))
        return Suspended()
