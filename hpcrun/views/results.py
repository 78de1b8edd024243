"""A run's evaluations, as rows. Runs none of the user's code."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hpcrun.model.errors import Damaged, HpcrunError
from hpcrun.model.metrics import as_number, score, strict
from hpcrun.model.records import Errored, Finished, Outcome, Submitted
from hpcrun.model.state import ROW_ORDER, Status, Unfinished
from hpcrun.views.status import Standing

LAST_COLUMNS = ("steps", "error", "stop_reason", "tries", "seconds", "cpu_seconds", "peak_memory")


@dataclass
class Row:
    """One evaluation, with whichever of its records could be read."""

    id: int
    state: str
    folder: str
    submitted: Submitted | None
    outcome: Outcome | None
    begun: Unfinished

    @property
    def metrics(self) -> dict[str, float]:
        return (self.outcome if isinstance(self.outcome, Finished) else self.begun).metrics or {}

    def columns(self) -> dict[str, Any]:
        """One for each parameter and metric. A name that is taken gets its kind in front."""
        fields = self.as_json()
        flat = {"id": self.id, "state": self.state}
        for kind in ("candidate", "metrics", "result"):
            value = fields.get(f"{kind}_repr", fields[kind])
            if not isinstance(value, dict):
                flat |= {} if value is None else {kind: value}
            elif kind != "result" or value != fields["metrics"]:
                flat |= {
                    f"{kind}.{name}" if name in flat or name in fields else name: item for name, item in value.items()
                }
        return flat | {name: fields[name] for name in LAST_COLUMNS}

    def score(self, metric: str | None) -> float:
        """The metric's last value, else a result that is one number. NaN if there is none."""
        if not isinstance(self.outcome, Finished) or self.state == "superseded":
            return math.nan
        return score(self.outcome, metric)

    def as_json(self) -> dict[str, Any]:
        finished = self.outcome if isinstance(self.outcome, Finished) else None
        row: dict[str, Any] = {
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
        }
        for name, record in (("candidate_repr", self.submitted), ("result_repr", finished)):
            if record and record.text is not None:
                row[name] = record.text
        return row


def rows(standing: Standing) -> Iterator[Row]:
    """In order of id, or of a sweep's table. Superseded evaluations come just before the one that took their id."""
    state = standing.folded

    def read(position: int) -> Any:
        with contextlib.suppress(Damaged):
            return standing.journal.read(position) if position else None

    earlier = defaultdict(list)
    ids = (id for first, end in state.rewinds for id in range(first, end))
    for id, submission, outcome in zip(ids, state.superseded[::2], state.superseded[1::2], strict=True):
        earlier[id].append((submission, outcome))
    arranged = [id for first, end in state.facts.get(ROW_ORDER, ()) for id in range(first, end)]
    every = range(max(len(state.statuses), max(earlier, default=-1) + 1))
    for id in dict.fromkeys([*arranged, *every]) if arranged else every:
        for era, (submission, outcome) in enumerate(earlier.get(id, ())):
            yield Row(id, "superseded", state.folder(id, era), read(submission), read(outcome), Unfinished())
        if id < len(state.statuses) and state.statuses[id] != Status.REMOVED:
            submitted, ended = read(state.submissions[id]), read(state.outcomes[id])
            lost = state.outcomes[id] and not (submitted and ended)
            name = "pending" if lost else Status(state.statuses[id]).name.lower()
            yield Row(
                id, name, state.folder(id), submitted, None if lost else ended, state.begun.get(id) or Unfinished()
            )


@dataclass
class Selection:
    """The rows that `hpcrun results` was asked for. Can be gone through more than once."""

    standing: Standing
    states: Sequence[str] = ()
    sort: str | None = None
    best: int | None = None
    metric: str | None = None
    mode: str | None = None

    def __iter__(self) -> Iterator[Row]:
        chosen = (row for row in rows(self.standing) if not self.states or row.state in self.states)
        picked = self._best(chosen) if self.best else chosen
        return iter(self._sorted(list(picked), self.sort) if self.sort else picked)

    def _best(self, chosen: Iterator[Row]) -> list[Row]:
        settings = self.standing.folded.settings
        metric = self.metric or (settings.metric if settings else None)
        largest = (self.mode or (settings and settings.mode)) == "max"
        scored = [row for row in chosen if not math.isnan(row.score(metric))]
        if not scored and self.standing.folded.counts()["finished"] and not self.states:
            raise HpcrunError(f"No evaluation has a number for {metric or 'its result'}. Name one with --metric NAME.")
        return sorted(scored, key=lambda row: row.score(metric), reverse=largest)[: self.best]

    @staticmethod
    def _sorted(chosen: list[Row], sort: str) -> list[Row]:
        """Numbers, then text, then what is missing or NaN."""
        name, columns = sort.removeprefix("-"), [row.columns() for row in chosen]
        if chosen and not any(name in row for row in columns):
            known = ", ".join(dict.fromkeys(name for row in columns for name in row))
            raise HpcrunError(f"There is no column {name!r} to sort by. There are: {known}.")
        numbers, texts, rest = [], [], []
        for row, value in zip(chosen, (row.get(name) for row in columns), strict=True):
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
