"""An evaluation's side of its talk with the supervisor: checkpoints, reports and stops."""

import functools
import math
import os
import threading
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from hpcrun import libraries
from hpcrun.identity.fingerprint import fingerprint
from hpcrun.identity.randomness import Scope, derive
from hpcrun.ipc import messages as m
from hpcrun.model.errors import Damaged, EarlyStop, StorageError, Suspended
from hpcrun.model.metrics import Metrics
from hpcrun.model.records import SearchCutShort, Stored
from hpcrun.pickling import pickles
from hpcrun.store import files, templates, trainer_files, values
from hpcrun.store.layout import RunDirectory
from hpcrun.system import processes
from hpcrun.system.process_state import process_state
from hpcrun.system.uninterrupted import uninterrupted
from hpcrun.worker import offer, script_log
from hpcrun.worker.connection import Connection
from hpcrun.worker.context import Context, new_generator

if TYPE_CHECKING:
    from numpy.random import Generator

    from hpcrun.store.restart_files import ProgressFiles, RestartFileWatcher

_ASK_EVERY_S = 0.1
# Under `check`, an evaluation pauses at these checkpoints: early and late ones, but not too many.
_REHEARSED_SAVES = frozenset(4**n for n in range(16))
# A try sends every report up to this count, and then one a second. Steps, which are the reports
# that have the run's metric, have a count of their own.
_ALL_REPORTS = 10_000


class Found(NamedTuple):
    """A checkpoint that has been read."""

    state: Any
    ours: dict[str, Any]  # what hpcrun keeps beside the state
    stored: Stored


