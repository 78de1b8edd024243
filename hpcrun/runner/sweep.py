"""What `hpcrun sweep` runs in place of a script: a `Command` for each row of a table.

A row is known by what it holds, so rows keep their results when the table is rearranged.
"""

import contextlib
from collections.abc import Hashable, Iterator
from typing import Any

from hpcrun.api.mapping import MapCall
from hpcrun.model.errors import Damaged
from hpcrun.model.facts import ROW_ORDER, as_ranges, row_order
from hpcrun.model.records import Replaced
from hpcrun.model.settings import Settings
from hpcrun.model.units import plural
from hpcrun.programs.sweep.arranging import Arrangement, arrange
from hpcrun.programs.sweep.definition import Sweep
from hpcrun.runner.single_program import compare_with_recorded_command
from hpcrun.script.client.submissions import Call, Callee, WorkerPool
from hpcrun.script.replay.history import History
from hpcrun.script.runtime import Runtime
from hpcrun.store.layout import RunDirectory
from hpcrun.worker import loading
from hpcrun.worker.prepared import PoolWork


def run(runtime: Runtime, settings: Settings, data: bytes, directory: RunDirectory) -> None:
    """Evaluate the sweep's rows. `data` is what the sweep's file holds, if it has one."""
    sweep = Sweep(settings, data, directory)
    for text in sweep.doubts():
        runtime.link.warn(text)
    pool = WorkerPool(runtime.link, PoolWork(sweep.command))
    callee = Callee(sweep.command)
    resources = sweep.resources if settings.resource_columns else None
    template = Call(pool, callee, None, key=lambda row: sorted(row.items()), resources=resources)
    if settings.single:
        compare_with_recorded_command(runtime, settings, callee, directory)
    if settings.search == "tpe":
        from hpcrun.runner.search import Search  # it imports Optuna

        Search(runtime, settings, sweep, template, lambda id: _recorded_row(runtime, id)[0]).run()
        return
    rows: Iterator[Any]
    if settings.single or _only_extends(runtime, sweep, callee):
        rows = (row.values for row in sweep.rows)
    else:
        rows = _rearranged(runtime, sweep, callee)
    calls = (None if row is None else template.of(row) for row in rows)
    MapCall(runtime, pool, keeps_results=False).evaluate(calls, None)


def _only_extends(runtime: Runtime, sweep: Sweep, callee: Callee) -> bool:
    """Whether the table begins with the very rows on record.

    In that usual case the recorded rows need not be held in memory, as `_rearranged` holds them.
    """
    history = runtime.history
    if not history.submitted or runtime.has_other_seed:
        return True
    if ROW_ORDER.read(history.facts) is not None or history.submitted > len(sweep.rows):
        return False
    return all(
        _recorded_row(runtime, id) == (sweep.rows[id].values, callee.bound)
        for id in range(history.submitted)
    )


def _rearranged(runtime: Runtime, sweep: Sweep, callee: Callee) -> Iterator[Any]:
    """The row for each id, or None for an id that is left empty.

    A row that is on record is submitted as it was then. Only columns that nothing uses can differ.
    """
    history = runtime.history
    present = [sweep.identity(row.values, position) for position, row in enumerate(sweep.rows)]
    recorded_values: dict[int, Any] = {}
    recorded: dict[int, Hashable] = {}  # each row's identity by id; None if it had another command
    for position, id in enumerate(_ids_in_tables_order(history)):
        row, bound = _recorded_row(runtime, id)
        if row is None:
            # Its record is damaged, so it runs again as the row that stands in its place.
            recorded[id] = present[position] if position < len(present) else None
        else:
            recorded_values[id] = row
            recorded[id] = sweep.identity(row, position) if bound == callee.bound else None

    settled = _unedited(sweep, recorded, recorded_values) if runtime.session.recompute else None
    arrangement = arrange(present, recorded, history.submitted, sweep.goes_by_position, settled)
    _take_up(arrangement, recorded, runtime, sweep)
    new_positions = set(arrangement.new)
    by_id = {}
    for position, (id, row) in enumerate(zip(arrangement.ids, sweep.rows, strict=True)):
        is_on_record = position not in new_positions and id in recorded_values
        by_id[id] = recorded_values[id] if is_on_record else row.values
    return map(by_id.get, range(max(by_id) + 1))


