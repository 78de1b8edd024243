"""The script that `hpcrun sweep` runs: a `Command` for each row of a table, whose rows are known by what they hold."""

from collections.abc import Hashable, Iterator
from typing import Any

from hpcrun.ipc.messages import Notice
from hpcrun.model.errors import Damaged
from hpcrun.model.facts import ROW_ORDER, as_ranges, row_order
from hpcrun.model.records import Replaced, Sighted
from hpcrun.model.settings import Settings
from hpcrun.model.units import plural
from hpcrun.programs.arranging import Arrangement, arrange
from hpcrun.programs.sweep import Sweep
from hpcrun.script.mapping import Gathering
from hpcrun.script.session import Session
from hpcrun.script.submissions import Call, Callee, WorkerPool
from hpcrun.store.layout import RunDirectory
from hpcrun.worker import loading
from hpcrun.worker.prepared import PoolWork


def run(session: Session, settings: Settings, data: bytes, directory: RunDirectory) -> None:
    sweep = Sweep(settings, data, directory)
    for text in sweep.doubts():
        session.warn(text)
    pool, callee = WorkerPool(session.link, PoolWork(sweep.command)), Callee(sweep.command)
    resources = sweep.resources if settings.resource_columns else None
    template = Call(pool, callee, None, key=lambda row: sorted(row.items()), resources=resources)
    rows = (
        (row.values for row in sweep.rows)
        if _only_extends(session, sweep, callee)
        else _rearranged(session, sweep, callee)
    )
    calls = (None if row is None else template.of(row) for row in rows)
    Gathering(session, pool, keeps_results=False).evaluate(calls, None)


def _only_extends(session: Session, sweep: Sweep, callee: Callee) -> bool:
    """Whether the table begins with the very rows that are on record. That is the usual case, and needs no memory."""
    history = session.history
    if not history.submitted or (session.changes and session.changes.reseeded):
        return True
    return (
        ROW_ORDER not in history.facts
        and history.submitted <= len(sweep.rows)
        and all(_recorded_row(session, id) == (sweep.rows[id].values, callee.bound) for id in range(history.submitted))
    )


def _rearranged(session: Session, sweep: Sweep, callee: Callee) -> Iterator[Any]:
    """By id. A row that is on record is submitted as it was then: only columns that nothing uses can differ."""
    history = session.history
    arranged = row_order(history.facts)
    order = [id for id in dict.fromkeys([*arranged, *range(history.submitted)]) if id < history.submitted]
    present = [sweep.identity(row.values, position) for position, row in enumerate(sweep.rows)]
    values: dict[int, Any] = {}
    recorded: dict[int, Hashable] = {}
    for position, id in enumerate(id for id in order if not history.is_empty(id)):
        row, bound = _recorded_row(session, id)
        if row is None:  # its record is damaged, so it runs again as the row that stands in its place
            recorded[id] = present[position] if position < len(present) else None
        else:
            values[id], recorded[id] = row, sweep.identity(row, position) if bound == callee.bound else None
    arrangement = arrange(present, recorded, history.submitted)
    # Rows may always be added at the end, or be left off it.
    if arrangement.ids[: len(recorded)] != list(recorded)[: len(present)] or set(arrangement.ids) & set(
        arrangement.replaced
    ):
        if not session.recompute:
            session.diverge(_explanation(sweep, arrangement, list(recorded), None in recorded.values()))
        session.link.send(Notice(f"The sweep has changed: {_counts(arrangement)}."))
    elif not session.recompute:
        arrangement = arrangement._replace(replaced=[])
    if arrangement.replaced:
        history.apply(record := Replaced(arrangement.replaced))
        session.link.send(record)
    if session.recompute and (arranged or arrangement.ids != list(range(len(present)))):
        session.link.send(Sighted({ROW_ORDER: as_ranges(arrangement.ids)}))
    new = set(arrangement.new)
    pairs = enumerate(zip(arrangement.ids, sweep.rows, strict=True))
    by_id = {id: row.values if position in new else values.get(id, row.values) for position, (id, row) in pairs}
    return map(by_id.get, range(max(by_id) + 1))


def _recorded_row(session: Session, id: int) -> tuple[Any, str]:
    """With the fingerprint of its command."""
    if submitted := session.history.submission(id):
        try:
            return submitted.preview or loading.load(submitted.candidate, session.link.get), submitted.bound
        except Damaged:
            pass
    return None, ""


def _counts(arrangement: Arrangement) -> str:
    kept = len(arrangement.ids) - len(arrangement.new)
    superseded = plural(len(arrangement.replaced), "evaluation")
    return f"{plural(len(arrangement.new), 'row')} to run, {kept:,} kept, {superseded} superseded"


def _explanation(sweep: Sweep, arrangement: Arrangement, before: list[int], other_command: bool) -> str:
    moved = (position for position, pair in enumerate(zip(arrangement.ids, before, strict=False)) if pair[0] != pair[1])
    first = min([*arrangement.new[:1], next(moved, len(arrangement.ids) - 1)])
    what = "The program's arguments have changed" if other_command else f"{sweep.place_of(first)} has changed"
    return (
        f"{what}. Of {plural(len(arrangement.ids), 'row')}, {len(arrangement.new):,} would run, "
        "and the others keep their results.\n"
        "If the change is meant, add --on-divergence recompute."
    )
