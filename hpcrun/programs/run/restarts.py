"""How a program goes on from an earlier try, and whether it has finished, as the user has said."""

import contextlib
import glob
import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from hpcrun.model.errors import StorageError
from hpcrun.programs.run import template
from hpcrun.programs.run.hooks import Hooks
from hpcrun.store.restart_files import matching
from hpcrun.store.restart_guard import HAS_SAVED, WAS_STOPPED, RestartGuard
from hpcrun.worker.supervised import SupervisedContext


class Restarts:
    """The restart protocol for one try of a program."""

    def __init__(
        self, evaluation: SupervisedContext, values: Mapping[str, object], cwd: Path | None
    ) -> None:
        self._evaluation = evaluation
        self._settings = evaluation.settings
        self._values = values
        self._cwd = cwd or Path.cwd()
        self._hooks = Hooks(evaluation, values, cwd)
        self._guard = RestartGuard(evaluation.run, evaluation.directory.name)
        self._progress = [self._pattern(text) for text in self._settings.progress_files]
        self.is_restart = False  # whether this try goes on from an earlier one

    def prepare(self) -> None:
        """Decide whether this try is a restart, and run `--before-restart` if that is due.

        From here on, changes of the progress files are watched.
        """
        evaluation = self._evaluation
        if not evaluation.has_run_before:
            self._guard.forget()
        self._guard.undo_interrupted()
        if evaluation.has_run_before and matching(self._progress, evaluation.files_since):
            self._guard.note(HAS_SAVED)
        may_have_saved = not self._progress or self._guard.is_noted(HAS_SAVED)
        self.is_restart = evaluation.has_run_before and may_have_saved
        command = self._settings.before_restart
        if command and (self.is_restart or self._guard.is_noted(WAS_STOPPED)):
            self._guard.run_once(
                lambda: self._hooks.run("--before-restart", command),
                lambda: self._files_of(command),
            )
        if self._progress:
            evaluation.watch_progress_files(self._progress)

    def stop(self, most_s: float) -> None:
        """Run `--stop-command`, which may take `most_s`."""
        assert self._settings.stop_command
        with contextlib.suppress(StorageError):  # the program must be stopped in any case
            self._guard.note(WAS_STOPPED)
        self._hooks.run("--stop-command", self._settings.stop_command, most_s)

    def end(self, code: int) -> None:
        """The program has ended by itself. Raises `Suspended` if it is to run again."""
        if code in self._settings.unfinished_codes:
            self._evaluation.end_unfinished()
        if code:
            return
        done_when = self._settings.done_when
        if done_when and not self._hooks.holds("--done-when", done_when):
            self._evaluation.end_unfinished()
        if done_when:
            self._warn_if_files_are_old(done_when)
        self._guard.forget()

    def _warn_if_files_are_old(self, done_when: str) -> None:
        """Warn if all the data files that `--done-when` names are older than this run."""
        read = [path for path in self._named_by(done_when) if not _is_program(path)]
        if read and all(path.stat().st_mtime < self._evaluation.files_since for path in read):
            self._evaluation.warn(
                f"--done-when has succeeded on {read[0].name}, which is older than this run. If an "
                "earlier run has left that, the program has not finished: remove it and start anew."
            )

    def _pattern(self, text: str) -> str:
        """`text` as a glob pattern from the working folder, with its placeholders filled in."""
        escaped = {name: glob.escape(str(value)) for name, value in self._values.items()}
        return str(Path(glob.escape(str(self._cwd)), template.fill_known(text, escaped)))

    def _files_of(self, command: str) -> list[Path]:
        """The files that the command may touch: the progress files, and those that it names."""
        return [*matching(self._progress, since=0.0), *self._named_by(command)]

    def _named_by(self, command: str) -> list[Path]:
        """The files of the working folder, or of the evaluation's, that the command names."""
        words = shlex.shlex(command, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        named: list[Path] = []
        with contextlib.suppress(ValueError):  # the shell may read quotes that this cannot
            for word in words:
                named += map(Path, glob.glob(self._pattern(word)))
        folders = self._cwd, self._evaluation.directory
        return [path for path in named if path.is_file() and any(map(path.is_relative_to, folders))]


def _is_program(path: Path) -> bool:
    return path.suffix in (".py", ".sh") or os.access(path, os.X_OK)
