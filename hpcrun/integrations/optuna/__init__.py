"""Optuna. The study stays in the script, and what an objective asks of its trial is a question to the script."""

import sys
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from hpcrun.integrations.base import Library, Parts

if TYPE_CHECKING:
    from hpcrun.integrations.adoption import Script


class Optuna(Library):
    adopted_as = "optuna"
    optimizing: object = None  # the study

    def adopt(self, script: "Script") -> None:
        from hpcrun.integrations.optuna import optimizing, storage

        storage.adopt(script)
        optimizing.adopt(script)

    def has_worked(self) -> bool:
        return "optuna" in sys.modules

    def parts(self, value: Any, left_out: Collection[str]) -> Parts | None:
        """An objective that holds its own study gets the live one, so what that held at the start does not count."""
        return Parts("Study", []) if value is self.optimizing else None


LIBRARY = Optuna()
