"""A run as a pandas table."""

import re
from typing import Any

from hpcrun.model.errors import HpcrunError
from hpcrun.views.results import Row, Selection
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
        records = [_with_parameters(step.columns(), step.row) for step in steps(selection)]
    else:
        records = [_with_parameters(row.columns(), row) for row in selection]
    frame = pandas.DataFrame(records, columns=None if records else ["id", "step" if by_step else "state"])
    values_are_text = bool(standing.folded.settings and standing.folded.settings.sweep)
    for name in frame.columns.difference(["state", "error", "stop_reason", "directory"]):
        cells = [record.get(name) for record in records]
        texts = {cell for cell in cells if isinstance(cell, str) and cell}
        are_numbers = all(text in _NOT_FINITE or (values_are_text and _is_number(text)) for text in texts)
        if texts and are_numbers and len(set(map(_number, texts))) == len(texts):  # 3.1 and 3.10 are two versions
            frame[name] = pandas.Series([_number(cell) if isinstance(cell, str) else cell for cell in cells])
    return frame


def _with_parameters(columns: dict[str, Any], row: Row | None) -> dict[str, Any]:
    return columns | {name: value for name, value in (row.parameters() if row else {}).items() if name not in columns}


def _is_number(text: str) -> bool:
    """Not one with zeros in front, such as 007, which is a name."""
    return bool(re.fullmatch(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?", text))


def _number(text: str) -> float | None:
    return None if not text else int(text) if text.lstrip("+-").isdecimal() else float(text)
