"""Which evaluations did best, and with which parameters."""

import math
from collections import defaultdict
from typing import Any

from hpcrun.model.metrics import as_number
from hpcrun.views.results import Row, Selection, aim, rows
from hpcrun.views.status import InspectedRun

_BEST_SHOWN = 10
_MOST_POINTS = 5000
_MOST_PARAMETERS = 12
_MOST_CHOICES = 20  # a parameter with more different texts than this is not drawn


class Leaders:
    """What the report says of a search: its best evaluations, and the parameters that vary."""

    def __init__(self, inspected: InspectedRun) -> None:
        self.metric, mode = aim(inspected)
        self.mode = mode or "min"
        self.has_aim = mode is not None

        stride = 1 + len(inspected.folded.statuses) // _MOST_POINTS
        sample = (row for row in rows(inspected) if row.id % stride == 0)
        scored = [row for row in sample if not math.isnan(row.score(self.metric))]
        self.best: list[Row] = list(Selection([inspected], best=_BEST_SHOWN)) if scored else []
        self.drawn = self.best + [row for row in scored if row not in self.best]

        values: defaultdict[str, set[str]] = defaultdict(set)
        for row in self.drawn:
            for name, value in row.parameters().items():
                values[name].add(str(value))
        self.varying = [name for name, seen in values.items() if len(seen) > 1][:_MOST_PARAMETERS]

    def points(self, name: str) -> list[tuple[Any, Row]]:
        """A parameter's value in each drawn evaluation: all numbers, or all text.

        Empty if there are too many different texts to draw.
        """
        pairs = [(row.parameters().get(name), row) for row in self.drawn]
        pairs = [(value, row) for value, row in pairs if value is not None]
        if all(_is_finite_number(value) for value, _ in pairs):
            return [(as_number(value), row) for value, row in pairs]
        texts = [(str(value), row) for value, row in pairs]
        choices = {text for text, _ in texts}
        return texts if len(choices) <= _MOST_CHOICES else []


def _is_finite_number(value: Any) -> bool:
    return not isinstance(value, bool) and math.isfinite(as_number(value))
