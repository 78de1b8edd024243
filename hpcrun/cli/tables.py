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
from hpcrun.model.units import format_counts, format_duration, format_size, plural
from hpcrun.views import columns, sentences
from hpcrun.views.columns import Cells, Column
from hpcrun.views.jobs import JobRow
from hpcrun.views.results import Row, best_in_words
from hpcrun.views.status import InspectedRun
from hpcrun.views.steps import ReportedStep

_ATTEMPTS_SHOWN = 5
_JOBS_SHOWN = 20
_WIDEST_CELL = 48
_COLOURS: dict[str, str] = {
    State.COMPLETE: "green",
    State.RUNNING: "cyan",
    State.QUEUED: "cyan",
    State.SUSPENDED: "yellow",
}


def console() -> Console:
    # A pipe has no width, and what reads it should get whole lines.
    width = None if sys.stdout.isatty() else 1000
    return Console(markup=False, emoji=False, highlight=False, width=width)


def _table(*headers: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    return table


def _print(out: Console, table: Table) -> None:
    """Print the table without the spaces that rich pads its lines with."""
    with out.capture() as captured:
        out.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_status(runs: list[InspectedRun]) -> None:
    """Print a table with a row for each of several runs, or the details of a single run."""
    out = console()
    if len(runs) > 1:
        table = _table("run", "state", "attempts", "evaluations")
        for inspected in runs:
            state = (
                f"{inspected.state} ({inspected.reason})" if inspected.reason else inspected.state
            )
            cells = (
                str(inspected.run),
                state,
                str(len(inspected.folded.attempts)),
                format_counts(inspected.folded.counts()),
            )
            table.add_row(*map(inert, cells), style=None if inspected.state in _COLOURS else "red")
        _print(out, table)
        return
    (inspected,) = runs
    headline = inert(f"{inspected.run} {sentences.verdict(inspected.state, inspected.reason)}")
    out.print(headline, style=f"bold {_COLOURS.get(inspected.state, 'red')}", soft_wrap=True)
    for line in _details(inspected):
        print(inert(line))


def _details(one: InspectedRun) -> Iterator[str]:
    attempts = one.folded.attempts
    if one.detail:
        yield one.detail
    yield f"Evaluations: {format_counts(one.folded.counts())}"
    if best := best_in_words(one):
        yield best[0].upper() + best[1:]
    if curve := sentences.curve(one.folded):
        yield curve
    if one.work_left_s and attempts:
        count = attempts[-1].capacity or 1
        unit = "core" if attempts[-1].cores else "worker"
        left = format_duration(one.work_left_s / count)
        yield f"Known work left: about {left} on {plural(count, unit)}"
    if one.own_work_left_s:
        jobs = f", in {plural(one.jobs_left, 'more job')}" if one.jobs_left else ""
        yield f"Its loop has about {format_duration(one.own_work_left_s)} left{jobs}"
    if one.disk_bytes:
        yield f"On disk: {format_size(one.disk_bytes)}"
    for attempt in attempts[-_ATTEMPTS_SHOWN:]:
        job = attempt.job or attempt.other_job
        where = attempt.host + (f", job {job}" if job else "")
        started = datetime.fromtimestamp(attempt.epoch)
        yield f"Attempt {attempt.number} ({started:%Y-%m-%d %H:%M}, {where}):"
        yield textwrap.indent(sentences.tally(attempt, one.is_alive(attempt)), "  ")
    yield from _jobs(one.jobs)
    yield from (f"Warning: {text}" for text in sentences.warnings(one.folded))
    if mirror := one.mirror:
        behind_s = mirror["behind_seconds"]
        lag = f"{format_duration(behind_s)} behind" if behind_s else "up to date"
        yield f"Mirror: {mirror['url']}, {lag}. {mirror['error'] or ''}".rstrip()
    yield from (f"Warning: {damage}. See: hpcrun verify {one.run}" for damage in one.damage[:3])
    if one.next_step:
        yield one.next_step


def _jobs(jobs: list[JobRow]) -> Iterator[str]:
    """Lines on the jobs that are at work, and on the latest of those that have left."""
    have_left = [job for job in jobs if job.state not in ("leading", "lending")]
    hidden = have_left[:-_JOBS_SHOWN]
    if jobs:
        yield f"Jobs ({len(hidden):,} earlier ones are in --json):" if hidden else "Jobs:"
    for job in jobs:
        if job not in hidden:
            yield (
                f"  {job.name} ({job.state_in_words}): {plural(job.size, 'worker')} for "
                f"{format_duration(job.seconds)}, {job.finished:,} done, "
                f"{job.useful_share or 0:.0%} useful"
            )


def print_status_json(runs: list[InspectedRun]) -> None:
    print_jsonl(one.as_json() for one in runs)


def print_jsonl(objects: Iterable[dict[str, Any]]) -> None:
    for one in objects:
        print(json.dumps(one, allow_nan=False))


def print_results_table(rows: Iterable[Row | ReportedStep], by_step: bool) -> None:
    """Print the rows as a table, laid out here since rich takes minutes over 100,000 rows."""
    flat = [row.cells() for row in rows]
    hidden = _hidden_columns(flat)
    headings = _headings(flat, by_step)
    shown = [column for column in headings if column not in hidden]
    lines = [[inert(headings[column]) for column in shown]]
    for row in flat:
        lines.append([_shown(column, row.get(column)) for column in shown])
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for line in lines:
        padded = (cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        print("  ".join(padded).rstrip())


def _hidden_columns(flat: list[Cells]) -> set[Column]:
    """The columns that a table leaves out: details, and those with only their usual value."""
    hidden = {Column("cpu_seconds"), Column("peak_memory"), Column("stop_reason")}
    for name, usual in {"steps": 0, "error": None, "tries": 1, "directory": None}.items():
        if all(row.get(Column(name)) == usual for row in flat):
            hidden.add(Column(name))
    return hidden


def _shown(column: Column, value: Any) -> str:
    """A cell of the table. Paths are not shortened, so that they can be copied."""
    if column in (columns.FOLDER, Column("run")) and isinstance(value, str):
        return inert(value.removeprefix(os.getcwd() + os.sep))
    return _brief(value)


def _brief(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, list):
        value = f"[{', '.join(map(_brief, value[:_WIDEST_CELL]))}]"
    text = "" if value is None else inert(" ".join(str(value).split()))
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."


def _headings(flat: Iterable[Cells], by_step: bool) -> dict[Column, str]:
    """The heading of each column. A run with no rows still gets the basic ones."""
    least = ("id", "step") if by_step else ("id", "state", *columns.LAST)
    return columns.headings(flat) or {Column(name): name for name in least}


def print_csv(rows: Iterable[Row | ReportedStep], by_step: bool) -> None:
    """Print the rows as CSV. They are read twice, to learn the columns without holding all rows."""
    named = _headings((row.cells() for row in rows), by_step)
    writer = csv.writer(sys.stdout)
    writer.writerow(map(_cell, named.values()))
    for cells in (row.cells() for row in rows):
        writer.writerow(_cell(cells.get(column)) for column in named)


def _cell(value: Any) -> Any:
    """A cell of a CSV.

    Control characters are spelled out only for a terminal, since a file or pipe cannot act on them.
    """
    if isinstance(value, (list, dict)):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    if _is_formula(value):
        value = "'" + value  # or a spreadsheet would run it
    return inert(value) if sys.stdout.isatty() else value


def _is_formula(text: str) -> bool:
    if not text.lstrip().startswith(("=", "+", "-", "@")):
        return False
    try:
        float(text)
    except ValueError:
        return True
    return False


def print_log(pieces: Iterable[str]) -> None:
    for text in pieces:
        print(inert(text.replace("\r\n", "\n").replace("\r", "\n")), end="", flush=True)


def watch_status(
    look: Callable[[], list[InspectedRun]], show: Callable[[list[InspectedRun]], None], redraw: bool
) -> None:
    """Shows each change until no run is running or queued.

    Looks less often as time passes, to be light on Slurm.
    """
    pause_s = 1.0
    before = None
    while True:
        found = look()
        now = [(one.state, one.journal.end) for one in found]
        if now != before:
            if redraw and sys.stdout.isatty():
                console().clear()
            show(found)
            sys.stdout.flush()
        if not any(one.state in (State.RUNNING, State.QUEUED) for one in found):
            return
        before = now
        pause_s = min(10.0, pause_s * 1.05)
        time.sleep(pause_s)
