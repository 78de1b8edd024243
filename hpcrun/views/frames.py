"""A run as a pandas table."""

import re
from typing import Any

from hpcrun.model.errors import HpcrunError
from hpcrun.views.columns import Cells, by_heading
from hpcrun.views.results import Selection
from hpcrun.views.status import InspectedRun
from hpcrun.views.steps import steps

_NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # as the JSON of a row spells them
_ALWAYS_TEXT = ["state", "error", "stop_reason", "directory"]


def to_frame(inspected: InspectedRun, by_step: bool) -> Any:
    try:
        import pandas
    except ImportError:
        raise HpcrunError(
            'to_pandas() needs pandas: pip install "hpcrun-checkpoint[pandas]"'
        ) from None
    records = by_heading(_cells(Selection([inspected]), by_step))
    if not records:
        return pandas.DataFrame(records, columns=["id", "step" if by_step else "state"])
    frame = pandas.DataFrame(records)
    settings = inspected.folded.settings
    is_sweep = bool(settings and settings.sweep)
    for name in frame.columns.difference(_ALWAYS_TEXT):
        column = [record[name] for record in records]
        if _holds_numbers_as_text(column, is_sweep):
            numbers = [_number(cell) if isinstance(cell, str) else cell for cell in column]
            frame[name] = pandas.Series(numbers)
    return frame


def _cells(selection: Selection, by_step: bool) -> list[Cells]:
    if not by_step:
        return [row.cells() | row.parameter_cells() for row in selection]
    return [
        step.cells() | (step.row.parameter_cells() if step.row else {}) for step in steps(selection)
    ]


def _holds_numbers_as_text(column: list[Any], is_sweep: bool) -> bool:
    """Whether the column's texts all stand for numbers, and so should be converted.

    A sweep's parameters are all text. In other runs, only NaN and the infinities are.
    """
    texts = {cell for cell in column if isinstance(cell, str) and cell}
    if not texts:
        return False
    for text in texts:
        if text not in _NOT_FINITE and not (is_sweep and _is_number(text)):
            return False
    # Two texts with the same value, such as 3.1 and 3.10, are versions and not numbers.
    return len({_number(text) for text in texts}) == len(texts)


def _is_number(text: str) -> bool:
    """Whether the text spells a number. One with zeros in front, such as 007, is a name."""
    return bool(re.fullmatch(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?", text))


def _number(text: str) -> float | None:
    if not text:
        return None
    return int(text) if text.lstrip("+-").isdecimal() else float(text)
