"""Rows of a table that are probably no rows: one of units under the header, or a total."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence

from hpcrun.model.metrics import as_number
from hpcrun.programs.table import TableRow

_TOTAL = re.compile(r"(grand |sub-?)?(totals?|sums?|summe|gesamt|averages?|avg|mean)\W*", re.IGNORECASE)
_NOT_UNITS = {"", "none", "auto", "null", "default", "na", "n/a", "nan"}
_LOOKED_AT = 200


def find(rows: Sequence[TableRow]) -> Iterator[tuple[int, str]]:
    """The position of each, and what it looks like."""
    if len(rows) < 2:
        return
    first, last = rows[0].values, rows[-1].values
    numeric = [name for name in first if all(_is_number(row.values.get(name)) for row in rows[1:_LOOKED_AT])]
    under_header = [first[name] for name in numeric]
    if not any(map(_is_number, under_header)) and any(cell.lower() not in _NOT_UNITS for cell in under_header):
        yield 0, "units"
    numbers = [name for name in last if _is_number(last[name])]
    if not numbers:
        return
    # "mean" may be a setting too, so most such words count only where they stand out.
    labels = [name for name, cell in last.items() if _TOTAL.fullmatch(cell)]
    is_labelled = any(last[name].lower().startswith(("total", "grand")) or _breaks(rows, name) for name in labels)
    has_gap = any(not cell and rows[-2].values.get(name) for name, cell in last.items())
    if is_labelled or ((labels or has_gap) and len(rows) > 2 and all(_is_sum(rows, name) for name in numbers)):
        yield len(rows) - 1, "a total"


def _is_sum(rows: Sequence[TableRow], name: str) -> bool:
    above = (as_number(row.values.get(name)) for row in itertools.islice(rows, len(rows) - 1))
    return math.isclose(as_number(rows[-1].values[name]), sum(above), rel_tol=1e-4)


def _breaks(rows: Sequence[TableRow], name: str) -> bool:
    """Whether the last row's word stands under numbers, or has a capital under names that have none."""
    above = [row.values.get(name, "") for row in rows[-_LOOKED_AT:-1]]
    return all(map(_is_number, above)) or (
        rows[-1].values[name][0].isupper() and not any(c[:1].isupper() for c in above)
    )


def _is_number(cell: str | None) -> bool:
    return not math.isnan(as_number(cell and cell.replace(",", ".")))
