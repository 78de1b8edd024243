"""A sweep as the user has given it: its rows, its command and its templates."""

import contextlib
import math
import os
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path

from hpcrun.model.settings import Settings
from hpcrun.programs.run import template
from hpcrun.programs.run.command import Command
from hpcrun.programs.run.program_words import program_words
from hpcrun.programs.sweep import (
    command_file,
    deck_doubts,
    grids,
    odd_cells,
    odd_rows,
    several_values,
    table,
)
from hpcrun.programs.sweep.rows import Rows, TableRow
from hpcrun.store import templates
from hpcrun.store.layout import RunDirectory

_LARGEST_SCRIPT = 1 << 20  # bytes; a larger file is not searched for HPCRUN_EVAL_ID
_WORDS_THAT_MAY_BE_SCRIPTS = 4  # so many of a command's first words are looked at
_ROWS_LOOKED_AT = 10_000  # so many rows are searched for one that could be read otherwise


class Sweep:
    """A sweep's rows, with the command and the input decks that each is filled into.

    It knows which columns those use, and so what makes two rows the same work.
    """

    def __init__(self, settings: Settings, data: bytes, run: RunDirectory) -> None:
        """`data` is what the sweep's file holds, if it has one."""
        self._settings = settings
        self._commands_file = data if settings.commands else b""
        self._has_array = data.lstrip().startswith(b"[")  # the file is a JSON array
        self._axes = grids.axes_of(settings.grid)
        self.command = Command(template.of_program(settings))
        self.deck_names: set[str] = set()  # the names of all files that the templates write
        self._decks_by_template = {path: self._read_decks(run, path) for path in settings.templates}
        # The templates' text files, by their names in an evaluation's folder.
        self.decks = {
            name: text for decks in self._decks_by_template.values() for name, text in decks.items()
        }
        in_options = template.names([*self.command.argv, settings.metrics_file or ""])
        in_options.update(settings.resource_columns.values())
        in_decks: set[str] = set()
        for deck in self.decks.values():
            in_decks |= template.names_in_deck(deck)
        in_hooks = template.names_in_deck(os.fsencode(" ".join(settings.hooks)))
        placeholders = in_options | in_decks | in_hooks

        required = in_options.difference(template.EVALUATION_NAMES)
        self.rows = _rows(settings, data, required, in_decks | in_hooks)
        rows_with = Counter(name for row in self.rows for name in row.values)
        columns = set(rows_with)
        self._used_columns = sorted(columns & placeholders)
        # Only JSON can leave a column out of a row.
        self._columns_with_gaps = [
            name for name in self._used_columns if rows_with[name] < len(self.rows)
        ]
        self._columns = columns
        self._unused_columns = columns - placeholders
        # Whether a row's position is part of its identity. It is if the program gets its row's
        # number, or no column at all, since it may then look the row up by itself.
        self.goes_by_position = (
            "eval.id" in placeholders or not self._used_columns or self._reads_id_variable()
        )

    def identity(self, values: Mapping[str, str], position: int) -> Hashable:
        """A key that is equal for rows that give the same command, decks and resources."""
        if self.goes_by_position:
            return position, *sorted(values.items())
        return tuple(map(values.get, self._used_columns))

    def resources(self, values: Mapping[str, str]) -> dict[str, str]:
        """What the row with these values asks for, such as its CPUs, as its cells spell it."""
        columns = self._settings.resource_columns
        return {resource: values[column] for resource, column in columns.items()}

    def place_of(self, position: int) -> str:
        """How a message about the row at `position` begins."""
        line = self.rows[position].line
        if line:
            return f"Line {line} of {self._settings.script}"
        return f"Row {position + 1} of the sweep"

    def doubts(self) -> Iterator[str]:
        """Warnings about what may not be meant as it is read. The sweep runs all the same."""
        if self._settings.commands:
            yield from command_file.doubts(self._settings, self._commands_file, self.rows)
        elif self._settings.script:
            yield from self._doubts_of_table()
        for name, values in self._axes.items():
            yield from several_values.doubts_of_axis(name, values)
        yield from deck_doubts.find(self._decks_by_template, self._columns, self._unused_columns)
        yield from self._doubts_of_shared_files()

    def _doubts_of_shared_files(self) -> Iterator[str]:
        """Warn of a progress file or a stop command that is the same for every row."""
        settings = self._settings
        if settings.chdir or len(self.rows) == 1:
            return
        for text in filter(None, [*settings.progress_files, settings.stop_command]):
            if "{" not in text and "HPCRUN_EVAL_" not in text:
                yield (
                    f"`{text}` means the same file for every row, so one row may stop or restart "
                    "by another's. Add --chdir, or put {eval.dir} in it."
                )

    def _read_decks(self, run: RunDirectory, path: str) -> dict[str, bytes]:
        """One template's text files, by name. All its files' names are added to `deck_names`."""
        contents = templates.read(run, path)
        written = {
            entry.name: contents[entry.copy] for entry in templates.entries(run, path) if entry.copy
        }
        self.deck_names.update(written)
        return {name: data for name, data in written.items() if templates.is_text(data)}

    def _doubts_of_table(self) -> Iterator[str]:
        for position, row in enumerate(self.rows[:_ROWS_LOOKED_AT]):
            if row.doubt:
                yield f"{self.place_of(position)} {row.doubt}"
                break
        for name in self._columns_with_gaps:
            position = next(at for at, row in enumerate(self.rows) if name not in row.values)
            yield (
                f"{self.place_of(position)} has no {name!r}, so {{{name}}} is not filled in for "
                "it. Give every row that key."
            )
        grid_points = math.prod(map(len, self._axes.values()))  # for each row of the table
        for position, what in odd_rows.find(self.rows[::grid_points] if self._axes else self.rows):
            yield (
                f"{self.place_of(position * grid_points)} looks like {what}, and is run as a row. "
                "If it is none, remove it."
            )
        of_table = [name for name in self._used_columns if name not in self._axes]
        # A row that is commented out shows in its first cell, whether or not that is used.
        first = next(iter(self.rows[0].values), "")
        if first not in of_table and (odd := odd_cells.commented_out(self.rows, first)):
            yield f"{self.place_of(odd.position)} begins with {odd.text!r}, and is run. {odd.cure}"
        for position, column, text, cure in odd_cells.find(self.rows, of_table):
            yield (
                f"{self.place_of(position)}: {column} is {text!r}, and reaches the program as it "
                f"is. {cure}"
            )
        # The file has only one row, which may be a whole table that was saved as one JSON object.
        if self.rows[0].line == self.rows[-1].line and not self._has_array:
            values = {name: self.rows[0].values.get(name, "") for name in of_table}
            yield from several_values.doubts_of_only_row(self._settings.script, values)

    def _reads_id_variable(self) -> bool:
        """Whether HPCRUN_EVAL_ID stands in the command, a template, or a script that it runs."""
        texts = [*map(os.fsencode, self.command.argv), *self.decks.values()]
        first_words = self.command.argv[:_WORDS_THAT_MAY_BE_SCRIPTS]
        for word in {*first_words, *program_words(self.command.argv, self._settings.cwd)}:
            with contextlib.suppress(OSError, ValueError):
                path = Path(self._settings.cwd, word)
                if path.is_file() and path.stat().st_size < _LARGEST_SCRIPT:
                    texts.append(path.read_bytes())
        return any(b"HPCRUN_EVAL_ID" in text for text in texts)


def _rows(settings: Settings, data: bytes, required: set[str], optional: set[str]) -> Rows:
    if settings.single:
        return Rows([TableRow(0, {})])
    if settings.grid and settings.script:
        axes = grids.axes_of(settings.grid)
        rows = table.from_file(
            data, settings.script, required - axes.keys(), optional, settings.columns
        )
        return Rows(grids.crossed(rows, axes))
    if settings.grid:
        return Rows(grids.from_grid(settings.grid))
    if settings.distributions:
        samples = grids.from_distributions(settings.distributions, settings.samples, settings.seed)
        return Rows(samples)
    if settings.commands:
        return table.from_commands(data, settings.script)
    return table.from_file(data, settings.script, required, optional, settings.columns)
