"""A run's evaluations, as rows. Runs none of the user's code."""

import contextlib
import heapq
import itertools
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hpcrun.model.errors import Damaged, HpcrunError
from hpcrun.model.facts import row_order
from hpcrun.model.metrics import as_number, is_trial, named_values, score, strict
from hpcrun.model.records import Errored, Finished, Outcome, Submitted
from hpcrun.model.state import RunState, Status, Unfinished
from hpcrun.model.text import Say
from hpcrun.store.journal import locate
from hpcrun.views import columns, sentences
from hpcrun.views.columns import Cells, Column
from hpcrun.views.status import InspectedRun

_NAMES_SHOWN = 20
_LONGEST_LIST = 16  # the items of a longer list do not count as parameters


@dataclass
class Row:
    """One evaluation, with whichever of its records could be read."""

    id: int
    state: str
    folder: str
    submitted: Submitted | None
    outcome: Outcome | None
    begun: Unfinished
    position: int = 0  # where its submission is in the journal
    directory: str | None = None  # its folder, if it has one on this machine
    run: str | None = None  # set only where several runs are listed together
    outcome_position: int = 0
    host: str | None = None  # where its outcome came about

    @property
    def metrics(self) -> dict[str, float]:
        return (self.outcome if isinstance(self.outcome, Finished) else self.begun).metrics or {}

    def cells(self) -> Cells:
        """The row with a cell for each parameter and metric."""
        fields = self.as_json()
        cells = {Column(name): fields[name] for name in ("run", "id", "state") if name in fields}
        result = fields["result"]
        if is_trial(result) and isinstance(fields["candidate"], dict):
            fields["candidate"] = fields["candidate"] | result["params"]
            fields["result"] = {name: value for name, value in result.items() if name != "params"}
        for kind in ("candidate", "metrics", "result"):
            value = fields.get(f"{kind}_repr", fields[kind])
            if isinstance(value, dict):
                cells |= {Column(name, kind): item for name, item in value.items()}
            elif value is not None:
                cells[Column(kind)] = value
        return cells | {Column(name): fields[name] for name in columns.LAST}

    def parameter_cells(self) -> Cells:
        """A cell for each of `parameters`, so that a candidate's nested parts get columns too."""
        return {
            Column(name, "" if name == "candidate" else "candidate"): value
            for name, value in self.parameters().items()
        }

    def parameters(self) -> dict[str, Any]:
        """The candidate's plain parts, as far as they are on record as JSON.

        Those of an Optuna trial are the values that were suggested to it.
        """
        candidate = self.submitted and self.submitted.preview
        if isinstance(self.outcome, Finished) and is_trial(self.outcome.preview):
            candidate = self.outcome.preview["params"]
        return dict(_flattened("" if isinstance(candidate, dict) else "candidate", candidate))

    def score(self, metric: str | None) -> float:
        """The metric's last value, else a result that is one number. NaN if there is none."""
        if not isinstance(self.outcome, Finished) or self.state == "superseded":
            return math.nan
        if metric and metric not in named_values(self.outcome):
            named = self.named()  # the metric may be given as a heading, such as `result.loss`
            if metric in named:
                return as_number(named[metric])
        return score(self.outcome, metric)

    def lacks(self, metric: str | None) -> bool:
        """Whether it has no such metric, so that any score by that name is its plain result."""
        return metric not in (None, "result") and metric not in self.named()

    def named(self) -> dict[str, Any]:
        """The metrics and the result's parts, by name and as `metrics.NAME` and `result.NAME`."""
        finished = self.outcome
        if not isinstance(finished, Finished):
            return {}
        named = {}
        for kind, parts in (("metrics", finished.metrics), ("result", finished.preview)):
            if isinstance(parts, dict):
                named.update({f"{kind}.{name}": value for name, value in parts.items()})
        return named | named_values(finished)

    def as_json(self) -> dict[str, Any]:
        finished = self.outcome if isinstance(self.outcome, Finished) else None
        row: dict[str, Any] = {"run": self.run} if self.run else {}
        row |= {
            "id": self.id,
            "state": self.state,
            "candidate": self.submitted and self.submitted.preview,
            "result": finished and finished.preview,
            "metrics": {name: strict(value) for name, value in self.metrics.items()},
            "steps": (finished or self.begun).steps,
            "error": self.outcome.message if isinstance(self.outcome, Errored) else None,
            "tries": finished.tries if finished else self.begun.tries,
            "seconds": finished.seconds if finished else round(self.begun.spent_s, 4),
            "stop_reason": finished and finished.stopped,
            "cpu_seconds": self.outcome and self.outcome.cpu_s,
            "peak_memory": self.outcome and self.outcome.peak_bytes,
            "directory": self.directory,
            "host": self.host,
        }
        for name, record in (("candidate_repr", self.submitted), ("result_repr", finished)):
            if record and record.text is not None:
                row[name] = record.text
        return row


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The plain values inside `value`, under names such as `layers[0].width`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flattened(f"{name}.{key}" if name else key, item)
    elif isinstance(value, list) and len(value) <= _LONGEST_LIST:
        for index, item in enumerate(value):
            yield from _flattened(f"{name}[{index}]", item)
    elif value is not None:
        yield name, value


