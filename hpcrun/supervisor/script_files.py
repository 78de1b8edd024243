"""The driver's look at files that a script saves by its own means."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from hpcrun.model.facts import SAVES_TO
from hpcrun.model.records import Sighted
from hpcrun.store.run_writer import RunWriter
from hpcrun.supervisor.launch import Launch

if TYPE_CHECKING:
    from hpcrun.store.own_saves import OwnSaves


class ScriptFiles:
    """Costs nothing until an attempt has had reason to look. Later ones watch the same folders from the start."""

    def __init__(self, writer: RunWriter, launch: Launch) -> None:
        self._writer, self._launch, self._began = writer, launch, time.time()
        self._saves = self._watch(self._known()) if SAVES_TO in writer.state.facts else None

    def saved_at(self) -> float | None:
        from hpcrun.store.own_saves import folders_named

        cwd, args = self._launch.settings.cwd, self._launch.settings.args
        folders = list(dict.fromkeys([*folders_named(args, cwd if os.path.isdir(cwd) else os.curdir), *self._known()]))
        self._writer.record(Sighted({SAVES_TO: list(map(str, folders))}))
        return (self._saves or self._watch([])).saved_at(folders)

    def _known(self) -> list[Path]:
        return list(map(Path, self._writer.state.facts.get(SAVES_TO, ())))

    def _watch(self, folders: list[Path]) -> "OwnSaves":
        from hpcrun.store.own_saves import OwnSaves

        return OwnSaves(folders, self._launch.briefing.run_began, self._began)
