"""Rows of a table that are probably no rows: one of units under the header, or a total."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence

from hpcrun.model.metrics import as_number
from hpcrun.programs.sweep.rows import TableRow

_TOTAL = re.compile(
    r"(grand |sub-?)?(totals?|sums?|summe|gesamt|averages?|avg|mean)\W*", re.IGNORECASE
)
_NOT_UNITS = {"", "none", "auto", "null", "default", "na", "n/a", "nan"}
_ROWS_LOOKED_AT = 200


def find(rows: Sequence[TableRow]) -> Iterator[tuple[int, str]]:
    """The position of each odd row, and what it looks like."""
    if len(rows) < 2:
        return
    if _begins_with_units(rows):
        yield 0, "units"
    if _ends_in_total(rows):
        yield len(rows) - 1, "a total"


def _begins_with_units(rows: Sequence[TableRow]) -> bool:
    """Whether the first row has words, and no number, above the columns of numbers."""
    first, *below = (row.values for row in rows[:_ROWS_LOOKED_AT])
    above_numbers = []
    for name, cell in first.items():
        if all(_is_number(values.get(name, "")) for values in below):
            above_numbers.append(cell)
    if any(map(_is_number, above_numbers)):
        return False
    return any(cell.lower() not in _NOT_UNITS for cell in above_numbers)


def _ends_in_total(rows: Sequence[TableRow]) -> bool:
    """Whether the last row is labelled as a total, or has sums beside a label or an empty cell."""
    *above, last = (row.values for row in rows[-_ROWS_LOOKED_AT:])
    numeric_columns = [name for name, cell in last.items() if _is_number(cell)]
    if not numeric_columns:
        return False
    # "mean" may be a setting too, so most such words count only where they stand out.
    labels = {name: cell for name, cell in last.items() if _TOTAL.fullmatch(cell)}
    for name, label in labels.items():
        cells_above = [values.get(name, "") for values in above]
        if _stands_out(label, cells_above):
            return True
    row_before = above[-1]
    has_gap = any(not cell and row_before.get(name) for name, cell in last.items())
    if not (labels or has_gap):
        return False
    return len(rows) > 2 and _are_sums(rows, numeric_columns)


def _are_sums(rows: Sequence[TableRow], names: list[str]) -> bool:
    """Whether the last row holds the sum of each of these columns."""
    sums = dict.fromkeys(names, 0.0)
    for row in itertools.islice(rows, len(rows) - 1):
        for name in names:
            sums[name] += as_number(row.values.get(name))
    last = rows[-1].values
    return all(math.isclose(as_number(last[name]), sums[name], rel_tol=1e-4) for name in names)


def _stands_out(label: str, above: list[str]) -> bool:
    """Whether the word can only mean a total, stands under numbers, or alone has a capital."""
    if label.lower().startswith(("total", "grand")) or all(map(_is_number, above)):
        return True
    others_have_capitals = any(cell[:1].isupper() for cell in above)
    return label[0].isupper() and not others_have_capitals


def _is_number(cell: str) -> bool:
    """Whether the cell is a number, with a decimal point or a decimal comma."""
    return not math.isnan(as_number(cell.replace(",", ".")))
