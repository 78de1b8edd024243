"""Noting the files that a replaying script reads, and that have changed since the run began."""

import os
from collections.abc import Callable

from hpcrun.diagnostics.guard import guarded
from hpcrun.ipc.messages import AttemptConfig
from hpcrun.script.replay.history import History
from hpcrun.store import outputs
from hpcrun.system import file_events
from hpcrun.system.file_events import Change

_MOST_FILES = 10_000
_LOOKED_BACK = 1000  # how many evaluations are searched for the last that wrote a file


class ReadFiles:
    """Collects in `paths` the files that the script reads, and that changed in the run's life.

    Such a file is mostly no fault in itself, but it is the likely cause if a divergence comes. It
    is a fault, and gets a warning, if each evaluation overwrites it and the script reads it between
    them.
    """

    def __init__(
        self, history: History, config: AttemptConfig, warn: Callable[[str], None]
    ) -> None:
        self.passed = 0  # how many evaluations replay has passed
        self.paths: list[str] = []
        self.written: set[str] = set()  # the paths that this attempt has written to
        self._history = history
        self._config = config
        self._cwd = os.path.realpath(config.settings.cwd)
        self._warn = warn
        self._has_warned = False
        self._has_changed: dict[str, bool] = {}  # by path, as it was at this attempt's first use
        if history.submitted:
            file_events.listen(self._on_change, to_reads_too=True)

    @guarded(fallback=None)
    def _on_change(self, change: Change, path: str) -> None:
        if change is Change.READ and self._history.outputs and not self._has_warned:
            self._check_output(path)
        if path not in self._has_changed:
            if len(self._has_changed) >= _MOST_FILES:
                return
            self._has_changed[path] = self._is_newer_than_run(path)
        if change is not Change.READ:
            self.written.add(path)
        if change in (Change.EMPTY, Change.DELETE):
            self._has_changed[path] = False  # what the script reads from now on is its own
        elif change is Change.READ and self._has_changed[path] and path not in self.paths:
            self.paths.append(path)

    def _check_output(self, path: str) -> None:
        """Warn if a later evaluation has overwritten what the script read at this point before."""
        name = outputs.recorded_name(path, self._cwd)
        if self._history.last_writers.get(name, -1) < self.passed:
            return
        latest = range(self.passed - 1, max(-1, self.passed - _LOOKED_BACK), -1)
        marks = (self._history.outputs.get(id, {}).get(name) for id in latest)
        mark = next(filter(None, marks), None)
        if mark and not outputs.has_mark(path, mark):
            self._has_warned = True
            self._warn(
                f"The replaying script reads {name}, which later evaluations have overwritten. So "
                "it does not find there what it did before, and can give another answer. Have the "
                "function return those values, or give each call a file of its own."
            )

    def _is_newer_than_run(self, path: str) -> bool:
        """Whether this is a user's file that changed between the run's start and this attempt's."""
        is_ours = path.startswith(os.path.join(self._config.root, ""))
        if is_ours or file_events.is_in_cache(path) or not os.path.isfile(path):
            return False
        return self._config.run_began <= os.path.getmtime(path) < self._history.attempts[-1].epoch
