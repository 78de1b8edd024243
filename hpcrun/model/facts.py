"""The facts in `Sighted` records that several modules use. Their names are part of the disk format."""

from collections.abc import Iterable, Mapping
from typing import Any

SAVES_TO = "saves to"  # the folders in which the script may save by its own means
ROW_ORDER = "row order"  # a rearranged sweep's ids in its table's order, as ranges


def row_order(facts: Mapping[str, Any]) -> list[int]:
    """Empty unless rows have moved."""
    return [id for first, end in facts.get(ROW_ORDER, ()) for id in range(first, end)]


def as_ranges(ids: Iterable[int]) -> list[list[int]]:
    ranges: list[list[int]] = []
    for id in ids:
        if ranges and ranges[-1][1] == id:
            ranges[-1][1] += 1
        else:
            ranges.append([id, id + 1])
    return ranges
