"""Noticing that a resumed script makes a new, dated place for what its evaluations write."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import PurePath

from hpcrun.diagnostics.guard import guarded
from hpcrun.ipc.messages import AttemptConfig
from hpcrun.script.replay.history import History
from hpcrun.store import outputs
from hpcrun.system import file_events
from hpcrun.system.file_events import WRITES, Change


class NewFolders:
    """Warns of a new file or folder whose name differs only in digits from that of an old output.

    A replay repeats what the earlier attempts did, so it has no reason to make a path that they did
    not. But once replay has passed the evaluations that wrote the old path, the new one may be the
    next in a series, and gets no warning.
    """

    def __init__(
        self, history: History, config: AttemptConfig, warn: Callable[[str], None]
    ) -> None:
        self.passed = 0  # how many evaluations replay has passed
        self._history = history
        self._cwd = os.path.realpath(config.settings.cwd)
        self._warn = warn
        self._has_warned = False
        if history.outputs:
            file_events.listen(self._on_change)

    @guarded(fallback=None)
    def _on_change(self, change: Change, path: str) -> None:
        if self._has_warned or self.passed >= self._history.submitted or os.path.lexists(path):
            return
        if change not in (Change.MAKE_FOLDER, Change.EMPTY, *WRITES):
            return
        new = outputs.recorded_name(path, self._cwd)
        alike = self._old_paths.get(_without_digits(new), {})
        unpassed = [old for old, last_writer in alike.items() if last_writer >= self.passed]
        if unpassed and new not in alike:
            self._has_warned = True
            self._warn(
                f"The script has made {new}, but finished evaluations wrote to {unpassed[-1]} and "
                "do not run again. So their output is missing from the new place. Give it a name "
                "that is the same in every attempt, or bring the two together afterwards."
            )

    @functools.cached_property
    def _old_paths(self) -> dict[str, dict[str, int]]:
        """By `_without_digits`: the outputs and their folders, each with its last writer's id."""
        found: dict[str, dict[str, int]] = {}
        for name, id in self._history.last_writers.items():
            for old in (name, *map(str, PurePath(name).parents)):
                alike = found.setdefault(_without_digits(old), {})
                alike[old] = max(id, alike.get(old, id))
        return found


def _without_digits(name: str) -> str:
    return re.sub(r"\d+", "0", name)
