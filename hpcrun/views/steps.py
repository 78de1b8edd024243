"""What evaluations, and the script itself, have reported at each step."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from hpcrun.model import records as r
from hpcrun.model.metrics import Metrics, strict
from hpcrun.views.columns import Cells, Column
from hpcrun.views.results import Row, Selection
from hpcrun.views.status import InspectedRun

Curve = list[tuple[int, Metrics]]  # each step's number, and what was reported at it


class ReportedStep(NamedTuple):
    """One row of `results --steps`."""

    run: str | None
    row: Row | None  # None for a step of the script itself
    number: int
    metrics: Metrics

    def as_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"run": self.run} if self.run else {}
        fields["id"] = self.row and self.row.id
        fields["step"] = self.number
        fields["metrics"] = {name: strict(value) for name, value in self.metrics.items()}
        return fields

    def cells(self) -> Cells:
        fields = self.as_json()
        metrics = {Column(name, "metrics"): value for name, value in fields.pop("metrics").items()}
        return {Column(name): value for name, value in fields.items()} | metrics


def steps(selection: Selection) -> list[ReportedStep]:
    """The script's own steps, then those of the selected evaluations.

    Superseded evaluations are left out unless they are asked for.
    """
    curves_by_run = {}
    for inspected in selection.runs:
        run = str(inspected.run) if selection.names_runs else None
        curves_by_run[run] = _curves(inspected)

    found = []
    if not (selection.states or selection.best):
        for run, curves in curves_by_run.items():
            found += [ReportedStep(run, None, *step) for step in curves[None]]
    for row in selection:
        if row.state != "superseded" or selection.states:
            curve = curves_by_run[row.run].get(row.position, ())
            found += [ReportedStep(row.run, row, *step) for step in curve]
    return found


def _curves(inspected: InspectedRun) -> dict[int | None, Curve]:
    """Each evaluation's curve by the position of its submission, and the script's under None.

    Steps that a resume has repeated count once.
    """
    reports: defaultdict[int, list[r.Reported]] = defaultdict(list)
    own: Curve = []
    seen: set[str] = set()  # the script's metrics in the attempt at hand
    for _, record in inspected.journal.scan():
        if isinstance(record, r.Reported):
            kept = reports[record.submission]
            while kept and kept[-1].number >= record.number:
                kept.pop()
            kept.append(record)
        elif isinstance(record, r.Segment):
            seen = set()
        elif isinstance(record, r.ScriptReported):
            repeats_first_step = own[:1] == [(record.step, record.metrics)]
            if repeats_first_step and not seen:  # this attempt runs the script from its top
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
    """Removes the values of a metric that a new attempt reports again, from step `first` on.

    A script may count its steps anew, as for each fold of a cross-validation. So this goes back
    only to where the count last began.
    """
    later = math.inf
    for step, metrics in reversed(own):
        if name in metrics:
            if not first <= step < later:
                return
            later = step
            del metrics[name]


def _joined(reports: Iterable[tuple[int, Metrics]]) -> Curve:
    """Joins consecutive reports that are for the same step."""
    curve: Curve = []
    last_step = None
    for step, metrics in reports:
        if not metrics:
            continue
        if step != last_step:
            joined: Metrics = {}
            curve.append((step, joined))
            last_step = step
        joined.update(metrics)
    return curve
