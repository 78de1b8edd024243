"""A run's evaluations, as rows. Runs none of the user's code."""

import contextlib
import heapq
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
from hpcrun.model.state import Status, Unfinished
from hpcrun.model.text import Say
from hpcrun.views import columns, sentences
from hpcrun.views.columns import Cells, Column
from hpcrun.views.status import Standing

_NAMES_SHOWN = 20
_LONGEST_LIST = 16  # whose items count as parameters


@dataclass
class Row:
    """One evaluation, with whichever of its records could be read."""

    id: int
    state: str
    folder: str
    submitted: Submitted | None
    outcome: Outcome | None
    begun: Unfinished
    position: int = 0  # of its submission in the journal
    directory: str | None = None  # its folder, if it has one on this machine
    run: str | None = None  # where several are listed together

    @property
    def metrics(self) -> dict[str, float]:
        return (self.outcome if isinstance(self.outcome, Finished) else self.begun).metrics or {}

    def cells(self) -> Cells:
        """One for each parameter and metric."""
        fields = self.as_json()
        cells = {Column(name): fields[name] for name in ("run", "id", "state") if name in fields}
        if is_trial(result := fields["result"]) and isinstance(fields["candidate"], dict):
            fields["candidate"] = fields["candidate"] | result["params"]
            fields["result"] = {name: value for name, value in result.items() if name != "params"}
        for kind in ("candidate", "metrics", "result"):
            if isinstance(value := fields.get(f"{kind}_repr", fields[kind]), dict):
                cells |= {Column(name, kind): item for name, item in value.items()}
            elif value is not None:
                cells[Column(kind)] = value
        return cells | {Column(name): fields[name] for name in columns.LAST}

    def parameter_cells(self) -> Cells:
        return {
            Column(name, "" if name == "candidate" else "candidate"): value for name, value in self.parameters().items()
        }

    def parameters(self) -> dict[str, Any]:
        """The candidate's plain parts, as far as they are on record as JSON; of a trial, what was suggested to it."""
        result = self.outcome.preview if isinstance(self.outcome, Finished) else None
        candidate = result["params"] if result and is_trial(result) else self.submitted and self.submitted.preview
        return dict(_flattened("" if isinstance(candidate, dict) else "candidate", candidate))

    def score(self, metric: str | None) -> float:
        """The metric's last value, else a result that is one number. NaN if there is none."""
        if not isinstance(self.outcome, Finished) or self.state == "superseded":
            return math.nan
        if metric and metric not in named_values(self.outcome) and metric in (by_heading := self.named()):
            return as_number(by_heading[metric])
        return score(self.outcome, metric)

    def named(self) -> dict[str, Any]:
        """Its metrics and the parts of its result, by name and also as `metrics.NAME` and `result.NAME`."""
        if not isinstance(finished := self.outcome, Finished):
            return {}
        kinds = {"metrics": finished.metrics, "result": finished.preview}
        parts = {kind: its for kind, its in kinds.items() if isinstance(its, dict)}
        return {f"{kind}.{name}": parts[kind][name] for kind in parts for name in parts[kind]} | named_values(finished)

    def as_json(self) -> dict[str, Any]:
        finished = self.outcome if isinstance(self.outcome, Finished) else None
        row: dict[str, Any] = ({"run": self.run} if self.run else {}) | {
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
        }
        for name, record in (("candidate_repr", self.submitted), ("result_repr", finished)):
            if record and record.text is not None:
                row[name] = record.text
        return row


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flattened(f"{name}.{key}" if name else key, item)
    elif isinstance(value, list) and len(value) <= _LONGEST_LIST:
        for index, item in enumerate(value):
            yield from _flattened(f"{name}[{index}]", item)
    elif value is not None:
        yield name, value


def rows(standing: Standing, names_run: bool = False) -> Iterator[Row]:
    """In order of id, or of a sweep's table. Superseded evaluations come just before the one that took their id."""
    state = standing.folded

    def read(position: int) -> Any:
        with contextlib.suppress(Damaged):
            return standing.journal.read(position) if position else None

    folders = standing.run.root / "evaluations"
    run = str(standing.run) if names_run else None
    present = set(os.listdir(folders)) if folders.is_dir() and not standing.download else set()

    def row(id: int, name: str, folder: str, position: int, submitted: Any, outcome: Any, begun: Unfinished) -> Row:
        directory = str(folders / folder) if folder in present else None
        return Row(id, name, folder, submitted, outcome, begun, position, directory, run)

    earlier = defaultdict(list)
    ids = (id for first, end in state.rewinds for id in range(first, end))
    for id, submission, outcome in zip(ids, state.superseded[::2], state.superseded[1::2], strict=True):
        earlier[id].append((submission, outcome))
    arranged = row_order(state.facts)
    every = range(max(len(state.statuses), max(earlier, default=-1) + 1))
    for id in dict.fromkeys([*arranged, *every]) if arranged else every:
        for era, (submission, outcome) in enumerate(earlier.get(id, ())):
            yield row(
                id, "superseded", state.folder(id, era), submission, read(submission), read(outcome), Unfinished()
            )
        if id < len(state.statuses) and state.statuses[id] != Status.REMOVED:
            submitted, ended = read(state.submissions[id]), read(state.outcomes[id])
            lost = state.outcomes[id] and not (submitted and ended)
            name = "pending" if lost else Status(state.statuses[id]).name.lower()
            begun = state.begun.get(id) or Unfinished()
            yield row(id, name, state.folder(id), state.submissions[id], submitted, None if lost else ended, begun)