def _unedited(sweep: Sweep, keys: dict[int, Hashable], values: dict[int, Any]) -> dict[int, int]:
    """By position, the ids of the rows that are on record with their unused columns too.

    These go first, or a repeat would take the result of another that differs only in its label.
    """
    old = {id: (key, _hash_of(values.get(id, {}))) for id, key in keys.items()}
    rows = [(sweep.identity(r.values, at), _hash_of(r.values)) for at, r in enumerate(sweep.rows)]
    ids = arrange(rows, old, max(old, default=0) + 1).ids
    return {position: id for position, id in enumerate(ids) if old.get(id) == rows[position]}


def _hash_of(values: dict[str, str]) -> int:
    return hash(frozenset(values.items()))


def _ids_in_tables_order(history: History) -> list[int]:
    """The ids of the recorded rows, in the order in which the table last had them."""
    ids = dict.fromkeys([*row_order(history.facts), *range(history.submitted)])
    return [id for id in ids if id < history.submitted and not history.is_empty(id)]


def _take_up(
    arrangement: Arrangement, recorded: dict[int, Hashable], runtime: Runtime, sweep: Sweep
) -> None:
    """Record the table's new arrangement, or diverge if the user has not allowed it."""
    ids = arrangement.ids
    # Rows may always be added at the end, or be left off it.
    has_moved_rows = ids[: len(recorded)] != list(recorded)[: len(ids)]
    has_edited_rows = not set(ids).isdisjoint(arrangement.replaced)
    if has_moved_rows or has_edited_rows:
        if not runtime.session.recompute:
            has_other_command = None in recorded.values()
            runtime.halt.diverge(
                _explanation(sweep, arrangement, list(recorded), has_other_command)
            )
        runtime.link.notice(f"The sweep has changed: {_counts(arrangement)}.")
    if not runtime.session.recompute:
        return
    if arrangement.replaced:
        record = Replaced(arrangement.replaced)
        runtime.history.apply(record)
        runtime.link.send(record)
    if row_order(runtime.history.facts) or ids != list(range(len(ids))):
        runtime.link.send(ROW_ORDER.record(as_ranges(ids)))


def _recorded_row(runtime: Runtime, id: int) -> tuple[Any, str]:
    """A row and the fingerprint of its command. The row is None if its record is damaged."""
    if submitted := runtime.history.submission(id):
        with contextlib.suppress(Damaged):
            row = submitted.preview or loading.load(submitted.candidate, runtime.link.get)
            return row, submitted.bound
    return None, ""


def _counts(arrangement: Arrangement) -> str:
    kept = len(arrangement.ids) - len(arrangement.new)
    superseded = plural(len(arrangement.replaced), "evaluation")
    return f"{plural(len(arrangement.new), 'row')} to run, {kept:,} kept, {superseded} superseded"


def _explanation(
    sweep: Sweep, arrangement: Arrangement, before: list[int], has_other_command: bool
) -> str:
    if has_other_command:
        what = "The program's arguments have changed"
    else:
        what = f"{sweep.place_of(_first_change(arrangement, before))} has changed"
    return (
        f"{what}. Of {plural(len(arrangement.ids), 'row')}, {len(arrangement.new):,} would run, "
        "and the others keep their results.\n"
        "If the change is meant, add --on-divergence recompute."
    )


def _first_change(arrangement: Arrangement, before: list[int]) -> int:
    """The position of the first row that is new or has moved, else that of the last row."""
    positions = [*arrangement.new, len(arrangement.ids) - 1]
    for position, (id, id_before) in enumerate(zip(arrangement.ids, before, strict=False)):
        if id != id_before:
            positions.append(position)
    return min(positions)
