"""`sweep`: a run whose script is a table and a program."""

import os
import shutil
from pathlib import Path

from hpcrun.model.errors import HpcrunError
from hpcrun.model.settings import Settings
from hpcrun.programs import table, template


def check(settings: Settings, params: Path | None) -> None:
    """Refuse, before anything runs, what would make every row fail."""
    if not settings.args:
        what, example = ("hpcrun run", "ARG ...") if settings.single else ("A sweep", "ARG {NAME} ...")
        raise HpcrunError(f"{what} needs a program. End the command with: -- PROGRAM {example}")
    rows = iter(table.of_sweep(settings, params.read_bytes() if params else b""))
    first = next(rows)
    program, *arguments = template.of_program(settings)
    template.check([program, *arguments, settings.metrics_file or ""], first.values)
    if not (names := template.names([program])) & set(template.OWN):
        for name in {template.fill(program, row.values) for row in [first, *(rows if names else ())]}:
            if not shutil.which(os.path.join(settings.cwd, name) if os.sep in name else name):
                here = os.path.isfile(os.path.join(settings.cwd, name))
                cure = (
                    f"Make it executable, and write ./{name.removeprefix('./')}" if here else "Check its name and PATH"
                )
                raise HpcrunError(f"The program {name} cannot be run. {cure}.")
