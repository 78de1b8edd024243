"""The diagnostics of a supervised script, put together."""

import functools
import weakref
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import TYPE_CHECKING, Any

from hpcrun.diagnostics.guard import guarded
from hpcrun.diagnostics.script.captured_variables import CapturedVariables
from hpcrun.diagnostics.script.changed_files import ChangedFiles
from hpcrun.diagnostics.script.changed_globals import ChangedGlobals, data_read, homes_of
from hpcrun.diagnostics.script.copies import Copies
from hpcrun.diagnostics.script.findings import Findings
from hpcrun.diagnostics.script.frozen_data import FrozenData
from hpcrun.diagnostics.script.new_folders import NewFolders
from hpcrun.diagnostics.script.own_logs import OwnLogs
from hpcrun.diagnostics.script.read_files import ReadFiles
from hpcrun.diagnostics.script.uncompared_names import UncomparedNames
from hpcrun.diagnostics.script.unrecorded import UnrecordedWork
from hpcrun.ipc.messages import AttemptConfig
from hpcrun.model.facts import SEED
from hpcrun.model.records import Checkpointed, Submitted
from hpcrun.pickling.reach import Namespace
from hpcrun.script.client.links import Link
from hpcrun.script.client.submissions import Call, WorkerPool
from hpcrun.script.diagnostics import CheckWorkersData, Diagnostics
from hpcrun.script.replay.history import History
from hpcrun.system.sampling import Sampler

if TYPE_CHECKING:
    from hpcrun.diagnostics.script.side_effects import SideEffects
    from hpcrun.script.replay.matching import Mismatch


