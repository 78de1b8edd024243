"""A sweep as the user has given it: its rows, its command and its templates."""

import contextlib
import difflib
import os
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path

from hpcrun.model.settings import Settings
from hpcrun.programs import grids, odd_rows, table, template
from hpcrun.programs.command import Command
from hpcrun.programs.table import Rows, TableRow
from hpcrun.store import sources
from hpcrun.store.layout import RunDirectory

_LARGEST_SCRIPT = 1 << 20


class Sweep:
    """Knows what makes two rows the same."""

    def __init__(self, settings: Settings, data: bytes, run: RunDirectory) -> None:
        """`data` is what the sweep's file holds, if it has one."""
        self._settings = settings
        self.command = Command(template.of_program(settings))
        self.templates = {os.path.basename(path): sources.template(run, path) for path in settings.templates}
        named = template.names([*self.command.argv, settings.metrics_file or ""]) | {
            *settings.resource_columns.values()
        }
        in_decks = {name for text in self.templates.values() for name in template.names_in_deck(text)}
        self.rows = _rows(settings, data, named - set(template.OWN), in_decks)
        columns = {name for row in self.rows for name in row.values}
        self._used = sorted((named | in_decks) & columns)
        self._unused, self._unfilled = columns - named - in_decks, in_decks - columns
        # A program that gets its row's number may well look the row up by itself.
        self._goes_by_position = "eval.id" in named | in_decks or not self._used or self._reads_id_variable()

    def identity(self, values: Mapping[str, str], position: int) -> Hashable:
        """Equal for rows that give the same command, decks and resources."""
        if self._goes_by_position:
            return position, *sorted(values.items())
        return tuple(map(values.get, self._used))

    def resources(self, values: Mapping[str, str]) -> dict[str, str]:
        return {field: values[column] for field, column in self._settings.resource_columns.items()}

    def place_of(self, position: int) -> str:
        line = self.rows[position].line
        return f"Line {line} of {self._settings.script}" if line else f"Row {position + 1} of the sweep"

    def doubts(self) -> Iterator[str]:
        if self._settings.script:
            for position, what in odd_rows.find(self.rows):
                yield f"{self.place_of(position)} looks like {what}, and is run as a row. If it is none, remove it."
        for name in sorted(self._unfilled):
            for column in difflib.get_close_matches(name, self._unused, 1, cutoff=0.8):
                yield f"{{{name}}} in a template names no column, and {column} is not used. Is it misspelled?"

    def _reads_id_variable(self) -> bool:
        """As far as the command, the templates and the scripts that the command names show."""
        texts = [*map(os.fsencode, self.command.argv), *self.templates.values()]
        for word in self.command.argv[:4]:
            with contextlib.suppress(OSError, ValueError):
                if (path := Path(self._settings.cwd, word)).is_file() and path.stat().st_size < _LARGEST_SCRIPT:
                    texts.append(path.read_bytes())
        return any(b"HPCRUN_EVAL_ID" in text for text in texts)


def _rows(settings: Settings, data: bytes, wanted: set[str], optional: set[str]) -> Rows:
    if settings.single:
        return Rows([TableRow(0, {})])
    if settings.grid:
        return Rows(grids.from_grid(settings.grid))
    if settings.distributions:
        return Rows(grids.from_distributions(settings.distributions, settings.samples, settings.seed))
    if settings.commands:
        return table.from_commands(data, settings.script)
    return table.from_file(data, settings.script, wanted, optional, settings.columns)
