"""An evaluation as the planner sees it."""

from dataclasses import dataclass
from typing import Any

from hpcrun.model.resources import Need

# A candidate's preview, flattened: a number or a text for each path, such as "/layers/0".
Fields = dict[str, float | str]

MOST_FIELDS = 24
_LARGEST_NUMBER = 1e100  # beyond this, the squares in a fit could overflow


@dataclass(slots=True, eq=False)
class Evaluation:
    """What the planner needs to estimate an evaluation's duration, and to find room for it."""

    id: int
    kind: str = ""  # its function's name; durations are learned for each kind
    cost: float | None = None  # the user's hint
    preview: Any = None  # its candidate as JSON
    pool: int = 0
    banked_s: float = 0.0  # the work that its checkpoints hold
    at_least_s: float = 0.0  # the most work that an interrupted try reached, so a lower bound
    begun: bool = False  # it has had a try, in this attempt or an earlier one
    need: Need | None = None  # None where slots are equal, and each evaluation takes one
    failed_on: frozenset[int] = frozenset()  # the nodes on which it has failed in this attempt
    _fields: Fields | None = None

    @property
    def cores(self) -> int:
        return self.need.cores if self.need else 1

    @property
    def fields(self) -> Fields:
        if self._fields is None:
            self._fields = {}
            _flatten(self.preview, "", self._fields)
        return self._fields


def _flatten(value: Any, path: str, into: Fields) -> None:
    if isinstance(value, (dict, list)):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in items:
            if len(into) >= MOST_FIELDS:
                break
            _flatten(item, f"{path}/{key}", into)
    else:
        into[path] = _number_or_text(value)


def _number_or_text(value: Any) -> float | str:
    if value is None or isinstance(value, bool):
        return str(value)
    try:
        number = float(value)  # a table's numbers come as text
    except (ValueError, OverflowError):
        return str(value)
    return number if abs(number) < _LARGEST_NUMBER else str(value)
