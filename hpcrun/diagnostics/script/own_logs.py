"""Noticing that a script which goes on from a checkpoint spoils a log that it keeps itself."""

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hpcrun.diagnostics.guard import guarded
from hpcrun.diagnostics.script.changed_globals import is_only_attribute
from hpcrun.ipc.messages import AttemptConfig
from hpcrun.script.replay.history import History
from hpcrun.store import files, outputs
from hpcrun.store.layout import RunDirectory
from hpcrun.system import descriptors, file_events
from hpcrun.system.file_events import WRITES, Change

_MOST_FILES = 32
_LARGEST_BYTES = 1 << 24  # of a larger file no copy is kept when it is emptied


class OwnLogs:
    """Warns if the script empties a log of the earlier attempts, or repeats its lines in replay.

    A file that is emptied may also be one that is written whole each time, as the best model is. It
    shows itself to be a log by being open at a checkpoint, or by being appended to.
    """

    def __init__(
        self, history: History, config: AttemptConfig, warn: Callable[[str], None]
    ) -> None:
        self.passed = 0  # how many evaluations replay has passed
        self.has_restored = False
        self._history = history
        self._config = config
        self._run = RunDirectory.at(config.root)
        self._warn = warn
        self._seen: set[str] = set()
        self._emptied: dict[str, bytes] = {}  # by path, what each held
        self._appended_to: set[str] = set()  # those of them that have been appended to since
        self._sizes: dict[str, int] = {}  # by path, of the old files that were not emptied
        self._has_emptied_more = False  # since the last look at which files are open
        if history.checkpoints:
            file_events.listen(self._on_change)

    def check(self, is_replaying: bool) -> None:
        """Warn of logs that have been emptied, or that replay has added to.

        Call this at each checkpoint.
        """
        if self._emptied and self.has_restored:
            self._check_emptied()
        if self._sizes and is_replaying:
            self._check_repeats()

    @guarded(fallback=None)
    def check_shared(self, function: str, read: dict[str, Any], roots: dict[str, Any]) -> None:
        """Warn if a function uses a file that the script has opened with "w", and so emptied.

        `read` holds the globals that `data_read` has found from `roots`.
        """
        for name, file in read.items():
            is_file = type(file) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
            if not is_file or file.closed or "w" not in getattr(file, "mode", ""):
                continue
            if is_only_attribute(name, roots):
                continue
            if isinstance(file.name, str) and outputs.size_of(file.name) is not None:
                self._warn(
                    f'{function} uses {file.name}, which the script has opened with "w". What '
                    "finished evaluations wrote to it is gone, and they do not run again. Have the "
                    "function open the file itself, or return the values."
                )

    @guarded(fallback=None)
    def _on_change(self, change: Change, path: str) -> None:
        """Before an earlier attempt's file changes, note its contents or its size."""
        if change in WRITES and path in self._emptied:
            self._appended_to.add(path)
        elif change is Change.EMPTY:
            self._sizes.pop(path, None)
        if path in self._seen or len(self._seen) >= _MOST_FILES or not self._is_from_the_run(path):
            return
        if self._history.last_writers.get(self._name_of(path), -1) >= self.passed:
            return  # it comes back with the results of the evaluations that wrote it
        self._seen.add(path)
        if change is Change.EMPTY and os.path.getsize(path) <= _LARGEST_BYTES:
            self._emptied[path] = Path(path).read_bytes()
            self._has_emptied_more = True
        elif change in WRITES and not outputs.is_log(path):
            self._sizes[path] = os.path.getsize(path)

    def _is_from_the_run(self, path: str) -> bool:
        """Whether it is a file outside the run's directory that an earlier attempt has written."""
        if not outputs.size_of(path) or file_events.is_in_cache(path):
            return False
        if self._run.root in Path(path).parents:
            return False
        return self._config.run_began <= os.path.getmtime(path) < self._history.attempts[-1].epoch

    @guarded(fallback=None)
    def _check_emptied(self) -> None:
        """For each emptied file that proves to be a log, keep its old lines in the run and warn."""
        logs = set(self._appended_to)
        if self._has_emptied_more:
            self._has_emptied_more = False
            logs.update(link.target for link in descriptors.links())
        for path in sorted(logs & self._emptied.keys()):
            name = self._name_of(path)
            copy = outputs.path_of_copy(self._run, f"{name}.attempt-{self._config.attempt - 1}")
            files.make_folder(copy.parent)
            files.replace(copy, self._emptied.pop(path))
            self._warn(
                f"The script has emptied {name} and gone on from a checkpoint, so the earlier "
                f"lines are missing there. They are in {copy}. Keep the lines in the checkpointed "
                "state and write the file from that, or use hpcrun.report."
            )

    @guarded(fallback=None)
    def _check_repeats(self) -> None:
        for path, size in list(self._sizes.items()):
            if (outputs.size_of(path) or 0) > size:
                del self._sizes[path]
                self._warn(
                    f"The script has appended to {self._name_of(path)} while it replayed, so lines "
                    "stand there twice. Write them only `if not hpcrun.replaying():`, or keep "
                    "them in the checkpointed state and write the file from that."
                )

    def _name_of(self, path: str) -> str:
        return outputs.recorded_name(path, os.path.realpath(self._config.settings.cwd))