class SupervisedContext(Context):
    """An evaluation whose checkpoints, reports and folder last, and which can be asked to stop."""

    # Defaults stand here because this is built for every evaluation, and most use none of it.
    stop_reason: str | None = None  # why it was stopped early
    could_pause = False  # it has checkpointed, or asked whether to stop
    ran_program = False
    _saves = 0  # the checkpoints on the way to the present state, in all tries
    _reports = 0  # the reports of this try
    _steps = 0  # those of its reports that had the run's metric
    _steps_sent = 0
    _unsent: Mapping[str, float] = MappingProxyType({})  # metrics that the supervisor lacks so far
    _restored_reports: int | None = None  # how many reports came before the restored checkpoint
    _asked_at = 0.0  # when it last asked the supervisor whether to stop
    _reported_at = 0.0
    _told_to_stop_at: float | None = None
    _carried: Metrics | None = None  # the last try's metrics, until a program has taken them
    _is_unfinished = False
    # Watches the files that the evaluation saves by its own means. It is None until the evaluation
    # asks for its folder or calls `watch_progress_files`.
    _restart_files: "RestartFileWatcher | ProgressFiles | None" = None

    def __init__(
        self,
        order: m.Evaluate,
        connection: Connection,
        scope: Scope,
        interrupts_itself: bool,
    ) -> None:
        super().__init__(order.id, order.tries)
        self.settings = connection.settings
        self._order = order
        self._began = time.monotonic()
        self.grant = order.grant
        self._connection = connection
        self.randomness = scope
        self._signals_before = process_state.stop_signals
        self._handled_before = process_state.handler_calls
        self.interrupts_itself = interrupts_itself  # true only in `hpcrun check`

    @property
    def directory_to_be(self) -> Path:
        return self._connection.run.evaluation(self._order.folder)

    @property
    def run(self) -> RunDirectory:
        return self._connection.run

    @property
    def has_run_before(self) -> bool:
        return self._order.has_run_before

    @property
    def has_checkpoints(self) -> bool:
        """Whether an earlier try has left any."""
        return bool(self._order.saves)

    @property
    def files_since(self) -> float:
        """The time from which a file's contents count as this run's work.

        It is 0 if the evaluation works in its own folder, where a file of any age counts.
        """
        return 0.0 if self.settings.chdir else process_state.run_began

    @property
    def has_folder(self) -> bool:
        return self._restart_files is not None

    @cached_property
    def directory(self) -> Path:
        path = self.directory_to_be
        try:
            # The run may have been moved away, which the supervisor takes a second to notice.
            self._connection.run.check_is(process_state.run_id)
            files.make_folder(path)
        except StorageError as error:
            raise self._storage_failed(error) from None
        self._restart_files = self._watch_saves(path)
        if self._restart_files.had_files and not self._order.saves:
            # The evaluation goes on from its own files, and may not repeat its earlier reports.
            self._carried = self._order.metrics
            self.metrics = (self._carried or {}) | self.metrics
        return path

    @cached_property
    def rng(self) -> "Generator":
        seed = derive(str(self.settings.seed), str(self.id), "rng")
        generator = self.randomness.generators["rng"] = new_generator(seed)
        return generator

    def should_stop(self) -> bool:
        # Under `check` it is stopped at its second question, by when it has some work to save.
        self.stopped |= self.interrupts_itself and self.could_pause and self.tries == 1
        self.could_pause = True
        if not self.stopped and time.monotonic() - self._asked_at > _ASK_EVERY_S:
            self.stopped = self._connection.ask(m.ShouldStop())
            self._asked_at = time.monotonic()
        self._share_stop()
        return self.stopped

    def begin_program(self, has_folder: bool) -> Metrics:
        # The stages of attached processes have negative numbers.
        has_attached_saves = any(save.stage < 0 for save in self._order.saves)
        carried = self._order.metrics if has_attached_saves else self._carried
        self._carried = None
        self.ran_program = True
        processes.become_subreaper()
        self._connection.tell_with_next(m.RunsProgram(has_folder))
        return carried or {}

    def attached_metrics(self) -> Metrics:
        metrics: Metrics = self._connection.ask(m.AskMetrics())
        return metrics

    def write_decks(self, fill: Callable[[bytes], bytes], varies: Callable[[bytes], bool]) -> None:
        """Write the decks that are missing, and those whose text `varies` from try to try.

        Any other deck is left as it is, since a program may keep its own state there.
        """
        try:
            for template in self.settings.templates:
                for entry in templates.kept_entries(self.run, template):
                    self._write_deck(entry, fill, varies)
        except StorageError as error:
            raise self._storage_failed(error) from None

    def _write_deck(
        self,
        entry: templates.Entry,
        fill: Callable[[bytes], bytes],
        varies: Callable[[bytes], bool],
    ) -> None:
        path = self.directory / entry.name
        if entry.copy is None:
            files.make_folder(path)
            return
        data = files.read(self.run.sources / entry.copy)
        is_text = templates.is_text(data)
        if files.exists(path) and not (is_text and varies(data)):
            return
        mode = entry.mode or (files.FOLDER_MODE if data.startswith(b"#!") else files.FILE_MODE)
        files.replace(path, fill(data) if is_text else data, mode)
        assert self._restart_files
        self._restart_files.overlook(path)

    def watch_progress_files(self, patterns: list[str]) -> None:
        """From here on, count only new contents in files that match `patterns` as saved work."""
        from hpcrun.store.restart_files import ProgressFiles

        self.close()
        self._restart_files = ProgressFiles(patterns, self.files_since)

    def seconds_until_stop(self) -> float:
        if self._order.stop_in_s is None:
            return math.inf
        return self._order.stop_in_s - (time.monotonic() - self._began)

    def end_unfinished(self) -> NoReturn:
        """End the try as paused, because its program has exited by itself and is to run again."""
        self.stopped = self._is_unfinished = True
        raise Suspended

    def warn(self, text: str) -> None:
        self._connection.tell(m.Warn(text))

    def pass_on(self, fd: int, output: bytes) -> None:
        try:
            super().pass_on(fd, output)
            script_log.copy(output)
        except OSError as error:
            failure = files.cannot_write(self._connection.run.root / "logs", error)
            raise self._storage_failed(failure) from None

    def limit_reached(self, error: OSError) -> BaseException:
        self.stopped = True
        self._connection.tell(m.LimitReached(processes.describe_limit(error)))
        return Suspended()

    def was_signalled(self) -> bool:
        """Whether a stop signal has reached the worker during this try, and so its children.

        It is never true of an evaluation that is thought to send such signals itself.
        """
        return process_state.stop_signals != self._signals_before and not self._order.signals_itself

    def was_interrupted(self, had_children: bool) -> bool:
        """Whether the function may have ended early, because of a stop.

        A signal may have ended a child, or run a library's handler that made the function return.
        """
        self.stopped |= self._connection.fork_was_stopped.take()
        if self.stopped:
            return True
        ran_handler = process_state.handler_calls != self._handled_before
        if ran_handler and not self._order.signals_itself:
            return True
        return had_children and self.was_signalled()

    def program_must_stop(self) -> bool:
        self._connection.listen()
        if self._connection.stop_asked:
            self.stopped = True
            self._told_to_stop_at = time.monotonic()
        return self._connection.stop_asked

    def seconds_until_cut(self) -> float:
        return self._connection.cut_at - time.monotonic()

    @uninterrupted
    def report(self, metrics: Metrics) -> None:
        if not self.stop_reason:
            super().report(metrics)
            self._reports += 1
            kept = {name: value for name, value in metrics.items() if name in self.metrics}
            self._unsent = {**self._unsent, **kept}
            count = self._reports
            if not self.settings.metric or self.settings.metric in metrics:
                self._steps += 1
                count = self._steps
            if count <= _ALL_REPORTS or time.monotonic() - self._reported_at > 1:
                self._send_report()
        if self.stop_reason:
            raise EarlyStop(self.stop_reason)

    def send_last_report(self) -> None:
        """Send the metrics that are still unsent. Call once the function has ended.

        It is too late to stop the evaluation early, so an answer that says so is ignored.
        """
        if self._unsent:
            stop_reason = self.stop_reason
            self._send_report()
            self.stop_reason = stop_reason

    def ask_script(self, question: Any, is_recorded: bool) -> Any:
        """Ask the script a question through the supervisor, and return or raise what it answers.

        A question must be recorded if answering it changes anything in the script.
        """
        try:
            stored = self._connection.writer.put(pickles.dumps(question, "question"))
        except StorageError as error:
            raise self._storage_failed(error) from None
        reply = self._connection.ask(m.Ask(stored, is_recorded))
        answer, failure = pickles.loads(values.from_inline(reply))
        if failure:
            raise failure
        return answer

    @cached_property
    def loops(self) -> list[Any]:
        """The `hpcrun.loop`s that the evaluation is in, outermost first."""
        return []

    def is_calling(self) -> bool:
        """Whether this is the evaluation's own thread, and no other thread or forked process."""
        is_main_thread = threading.current_thread() is threading.main_thread()
        return is_main_thread and not self._connection.is_in_fork

    def restore(self, default: Any) -> Any:
        self.stage = self.open_stage()
        found = self.read_checkpoint(self.stage, default)
        if found is None:
            return default
        state, ours, _ = found
        self.restore_generators_and_reports(ours)
        ours["saved_globals"].rebind_parts_of(state)
        ours["saved_globals"].warn_of_changes(fingerprint, self.warn)
        return state

    def open_stage(self, is_loop: bool = False) -> int:
        """Begin the evaluation's next stage, and return its number."""
        offer.withdraw()
        self.stages_opened += 1
        self.randomness.open_stage(is_loop)
        return self.stages_opened

    def read_checkpoint(self, stage: int, default: Any) -> Found | None:
        """The stage's newest checkpoint that is not damaged, or None."""
        for its_stage, number, stored in reversed(self._order.saves):
            if its_stage != stage:
                continue
            try:
                state, ours = self._load_checkpoint(stored)
            except Damaged as error:
                self._connection.tell(
                    m.Notice(f"{error}, so evaluation {self.id} goes on from an earlier point.")
                )
                continue
            self._saves = number
            return Found(state, ours, stored)
        return None

    def _load_checkpoint(self, stored: Stored) -> Any:
        try:
            return pickles.load_checkpoint(values.open_pickle(self._connection.run, stored))
        except StorageError as error:
            raise self._storage_failed(error) from None

    def read_pickle(self, stored: Stored) -> list[bytes]:
        try:
            return [values.load(self._connection.run, stored)]
        except StorageError as error:
            raise self._storage_failed(error) from None

    def restore_generators_and_reports(self, ours: dict[str, Any]) -> None:
        if "rng" in ours["randomness"]["generators"]:
            _ = self.rng  # it must exist to be rewound
        self.randomness.rewind(ours["randomness"])
        self.metrics = ours["metrics"]
        self._restored_reports = ours["reports"] - self._reports

    def checkpoint(self, state: Any) -> None:
        super().checkpoint(state)
        self.save(self.stage, state)

    @uninterrupted
    def save(self, stage: int, state: Any, extra: Any = None, folder: Path | None = None) -> Stored:
        """Write a checkpoint, and then raise `Suspended` if the evaluation is to pause.

        The files in `folder`, which a trainer has written, become a part of the checkpoint.
        """
        began = time.monotonic()
        ours = self._what_we_keep(extra)
        dump = functools.partial(pickles.dump_checkpoint, state, ours)
        self._saves += 1
        label = f"e{self._order.folder}-{self.tries}-{stage}-{self._saves}"
        if self._connection.is_in_fork:  # each child counts its saves from the same number
            label += f"-{os.getpid()}"
        try:
            stored = self._connection.writer.put_checkpoint(label, dump)
            if folder:
                stored = trainer_files.added_to(stored, self._connection.run, folder)
        except StorageError as error:
            raise self._storage_failed(error) from None
        self.could_pause = True
        self.stopped |= self.interrupts_itself and self._saves in _REHEARSED_SAVES
        save = m.Save(stage, self._saves, stored, took_s=time.monotonic() - began)
        if self._connection.ask(save) or self.stopped:
            self.stopped = True
            self._share_stop()
            raise Suspended
        return stored

    def _what_we_keep(self, extra: Any) -> dict[str, Any]:
        """What hpcrun saves beside the user's state. Call once for each checkpoint.

        It first flushes the user's files and the libraries, since a resume does not write again
        what came before the checkpoint.
        """
        self._connection.open_files.flush()
        libraries.flush()
        return {
            "randomness": self.randomness.snapshot(),
            "metrics": self.metrics,
            "reports": (self._restored_reports or 0) + self._reports,
            "stages": self.stages_opened,
            "extra": extra,
        }

    def paused(self) -> m.Paused:
        """The message for a try that has ended unfinished, with what it has saved in files."""
        saving_s = self._told_to_stop_at and time.monotonic() - self._told_to_stop_at
        saved_at = self._restart_files.saved_at() if self._restart_files else None
        if self._restart_files and self._restart_files.cut_short:
            self._connection.tell(SearchCutShort(self._restart_files.cut_short))
        unsaved_s = 0.0 if saved_at is None else max(0.0, time.time() - saved_at)
        evidence = None if self.stopped else m.Evidence.SIGNALLED
        return m.Paused(saved_at is not None, saving_s, evidence, unsaved_s, self._is_unfinished)

    def close(self) -> None:
        if self._restart_files:
            self._restart_files.close()

    def _watch_saves(self, folder: Path) -> "RestartFileWatcher":
        from hpcrun import schedulers
        from hpcrun.store.restart_files import RestartFileWatcher, folders_named

        folders = [folder]
        since = 0.0
        if self.settings.single:  # such a program mostly saves where it is started
            folders += folders_named(self.settings.args[1:], os.curdir)
            since = process_state.run_began
        is_on_one_node = schedulers.find_launcher().nodes() == 1
        return RestartFileWatcher(folders, since, time.time(), sees_all_reads=is_on_one_node)

    def _share_stop(self) -> None:
        """Tell the parent that this child has stopped halfway, so that it makes no result of it."""
        if self.stopped and self._connection.is_in_fork:
            self._connection.fork_was_stopped.set()

    def _send_report(self) -> None:
        # An evaluation with a stage knows how many reports came before this try, even if none did.
        restored = None
        if self.stages_opened:
            restored = self._restored_reports or 0
        report = m.Report(
            number=self._reports,
            steps=self._steps - self._steps_sent,
            metrics=dict(self._unsent),
            restored=restored,
            has_saved=self._goes_on_by_itself(),
            waits=self.settings.stops_early,
            is_printed=self.reports_what_is_printed,
        )
        self._steps_sent = self._steps
        self._unsent = {}
        self._reported_at = time.monotonic()
        if not report.waits:
            self._connection.tell(report)
            return
        stop_reason = self._connection.ask(report)
        # A program that is saving for a pause must be left to finish.
        self.stop_reason = None if self.stopped else stop_reason

    def _goes_on_by_itself(self) -> bool:
        """Whether a program goes on from its own files, or from its own calls of `restore`."""
        has_files = self._restart_files and self._restart_files.had_files
        return bool(has_files) or any(save.stage < 0 for save in self._order.saves)

    def _storage_failed(self, error: StorageError) -> Suspended:
        """Tell the supervisor that storage has failed, and return the exception to raise.

        The try ends unfinished and not as an error: it is the run that failed, not this evaluation.
        """
        self.stopped = True
        self._connection.tell(m.StorageFailed(str(error)))
        return Suspended()
