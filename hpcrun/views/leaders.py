"""Which evaluations did best, and with which parameters."""

import math
from collections import defaultdict
from typing import Any

from hpcrun.model.metrics import as_number
from hpcrun.views.results import Row, Selection, aim, rows
from hpcrun.views.status import Standing

_SHOWN = 10
_MOST_POINTS = 5000
_MOST_PARAMETERS = 12
_MOST_CHOICES = 20


class Leaders:
    """What the report says of a search."""

    def __init__(self, standing: Standing) -> None:
        self.metric, mode = aim(standing)
        self.mode, self.has_aim = mode or "min", mode is not None
        stride = 1 + len(standing.folded.statuses) // _MOST_POINTS
        scored = [row for row in rows(standing) if row.id % stride == 0 and not math.isnan(row.score(self.metric))]
        self.best: list[Row] = list(Selection([standing], best=_SHOWN)) if scored else []
        self.drawn = [*self.best, *(row for row in scored if row not in self.best)]
        values: defaultdict[str, set[str]] = defaultdict(set)
        for row in self.drawn:
            for name, value in row.parameters().items():
                values[name].add(str(value))
        self.varying = [name for name, seen in values.items() if len(seen) > 1][:_MOST_PARAMETERS]

    def points(self, name: str) -> list[tuple[Any, Row]]:
        """A parameter's value in each evaluation: all numbers, or all text. Empty if it has too many texts to draw."""
        pairs = [(value, row) for row in self.drawn if (value := row.parameters().get(name)) is not None]
        if all(not isinstance(value, bool) and math.isfinite(as_number(value)) for value, _ in pairs):
            return [(as_number(value), row) for value, row in pairs]
        texts = [(str(value), row) for value, row in pairs]
        return texts if len({text for text, _ in texts}) <= _MOST_CHOICES else []
