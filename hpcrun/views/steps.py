"""What evaluations, and the script itself, have reported at each step."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from hpcrun.model import records as r
from hpcrun.model.metrics import Metrics, strict
from hpcrun.views.columns import Cells, Column
from hpcrun.views.results import Row, Selection
from hpcrun.views.status import Standing

Curve = list[tuple[int, Metrics]]  # by step


class Step(NamedTuple):
    run: str | None
    row: Row | None  # None for the script's own
    number: int
    metrics: Metrics

    def as_json(self) -> dict[str, Any]:
        place = {"id": self.row and self.row.id, "step": self.number}
        metrics = {name: strict(value) for name, value in self.metrics.items()}
        return ({"run": self.run} if self.run else {}) | place | {"metrics": metrics}

    def cells(self) -> Cells:
        fields = self.as_json()
        metrics = {Column(name, "metrics"): value for name, value in fields.pop("metrics").items()}
        return {Column(name): value for name, value in fields.items()} | metrics


def steps(selection: Selection) -> list[Step]:
    """The script's own, then those of the selected evaluations. Superseded ones only if they are asked for."""
    curves = {str(one.run) if selection.names_runs else None: _curves(one) for one in selection.standings}
    found = []
    if not (selection.states or selection.best):
        found += [Step(run, None, *step) for run, its in curves.items() for step in its[None]]
    for row in selection:
        if row.state != "superseded" or selection.states:
            found += [Step(row.run, row, *step) for step in curves[row.run].get(row.position, ())]
    return found


def _curves(standing: Standing) -> dict[int | None, Curve]:
    """By the position of each submission. What a resume has repeated counts once."""
    reports: defaultdict[int, list[r.Reported]] = defaultdict(list)
    own: Curve = []
    seen: set[str] = set()  # the script's metrics in the attempt at hand
    for _, record in standing.journal.scan():
        if isinstance(record, r.Reported):
            kept = reports[record.submission]
            while kept and kept[-1].number >= record.number:
                kept.pop()
            kept.append(record)
        elif isinstance(record, r.Segment):
            seen = set()
        elif isinstance(record, r.ScriptReported):
            if not seen and own[:1] == [(record.step, record.metrics)]:  # the script runs from its top
                own.clear()
            for name in record.metrics.keys() - seen:
                _take_back(own, name, record.step)
            seen.update(record.metrics)
            own.append((record.step, dict(record.metrics)))
    curves: dict[int | None, Curve] = {None: _joined(own)}
    for position, kept in reports.items():
        curves[position] = _joined((one.step, one.metrics) for one in kept)
    return curves


def _take_back(own: Curve, name: str, first: int) -> None:
    """A new attempt reports this metric from step `first` on. Steps may begin anew, as for each fold."""
    later = math.inf
    for step, metrics in reversed(own):
        if name in metrics:
            if not first <= step < later:
                return
            later = step
            del metrics[name]


def _joined(reports: Iterable[tuple[int, Metrics]]) -> Curve:
    groups = itertools.groupby((report for report in reports if report[1]), lambda report: report[0])
    return [(step, {name: value for _, metrics in group for name, value in metrics.items()}) for step, group in groups]
