"""The script that `hpcrun sweep` runs: one `map` of a `Command` over a table."""

from hpcrun.model import table
from hpcrun.model.settings import Settings
from hpcrun.script import calls
from hpcrun.script.session import Session
from hpcrun.worker.command import Command


def run(session: Session, settings: Settings, data: bytes) -> None:
    rows = list(table.of_sweep(settings, data))

    def name_row(id: int) -> str:
        where = f"Line {rows[id].line} of {settings.script}" if rows[id].line else "The grid"
        return f"{where} has changed at row {id + 1}, or the program's arguments have. Add new rows at the end."

    session.explain = name_row
    calls.map(Command(settings.args), [row.values for row in rows], key=lambda row: sorted(row.items()))
