"""Noting the files that an evaluation writes, so that a resume can keep them with its result."""

import os

from hpcrun.model.settings import Rehearsal
from hpcrun.store import outputs
from hpcrun.store.layout import RunDirectory
from hpcrun.system import file_events
from hpcrun.system.file_events import WRITES, Change

_MOST_FILES = 1000  # the most that one evaluation's record names


class OutputWatch:
    """Collects the paths that this worker opens for writing, outside hpcrun's own folders."""

    def __init__(self, run: RunDirectory, cwd: str, rehearsal: Rehearsal | None) -> None:
        own_folders = [str(run.root), rehearsal.notes] if rehearsal else [str(run.root)]
        self._ours = tuple(os.path.join(folder, "") for folder in own_folders)
        self._cwd = cwd
        self._paths: set[str] = set()
        # The noted files below a folder that is being renamed, each without that folder's path.
        self._moving: list[str] = []
        file_events.listen(self._on_change)

    def forget(self) -> None:
        """Drop the paths collected so far. Call before each evaluation."""
        self._paths.clear()

    def marks(self) -> dict[str, outputs.Mark] | None:
        """A `Mark` to recognise each file by that was written since `forget` and is still there."""
        if not self._paths:
            return None
        cwd = os.path.realpath(self._cwd)
        found = {}
        for path in sorted(self._paths):
            if mark := outputs.mark_of(path):
                found[outputs.recorded_name(path, cwd)] = mark
        return found or None

    def _on_change(self, change: Change, path: str) -> None:
        moving = self._moving
        self._moving = []
        if change is Change.DELETE:
            self._paths.discard(path)
        elif change is Change.MOVE:  # the next change has the new name
            below = {noted for noted in self._paths if noted.startswith(os.path.join(path, ""))}
            self._paths -= below | {path}
            self._moving = [noted.removeprefix(path) for noted in below]
        elif change in (*WRITES, Change.EMPTY) and self._is_wanted(path):
            self._paths.update(path + rest for rest in moving or [""])

    def _is_wanted(self, path: str) -> bool:
        if path.startswith(self._ours) or file_events.is_in_cache(path):
            return False
        return len(self._paths) < _MOST_FILES
