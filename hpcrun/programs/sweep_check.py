"""Looking at a sweep before anything runs."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from hpcrun.model.errors import HpcrunError
from hpcrun.model.resources import Node
from hpcrun.model.settings import Settings
from hpcrun.model.units import plural
from hpcrun.planning.allocator import never_fits
from hpcrun.programs import template
from hpcrun.store.layout import RunDirectory

if TYPE_CHECKING:
    from hpcrun.programs.sweep import Sweep

_ROWS_SHOWN, _DECKS_SHOWN = 20, 2


def check(sweep: Sweep, settings: Settings) -> None:
    """Refuse what would make every row fail."""
    first, (program, *arguments) = sweep.rows[0], sweep.command.argv
    columns = [f"{{{column}}}" for column in settings.resource_columns.values()]
    template.check([program, *arguments, settings.metrics_file or "", *columns], first.values)
    if not (names := template.names([program])) & set(template.OWN):
        for name in {template.fill(program, row.values) for row in (sweep.rows if names else [first])}:
            if settings.chdir and os.path.normpath(name) in sweep.templates:
                continue
            if not shutil.which(os.path.join(settings.cwd, name) if os.sep in name else name):
                here = os.path.isfile(os.path.join(settings.cwd, name))
                cure = (
                    f"Make it executable, and write ./{name.removeprefix('./')}" if here else "Check its name and PATH"
                )
                raise HpcrunError(f"The program {name} cannot be run. {cure}.")


def check_fit(sweep: Sweep, settings: Settings, nodes: Sequence[Node] | None) -> None:
    """Without `nodes`, only that each row's resources are numbers."""
    sizes: dict[tuple[tuple[str, str], ...], int] = {}  # each with the first row that has it
    for position, row in enumerate(sweep.rows if settings.resource_columns else sweep.rows[:1]):
        sizes.setdefault(tuple(sweep.resources(row.values).items()), position)
    for size, position in sizes.items():
        try:
            need = settings.need.changed_by(dict(size))
        except HpcrunError as error:
            raise HpcrunError(f"{sweep.place_of(position)}: {error}") from None
        if nodes and (why := never_fits(need, nodes)):
            raise HpcrunError(f"{sweep.place_of(position)} {why}")


def dry_run(sweep: Sweep, settings: Settings, run: RunDirectory) -> Iterator[str]:
    """What `--dry-run` shows."""
    yield from (f"Warning: {doubt}" for doubt in sweep.doubts())
    for id, row in enumerate(sweep.rows[:_ROWS_SHOWN]):
        values = {**row.values, "eval.id": id, "eval.dir": run.evaluation(str(id))}
        need = settings.need.changed_by(sweep.resources(row.values))
        size = f"  # {need}" if need.ranks or settings.resource_columns else ""
        yield f"{id}: {shlex.join(template.fill(word, values) for word in sweep.command.argv)}{size}"
        if id < _DECKS_SHOWN:
            for name, text in sweep.templates.items():
                yield f"    {name}:"
                yield from (f"    | {line}" for line in os.fsdecode(template.fill_deck(text, values)).splitlines())
    more = f", of which the first {_ROWS_SHOWN} are shown" if len(sweep.rows) > _ROWS_SHOWN else ""
    yield f"{plural(len(sweep.rows), 'row')}{more}. Nothing was run."
