"""A run as a pandas table."""

import re
from typing import Any

from hpcrun.model.errors import HpcrunError
from hpcrun.views.columns import by_heading
from hpcrun.views.results import Selection
from hpcrun.views.status import Standing
from hpcrun.views.steps import steps

_NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # as JSON has them


def to_frame(standing: Standing, by_step: bool) -> Any:
    try:
        import pandas
    except ImportError:
        raise HpcrunError('to_pandas() needs pandas: pip install "hpcrun-checkpoint[pandas]"') from None
    selection = Selection([standing])
    if by_step:
        cells = [step.cells() | (step.row.parameter_cells() if step.row else {}) for step in steps(selection)]
    else:
        cells = [row.cells() | row.parameter_cells() for row in selection]
    records = by_heading(cells)
    frame = pandas.DataFrame(records, columns=None if records else ["id", "step" if by_step else "state"])
    values_are_text = bool(standing.folded.settings and standing.folded.settings.sweep)
    for name in frame.columns.difference(["state", "error", "stop_reason", "directory"]):
        column = [record[name] for record in records]
        texts = {cell for cell in column if isinstance(cell, str) and cell}
        are_numbers = all(text in _NOT_FINITE or (values_are_text and _is_number(text)) for text in texts)
        if texts and are_numbers and len(set(map(_number, texts))) == len(texts):  # 3.1 and 3.10 are two versions
            frame[name] = pandas.Series([_number(cell) if isinstance(cell, str) else cell for cell in column])
    return frame


def _is_number(text: str) -> bool:
    """Not one with zeros in front, such as 007, which is a name."""
    return bool(re.fullmatch(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?", text))


def _number(text: str) -> float | None:
    return None if not text else int(text) if text.lstrip("+-").isdecimal() else float(text)