def aim(standing: Standing) -> tuple[str | None, str | None]:
    """The run's metric, and whether `min` or `max` is better if anyone has said so. An adopted study says it itself."""
    state = standing.folded
    if state.settings and state.settings.chosen_mode:
        return state.settings.metric, state.settings.chosen_mode
    with contextlib.suppress(Damaged, ValueError):
        result = standing.journal.read(state.outcomes[state.statuses.index(Status.FINISHED)]).preview
        return None, result.get("mode") if is_trial(result) else None
    return None, None


def best_in_words(standing: Standing) -> str | None:
    return sentences.best(standing.folded, _extremes(standing), aim(standing)[1])


def _extremes(standing: Standing) -> list[list[float]]:
    """As `RunState.extremes`, worked out anew where those are outdated."""
    if (known := standing.folded.extremes) is not None:
        return known
    metric = standing.folded.settings.metric if standing.folded.settings else None
    ends = [_ranked(rows(standing), metric, largest, 1) for largest in (False, True)]
    return [[row.score(metric), row.id] for end in ends for row in end]


def _ranked(some: Iterable[Row], metric: str | None, largest: bool, count: int) -> list[Row]:
    scored = (row for row in some if not math.isnan(row.score(metric)))
    return heapq.nsmallest(
        count, scored, key=lambda row: (-row.score(metric) if largest else row.score(metric), row.id)
    )


@dataclass
class Selection:
    """The rows that `hpcrun results` was asked for. Can be gone through more than once."""

    standings: Sequence[Standing]
    names_runs: bool = False
    states: Sequence[str] = ()
    sort: str | None = None
    best: int | None = None
    metric: str | None = None
    mode: str | None = None
    warn: Say = lambda text: None

    def __iter__(self) -> Iterator[Row]:
        every = (row for standing in self.standings for row in rows(standing, self.names_runs))
        chosen = (row for row in every if not self.states or row.state in self.states)
        picked = self._best(chosen, self.best) if self.best else chosen
        return iter(self._sorted(list(picked), self.sort) if self.sort else picked)

    def _best(self, chosen: Iterator[Row], count: int) -> list[Row]:
        known = [aim(standing) for standing in self.standings if standing.folded.settings]
        aims = {(self.metric or metric, self.mode or mode or "min") for metric, mode in known}
        if len(aims) > 1:
            raise HpcrunError("These runs differ in --metric or --mode. Give both, to say what is best.")
        metric, mode = aims.pop() if aims else (None, None)
        # A result may stand in for the run's own metric. For any other name, that would hide a typo.
        is_the_runs = all(metric == its for its, _ in known)
        names: set[str] = set()

        def counts(row: Row) -> bool:
            if isinstance(row.outcome, Finished) and len(names) < _NAMES_SHOWN:
                names.update(named_values(row.outcome))
            return is_the_runs or not (its := row.named()) or metric in its

        best = _ranked(filter(counts, chosen), metric, mode == "max", count)
        if not best and not self.states and any(one.folded.counts()["finished"] for one in self.standings):
            there = f" There are: {', '.join(sorted(names)[:_NAMES_SHOWN])}." if names else ""
            raise HpcrunError(
                f"No evaluation has a number for {metric or 'its result'}. Name one with --metric NAME.{there}"
            )
        if best and not (is_the_runs or names) and metric != "result":
            self.warn(f"No evaluation has a metric called {metric}, so they are ranked by their results.")
        return best

    @staticmethod
    def _sorted(chosen: list[Row], sort: str) -> list[Row]:
        """Numbers, then text, then what is missing or NaN."""
        name, table = (
            sort.removeprefix("-"),
            columns.by_heading([row.parameter_cells() | row.cells() for row in chosen]),
        )
        if table and name not in table[0]:
            raise HpcrunError(f"There is no column {name!r} to sort by. There are: {', '.join(table[0])}.")
        numbers, texts, rest = [], [], []
        for row, value in zip(chosen, (cells[name] for cells in table), strict=True):
            if not math.isnan(number := as_number(value)):
                numbers.append((number, row))
            elif value in (None, "NaN"):
                rest.append(row)
            else:
                texts.append((str(value), row))
        descending = name != sort
        numbers.sort(key=lambda pair: pair[0], reverse=descending)
        texts.sort(key=lambda pair: pair[0], reverse=descending)
        return [row for _, row in (*numbers, *texts)] + rest