def rows(inspected: InspectedRun, names_run: bool = False) -> Iterator[Row]:
    """A run's rows in order of id, or in that of a sweep's table.

    Superseded evaluations come just before the one that took their id.
    """
    state = inspected.folded
    reader = _RowReader(inspected, names_run)
    superseded = _superseded(state)
    count = max(len(state.statuses), max(superseded, default=-1) + 1)
    ids: Iterable[int] = range(count)
    if arranged := row_order(state.facts):
        ids = dict.fromkeys([*arranged, *ids])
    for id in ids:
        for era, (submission, outcome) in enumerate(superseded.get(id, ())):
            yield reader.row(id, "superseded", state.folder(id, era), submission, outcome)
        if id < len(state.statuses) and state.statuses[id] != Status.REMOVED:
            yield reader.current_row(id)


def _superseded(state: RunState) -> dict[int, list[tuple[int, int]]]:
    """By id: the positions of the submission and outcome of each evaluation that had it before."""
    ids = itertools.chain(*(range(first, end) for first, end in state.rewinds))
    positions = zip(state.superseded[::2], state.superseded[1::2], strict=True)
    found = defaultdict(list)
    for id, pair in zip(ids, positions, strict=True):
        found[id].append(pair)
    return found


class _RowReader:
    """Makes the rows of one run from its journal."""

    def __init__(self, inspected: InspectedRun, names_run: bool) -> None:
        self._inspected = inspected
        self._run = str(inspected.run) if names_run else None
        self._folders = inspected.run.root / "evaluations"
        self._hosts = {attempt.number: attempt.host for attempt in inspected.folded.attempts}
        self._present: set[str] = set()
        if self._folders.is_dir() and not inspected.download:
            self._present = set(os.listdir(self._folders))

    def current_row(self, id: int) -> Row:
        state = self._inspected.folded
        name = Status(state.statuses[id]).name.lower()
        row = self.row(id, name, state.folder(id), state.submissions[id], state.outcomes[id])
        row.begun = state.begun.get(id) or row.begun
        if state.outcomes[id] and not (row.submitted and row.outcome):
            row.state = "pending"  # a record is damaged, so the evaluation will run again
            row.outcome = None
        return row

    def row(self, id: int, state: str, folder: str, submission: int, outcome: int) -> Row:
        """`submission` and `outcome` are positions in the journal."""
        ended = self._record(outcome)
        return Row(
            id,
            state,
            folder,
            self._record(submission),
            ended,
            Unfinished(),
            position=submission,
            directory=str(self._folders / folder) if folder in self._present else None,
            run=self._run,
            outcome_position=outcome,
            host=ended and (ended.host or self._hosts.get(locate(outcome)[0])),
        )

    def _record(self, position: int) -> Any:
        with contextlib.suppress(Damaged):
            return self._inspected.journal.read(position) if position else None


def aim(inspected: InspectedRun) -> tuple[str | None, str | None]:
    """The run's metric, and `min` or `max` for which end is better. Each is None if unknown."""
    state = inspected.folded
    if state.settings and state.settings.chosen_mode:
        return state.settings.metric, state.settings.chosen_mode
    # An adopted Optuna study says its direction in each result.
    with contextlib.suppress(Damaged, ValueError):
        first_finished = state.statuses.index(Status.FINISHED)
        result = inspected.journal.read(state.outcomes[first_finished]).preview
        if is_trial(result):
            return None, result.get("mode")
    return None, None


def best_in_words(inspected: InspectedRun) -> str | None:
    metric, mode = aim(inspected)
    extremes = _extremes(inspected)
    text = sentences.best(inspected.folded, extremes, mode)
    if text and metric:
        _, id = extremes[1 if mode == "max" else 0]
        best = _RowReader(inspected, names_run=False).current_row(int(id))
        if best.outcome and best.lacks(metric):
            text += f", by its result, as it has no {metric}"
    return text


def _extremes(inspected: InspectedRun) -> list[list[float]]:
    """The lowest and the highest score, each as [score, id].

    They come from `RunState.extremes`, or from the rows where that is outdated.
    """
    state = inspected.folded
    if state.extremes is not None:
        return state.extremes
    metric = state.settings.metric if state.settings else None
    lowest = _ranked(rows(inspected), metric, largest=False, count=1)
    highest = _ranked(rows(inspected), metric, largest=True, count=1)
    return [[row.score(metric), row.id] for row in lowest + highest]


