"""`status`, `results` and `logs` as people and programs read them."""

import csv
import json
import os
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

from rich.console import Console
from rich.table import Table

from hpcrun.model.endings import State
from hpcrun.model.text import inert
from hpcrun.model.units import format_counts, format_duration, plural
from hpcrun.views import columns, sentences
from hpcrun.views.columns import Cells, Column
from hpcrun.views.results import Row, best_in_words
from hpcrun.views.status import Standing
from hpcrun.views.steps import Step

_ATTEMPTS_SHOWN = 5
_CELL = 48
_COLOURS: dict[str, str] = {
    State.COMPLETE: "green",
    State.RUNNING: "cyan",
    State.QUEUED: "cyan",
    State.SUSPENDED: "yellow",
}


def console() -> Console:
    # A pipe has no width, and what reads it should get whole lines.
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 1000)


def _table(*headers: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    return table


def _print(out: Console, table: Table) -> None:
    with out.capture() as captured:
        out.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_status(standings: list[Standing]) -> None:
    out = console()
    if len(standings) > 1:
        table = _table("run", "state", "attempts", "evaluations")
        for one in standings:
            state = f"{one.state} ({one.reason})" if one.reason else one.state
            cells = str(one.run), state, str(len(one.folded.attempts)), format_counts(one.folded.counts())
            table.add_row(*map(inert, cells), style=None if one.state in _COLOURS else "red")
        _print(out, table)
        return
    (one,) = standings
    headline = inert(f"{one.run} {sentences.verdict(one.state, one.reason)}")
    out.print(headline, style=f"bold {_COLOURS.get(one.state, 'red')}", soft_wrap=True)
    for line in _details(one):
        print(inert(line))


def _details(one: Standing) -> Iterator[str]:
    attempts = one.folded.attempts
    if one.detail:
        yield one.detail
    yield f"Evaluations: {format_counts(one.folded.counts())}"
    if best := best_in_words(one):
        yield best[0].upper() + best[1:]
    if curve := sentences.curve(one.folded):
        yield curve
    if one.work_left_s and attempts:
        count, unit = attempts[-1].capacity or 1, "core" if attempts[-1].cores else "worker"
        yield f"Known work left: about {format_duration(one.work_left_s / count)} on {plural(count, unit)}"
    for attempt in attempts[-_ATTEMPTS_SHOWN:]:
        where = attempt.host + (f", job {attempt.job}" if attempt.job else "")
        yield f"Attempt {attempt.number} ({datetime.fromtimestamp(attempt.epoch):%Y-%m-%d %H:%M}, {where}):"
        yield textwrap.indent(sentences.tally(attempt, one.is_alive(attempt)), "  ")
    yield from (f"Warning: {text}" for text in one.folded.warnings)
    if mirror := one.mirror:
        lag = f"{format_duration(mirror['behind_seconds'])} behind" if mirror["behind_seconds"] else "up to date"
        yield f"Mirror: {mirror['url']}, {lag}. {mirror['error'] or ''}".rstrip()
    yield from (f"Warning: {damage}. See: hpcrun verify {one.run}" for damage in one.damage[:3])
    if one.next_step:
        yield one.next_step


def print_status_json(standings: list[Standing]) -> None:
    print_jsonl(one.as_json() for one in standings)


def print_jsonl(objects: Iterable[dict[str, Any]]) -> None:
    for one in objects:
        print(json.dumps(one, allow_nan=False))


def print_results_table(rows: Iterable[Row | Step], by_step: bool) -> None:
    """Laid out by hand: rich takes minutes over a hundred thousand rows."""
    flat = [row.cells() for row in rows]
    dull = {"cpu_seconds", "peak_memory", "stop_reason"}
    usual = {"steps": 0, "error": None, "tries": 1, "directory": None}
    dull |= {name for name, value in usual.items() if all(row.get(Column(name)) == value for row in flat)}
    named = {
        column: heading
        for column, heading in _headings(flat, by_step).items()
        if column.kind or column.name not in dull
    }
    lines = [list(map(inert, named.values())), *([_shown(column, row.get(column)) for column in named] for row in flat)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def _shown(column: Column, value: Any) -> str:
    """Paths are whole, to be copied."""
    if column in (columns.FOLDER, Column("run")) and isinstance(value, str):
        return inert(value.removeprefix(os.getcwd() + os.sep))
    return _brief(value)


def _brief(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, list):
        value = f"[{', '.join(map(_brief, value[:_CELL]))}]"
    text = "" if value is None else inert(" ".join(str(value).split()))
    return text if len(text) <= _CELL else text[: _CELL - 3] + "..."


def _headings(flat: Iterable[Cells], by_step: bool) -> dict[Column, str]:
    """A run with no rows still gets a header."""
    least = ("id", "step") if by_step else ("id", "state", *columns.LAST)
    return columns.headings(flat) or {Column(name): name for name in least}


def print_csv(rows: Iterable[Row | Step], by_step: bool) -> None:
    """Reads the rows twice, to learn the columns without holding them all."""
    named = _headings((row.cells() for row in rows), by_step)
    writer = csv.writer(sys.stdout)
    writer.writerow(map(_cell, named.values()))
    for cells in (row.cells() for row in rows):
        writer.writerow(_cell(cells.get(column)) for column in named)


def _cell(value: Any) -> Any:
    if isinstance(value, (list, dict)):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        try:
            float(value)
        except ValueError:
            return "'" + value  # or a spreadsheet would run it as a formula
    return inert(value) if isinstance(value, str) and sys.stdout.isatty() else value


def print_log(pieces: Iterable[str]) -> None:
    for text in pieces:
        print(inert(text.replace("\r\n", "\n").replace("\r", "\n")), end="", flush=True)


def watch_status(look: Callable[[], list[Standing]], show: Callable[[list[Standing]], None], redraw: bool) -> None:
    """Until no run is running or queued. Looks less often as time passes, to be light on Slurm."""
    pause_s, before = 1.0, None
    while True:
        found = look()
        if (now := [(one.state, one.journal.end) for one in found]) != before:
            if redraw and sys.stdout.isatty():
                console().clear()
            show(found)
            sys.stdout.flush()
        if not any(one.state in (State.RUNNING, State.QUEUED) for one in found):
            return
        before = now
        time.sleep(pause_s := min(10.0, pause_s * 1.05))