class SupervisedDiagnostics(Diagnostics):
    """Compares the script's surroundings with those of the earlier attempts.

    Code, globals, input files and libraries may change between attempts with no divergence. That
    gets a warning, and if a divergence does come, it is evidence of the cause. The base class says
    when each method is called.
    """

    def __init__(self, link: Link, history: History, config: AttemptConfig, source: bytes) -> None:
        """`source` is the text of the script's file."""
        self._history = history
        self._config = config
        self._findings = Findings(link, history, config)
        self._findings.add_fact(SEED, config.settings.seed)
        self._files = ChangedFiles(self._findings, history, config, source)
        self._globals = ChangedGlobals(self._findings, history.facts)
        self._uncompared_names = UncomparedNames(self.warn)
        self._copies = Copies()
        self._captured_variables = CapturedVariables(self.warn)
        self._new_folders = NewFolders(history, config, self.warn)
        self._own_logs = OwnLogs(history, config, self.warn)
        self._read_files = ReadFiles(history, config, self.warn)
        self._sampler: Sampler | None = None  # for as long as the run has nothing on record
        runs_script = not (config.settings.sweep or config.settings.script_ranks)
        if runs_script and not (history.submitted or history.checkpoints):
            self._sampler = Sampler(UnrecordedWork(config.settings, link.interject).take_sample)
        self._checked_loops: set[tuple[str, int]] = set()  # by file and line
        # By the `code_key` of each function that has been checked, where its globals are.
        self._homes_of_globals: dict[object, dict[str, Namespace]] = {}
        self._seen_pools: weakref.WeakSet[WorkerPool] = weakref.WeakSet()

    def check_call(self, call: Call, id: int) -> None:
        if self._sampler:
            self.stop_sampling()
        self._pass(id + 1)
        self._uncompared_names.check_call(call)
        callee = call.callee
        homes = self._homes_of_globals.get(callee.code_key)
        if homes is None:
            self._seen_pools.add(call.pool)
            self._check_new_function(call, id)
        # Recorded calls all have one pool, and so their globals are compared only once. That is
        # right, since such a call may change a global itself, which its replay does not.
        elif call.pool not in self._seen_pools:
            self._seen_pools.add(call.pool)
            self._globals.compare_again(homes, id)
            self._globals.warn_of_those_read(homes, _roots_of(call), callee.name)

    def _check_new_function(self, call: Call, id: int) -> None:
        callee = call.callee
        self._files.check_new_modules()
        roots = _roots_of(call)
        read = data_read(roots)
        self._homes_of_globals[callee.code_key] = homes_of(read, roots)
        self._globals.compare(read, id)
        if id < self._history.submitted and self._history.finished():
            self._own_logs.check_shared(callee.name, read, roots)
        self._files.check_commands([callee.function, *read.values()])
        self._globals.warn_of_those_read(read, roots, callee.name)

    def check_initargs(self, initargs: tuple[Any, ...], submitted: int) -> None:
        self._globals.compare_initargs(initargs, submitted)

    def stop_sampling(self) -> None:
        if self._sampler:
            self._sampler.stop()
            self._sampler = None

    def watch_recorded_call(self, call: Call, generators: Iterable[Any]) -> Callable[[], None]:
        return self._side_effects.watch(call, generators)

    @functools.cached_property
    def _side_effects(self) -> "SideEffects":
        from hpcrun.diagnostics.script.side_effects import SideEffects  # few attempts need it

        return SideEffects(self._config.settings.ignore, self.warn)

    @guarded(fallback=lambda callee: None)
    def watch_workers_data(self, since: str, bound: dict[str, Any]) -> CheckWorkersData:
        return FrozenData(self.warn, since, bound).check

    def check_stage(self, number: int, submitted: int, beginning: Callable[[], Any]) -> None:
        self.stop_sampling()
        self._files.check_new_modules()
        # Globals are compared now, since after the restore they depend on which checkpoint it
        # loads.
        self._globals.compare_all(submitted)
        self._uncompared_names.check(f"What stage {number} begins with", beginning)

    def check_loop(self, file: str, line: int) -> None:
        if (file, line) not in self._checked_loops:
            from hpcrun.diagnostics.script import loop_use  # few attempts need it

            self._checked_loops.add((file, line))
            for warning in loop_use.warnings(file, line, self._config.settings.ignore):
                self.warn(warning)

    def note_restore(self, submitted: int) -> None:
        self._pass(submitted)
        self._own_logs.has_restored = True

    def _pass(self, evaluations: int) -> None:
        """Tell the diagnostics that watch files how many evaluations replay has passed."""
        self._new_folders.passed = self._own_logs.passed = self._read_files.passed = evaluations

    def check_checkpoint(self, state: Any, is_replaying: bool) -> None:
        self._own_logs.check(is_replaying)
        self._captured_variables.check(state)

    def watch_restored_functions(self, functions: list[FunctionType]) -> None:
        self._captured_variables.watch(functions)

    def repeats_generator(self, generators: list[Any]) -> bool:
        return self._copies.repeat(generators)

    def warn(self, text: str, details: Iterable[str] = ()) -> None:
        self._findings.warn(text, details)

    def commit(self) -> None:
        self._findings.commit()

    def explain_submission(
        self, recorded: Submitted, mismatch: "Mismatch | None", restored: list[Checkpointed]
    ) -> str:
        from hpcrun.diagnostics.script import divergence  # few attempts need it

        if mismatch is None:  # the cursor compares nothing if the run had another seed
            return self._report(divergence.other_seed(recorded.id), None, restored)
        return self._report(divergence.other_evaluation(recorded, mismatch), mismatch, restored)

    def explain_observation(self, submitted: int, restored: list[Checkpointed]) -> str:
        from hpcrun.diagnostics.script import divergence

        return self._report(divergence.other_course(submitted), None, restored)

    def _report(
        self, difference: str, mismatch: "Mismatch | None", restored: list[Checkpointed]
    ) -> str:
        from hpcrun.diagnostics.script import causes, divergence

        seed = self._config.settings.seed
        known = causes.KnownChanges(
            has_other_seed=SEED.read(self._history.facts) not in (None, seed),
            edits=self._files.edits,
            globals=self._globals.described(),
            read_files=self._read_files,
            is_restored=bool(restored),
        )
        found = causes.find(mismatch, self._history, known)
        return divergence.report(difference, found, mismatch, self._config, self._history)


def _roots_of(call: Call) -> dict[str, Any]:
    """Where a search for the globals that an evaluation reads begins."""
    return {"function": call.callee.function, "candidate": call.candidate}