def _ranked(some: Iterable[Row], metric: str | None, largest: bool, count: int) -> list[Row]:
    """The `count` best of the rows that have a score. Of two equal ones, the earlier is better."""
    sign = -1 if largest else 1
    scored = (row for row in some if not math.isnan(row.score(metric)))
    return heapq.nsmallest(count, scored, key=lambda row: (sign * row.score(metric), row.id))


@dataclass
class Selection:
    """The rows that `hpcrun results` was asked for. Can be gone through more than once."""

    runs: Sequence[InspectedRun]
    names_runs: bool = False
    states: Sequence[str] = ()
    sort: str | None = None
    best: int | None = None
    metric: str | None = None
    mode: str | None = None
    warn: Say = lambda text: None

    def __iter__(self) -> Iterator[Row]:
        chosen = self._best(self.best) if self.best else self._rows(*self.runs)
        if self.sort:
            chosen = _sorted(list(chosen), self.sort)
        return iter(chosen)

    def _rows(self, *runs: InspectedRun) -> Iterable[Row]:
        every = itertools.chain.from_iterable(rows(run, self.names_runs) for run in runs)
        return (row for row in every if not self.states or row.state in self.states)

    def _best(self, count: int) -> list[Row]:
        """The `count` best rows. Raises if the runs differ in what is best, or give no score."""
        own_aims = [aim(run) for run in self.runs if run.folded.settings]
        aims = {(self.metric or metric, self.mode or mode or "min") for metric, mode in own_aims}
        if len(aims) > 1:
            raise HpcrunError(
                "These runs differ in --metric or --mode. Give both, to say what is best."
            )
        metric, mode = aims.pop() if aims else (None, None)
        names_seen: set[str] = set()

        def comparable_rows() -> Iterator[Row]:
            for run in self.runs:
                # An evaluation that lacks the run's own metric may be ranked by its result. For any
                # other metric's name, that would compare unlike numbers, or hide a typo.
                takes_results = metric in (aim(run)[0], "result")
                for row in self._rows(run):
                    is_current = row.state != "superseded"
                    has_room = len(names_seen) < _NAMES_SHOWN
                    if isinstance(row.outcome, Finished) and is_current and has_room:
                        names_seen.update(named_values(row.outcome))
                    if takes_results or metric in row.named():
                        yield row

        best = _ranked(comparable_rows(), metric, mode == "max", count)
        if not (best or names_seen):
            best = _ranked(self._rows(*self.runs), metric, mode == "max", count)
            if best:
                self.warn(
                    f"No evaluation has a metric called {metric}, so they are ranked by their "
                    "results."
                )
        self._warn_of_plain_results(best, metric)
        if best or self.states or not any(run.folded.counts()["finished"] for run in self.runs):
            return best
        text = (
            f"No evaluation has a number for {metric or 'its result'}. Name one with --metric NAME."
        )
        if names_seen:
            text += f" There are: {', '.join(sorted(names_seen)[:_NAMES_SHOWN])}."
        raise HpcrunError(text)

    def _warn_of_plain_results(self, best: list[Row], metric: str | None) -> None:
        """Warn if one of the best is ranked by its result, against others that have the metric.

        Such a result may be the metric's value or a penalty, and only the user knows which.
        """
        plain = next((row for row in best if row.lacks(metric)), None)
        if plain is None:
            return
        scored = (row for row in self._rows(*self.runs) if not math.isnan(row.score(metric)))
        if other := next((row for row in scored if not row.lacks(metric)), None):
            kind = "metrics" if metric in other.metrics else "result"
            where = f" of {plain.run}" if plain.run else ""
            self.warn(
                f"Evaluation {plain.id}{where} has no {metric}, so it is ranked by its result. "
                f"To leave out all such, add --metric {kind}.{metric}."
            )


def _sorted(chosen: list[Row], sort: str) -> list[Row]:
    """Sorts by a column: numbers, then text, then what is missing or NaN."""
    name = sort.removeprefix("-")
    table = columns.by_heading([row.parameter_cells() | row.cells() for row in chosen])
    if table and name not in table[0]:
        raise HpcrunError(
            f"There is no column {name!r} to sort by. There are: {', '.join(table[0])}."
        )
    numbers = []
    texts = []
    missing = []
    for row, cells in zip(chosen, table, strict=True):
        value = cells[name]
        number = as_number(value)
        if not math.isnan(number):
            numbers.append((number, row))
        elif value in (None, "NaN"):
            missing.append(row)
        else:
            texts.append((str(value), row))
    descending = sort.startswith("-")
    numbers.sort(key=lambda pair: pair[0], reverse=descending)
    texts.sort(key=lambda pair: pair[0], reverse=descending)
    return [row for _, row in (*numbers, *texts)] + missing
