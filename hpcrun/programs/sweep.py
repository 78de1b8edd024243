"""The script that `hpcrun sweep` runs: one `map` of a `Command` over a table."""

from collections.abc import Callable

from hpcrun.model.settings import Settings
from hpcrun.programs import table, template
from hpcrun.programs.command import Command


class Sweep:
    def __init__(self, settings: Settings, data: bytes) -> None:
        self._settings = settings
        self._rows = list(table.of_sweep(settings, data))

    def run(self, map: Callable[..., object]) -> None:
        map(
            Command(template.of_program(self._settings)),
            [row.values for row in self._rows],
            key=lambda row: sorted(row.items()),
        )

    def explain_divergence(self, id: int) -> str:
        if self._settings.single:
            return "The program's arguments have changed."
        line = self._rows[id].line
        where = f"Line {line} of {self._settings.script}" if line else "The grid"
        return f"{where} has changed at row {id + 1}, or the program's arguments have. Add new rows at the end."
