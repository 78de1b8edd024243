"""Looking at a sweep before anything runs."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from hpcrun.model.errors import HpcrunError
from hpcrun.model.resources import Node
from hpcrun.model.settings import Settings
from hpcrun.model.units import plural
from hpcrun.planning.allocator import never_fits
from hpcrun.programs.run import template
from hpcrun.programs.sweep import command_file
from hpcrun.store.layout import RunDirectory

if TYPE_CHECKING:
    from hpcrun.programs.sweep.definition import Sweep

_ROWS_SHOWN = 20
_ROWS_SHOWN_WITH_DECKS = 2
# Up to this many decks are all shown. Of more, as in a folder, only the filled-in ones are.
_ALL_DECKS_SHOWN = 3


def check(sweep: Sweep, settings: Settings) -> None:
    """Refuse what would make every row fail."""
    program, *arguments = sweep.command.argv
    if settings.commands:
        program = command_file.usable_shell(program)
    resource_fields = [f"{{{column}}}" for column in settings.resource_columns.values()]
    words = [program, *arguments, settings.metrics_file or "", *resource_fields]
    restart = template.restart_words(settings)
    template.check([*words, *restart], sweep.rows[0].values)
    for name in set().union(*(_program_names(word, sweep) for word in [program, *restart[:1]])):
        is_made_from_template = settings.chdir and os.path.normpath(name) in sweep.deck_names
        if not is_made_from_template:
            _check_can_run(name, settings.cwd)


def _program_names(program: str, sweep: Sweep) -> set[str]:
    """What the command's first word comes to, as far as that is known before the rows run."""
    fields = template.names([program])
    if fields.intersection(template.EVALUATION_NAMES):
        return set()
    if not fields:
        return {template.fill(program, {})}
    return {template.fill(program, row.values) for row in sweep.rows}


def _check_can_run(name: str, cwd: str) -> None:
    path = os.path.join(cwd, name)
    if shutil.which(path if os.sep in name else name):
        return
    if os.path.isfile(path):
        cure = f"Make it executable, and write ./{name.removeprefix('./')}"
    else:
        cure = "Check its name and PATH"
    raise HpcrunError(f"The program {name} cannot be run. {cure}.")


def check_fit(sweep: Sweep, settings: Settings, nodes: Sequence[Node] | None) -> None:
    """Refuse a row whose resources are not numbers, or could never fit on `nodes` if given."""
    rows = sweep.rows if settings.resource_columns else sweep.rows[:1]
    checked = set()
    for position, row in enumerate(rows):
        resources = sweep.resources(row.values)
        size = tuple(resources.values())
        if size in checked:
            continue
        checked.add(size)
        try:
            need = settings.need.changed_by(resources)
        except HpcrunError as error:
            raise HpcrunError(f"{sweep.place_of(position)}: {error}") from None
        reason = never_fits(need, nodes) if nodes else None
        if reason:
            raise HpcrunError(f"{sweep.place_of(position)} {reason}")


def dry_run(sweep: Sweep, settings: Settings, run: RunDirectory) -> Iterator[str]:
    """The lines that `--dry-run` shows."""
    for doubt in sweep.doubts():
        yield f"Warning: {doubt}"
    for id, row in enumerate(sweep.rows[:_ROWS_SHOWN]):
        values = {
            **row.values,
            "eval.id": id,
            "eval.dir": run.evaluation(str(id)),
            "eval.port": "PORT",
            "eval.try": 1,
            "eval.seconds_left": "SECONDS",
        }
        command = shlex.join(template.fill(word, values) for word in sweep.command.argv)
        need = settings.need.changed_by(sweep.resources(row.values))
        if settings.has_sizes:
            yield f"{id}: {command}  # {need}"
        else:
            yield f"{id}: {command}"
        if id < _ROWS_SHOWN_WITH_DECKS:
            yield from _filled_decks(sweep, values)
    count = plural(len(sweep.rows), "row")
    if len(sweep.rows) > _ROWS_SHOWN:
        count += f", of which the first {_ROWS_SHOWN} are shown"
    yield f"{count}. Nothing was run."


def _filled_decks(sweep: Sweep, values: Mapping[str, object]) -> Iterator[str]:
    for name, text in sweep.decks.items():
        if len(sweep.decks) > _ALL_DECKS_SHOWN and template.fill_deck(text, values) == text:
            continue
        yield f"    {name}:"
        for line in os.fsdecode(template.fill_deck(text, values)).splitlines():
            yield f"    | {line}"
