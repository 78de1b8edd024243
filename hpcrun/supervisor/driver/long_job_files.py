"""The driver's look at the files in which a long job saves by its own means."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from hpcrun.model.facts import SAVES_TO
from hpcrun.model.records import SearchCutShort
from hpcrun.store.run_writer import RunWriter
from hpcrun.supervisor.driver.inputs import DriverInputs

if TYPE_CHECKING:
    from hpcrun.store.restart_files import RestartFileWatcher


class LongJobFiles:
    """Finds out, from its folders, when a long job last saved by its own means.

    It costs nothing until an attempt has had reason to look. The attempts after that one watch the
    same folders from their start.
    """

    def __init__(self, writer: RunWriter, inputs: DriverInputs) -> None:
        self._writer = writer
        self._inputs = inputs
        self._began = time.time()
        self._watcher = None
        if SAVES_TO.read(writer.state.facts) is not None:
            self._watcher = self._watch(self._known_folders())

    def saved_at(self) -> float | None:
        """When the script last saved in this attempt, in seconds since 1970."""
        from hpcrun.store.restart_files import folders_named

        settings = self._inputs.settings
        cwd = settings.cwd if os.path.isdir(settings.cwd) else os.curdir
        folders = list(dict.fromkeys([*folders_named(settings.args, cwd), *self._known_folders()]))
        self._writer.record(SAVES_TO.record(list(map(str, folders))))
        watcher = self._watcher or self._watch([])
        saved_at = watcher.saved_at(folders)
        if watcher.cut_short:
            self._writer.record(SearchCutShort(watcher.cut_short))
        return saved_at

    def _known_folders(self) -> list[Path]:
        return list(map(Path, SAVES_TO.read(self._writer.state.facts) or ()))

    def _watch(self, folders: list[Path]) -> "RestartFileWatcher":
        from hpcrun.store.restart_files import RestartFileWatcher

        return RestartFileWatcher(folders, self._inputs.config.run_began, self._began)
