"""What evaluations, and the script itself, have reported at each step."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from hpcrun.model import records as r
from hpcrun.model.metrics import Metrics, strict
from hpcrun.views.results import Row, Selection
from hpcrun.views.status import Standing


class Step(NamedTuple):
    run: str | None
    row: Row | None  # None for the script's own
    number: int
    metrics: Metrics

    def as_json(self) -> dict[str, Any]:
        place = {"id": self.row and self.row.id, "step": self.number}
        metrics = {name: strict(value) for name, value in self.metrics.items()}
        return ({"run": self.run} if self.run else {}) | place | {"metrics": metrics}

    def columns(self) -> dict[str, Any]:
        flat = self.as_json()
        metrics = flat.pop("metrics")
        return flat | {f"metrics.{name}" if name in flat else name: value for name, value in metrics.items()}


def steps(selection: Selection) -> list[Step]:
    """The script's own, then those of the selected evaluations. Superseded ones only if they are asked for."""
    curves = {str(one.run) if selection.names_runs else None: _curves(one) for one in selection.standings}
    found = []
    if not (selection.states or selection.best):
        found += [Step(run, None, *step) for run, its in curves.items() for step in its.get(None, {}).items()]
    for row in selection:
        if row.state != "superseded" or selection.states:
            found += [Step(row.run, row, *step) for step in curves[row.run].get(row.position, {}).items()]
    return found


def _curves(standing: Standing) -> dict[int | None, dict[int, Metrics]]:
    """By the position of each submission, and by step. What a resume has repeated counts once."""
    reports: defaultdict[int, list[r.Reported]] = defaultdict(list)
    own: list[r.ScriptReported] = []
    for _, record in standing.journal.scan():
        if isinstance(record, r.Reported):
            kept = reports[record.submission]
            while kept and kept[-1].number >= record.number:
                kept.pop()
            kept.append(record)
        elif isinstance(record, r.ScriptReported):
            while own and own[-1].step > record.step:
                own.pop()
            own.append(record)
    return {None: dict(_joined(own))} | {position: dict(_joined(kept)) for position, kept in reports.items()}


def _joined(reports: Iterable[r.Reported | r.ScriptReported]) -> Iterator[tuple[int, Metrics]]:
    for step, of_step in itertools.groupby(reports, lambda report: report.step):
        yield step, {name: value for report in of_step for name, value in report.metrics.items()}
