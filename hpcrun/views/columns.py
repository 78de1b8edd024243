"""Rows as one flat table, in which a heading means the same in every row."""

from collections.abc import Iterable
from typing import Any, NamedTuple

# The columns that come after the user's, in this order.
LAST = (
    "steps",
    "error",
    "stop_reason",
    "tries",
    "seconds",
    "cpu_seconds",
    "peak_memory",
    "directory",
    "host",
)
# Where a user's column comes from. If two have the same name, the earlier kind keeps it.
_KINDS = ("candidate", "metrics", "result")


class Column(NamedTuple):
    name: str
    kind: str = ""  # one of `_KINDS` if the name is the user's


Cells = dict[Column, Any]
FOLDER = Column("directory")
# If a user's column has the name of one of these, it keeps that name, since scripts may read it so.
# hpcrun's column then gets the heading that is given here.
_GIVING_WAY = {FOLDER: "eval.dir", Column("host"): "eval.host"}


def headings(rows: Iterable[Cells]) -> dict[Column, str]:
    """The heading of each column, in the order to show.

    A user's name that another column has already gets its kind in front.
    """
    shown = _shown(rows)
    ours = [column for column in shown if not column.kind and column not in _GIVING_WAY]
    taken = {column.name for column in ours} | set(_KINDS)
    named = {column: column.name for column in shown}
    for kind in _KINDS:
        for column in shown:
            if column.kind == kind:
                while named[column] in taken:
                    named[column] = f"{kind}.{named[column]}"
                taken.add(named[column])
    for column, other_name in _GIVING_WAY.items():
        if column in named and column.name in taken:
            named[column] = other_name
    return {column: named[column] for column in sorted(named, key=_place)}


def _shown(rows: Iterable[Cells]) -> list[Column]:
    """Every column, except those of results that only repeat the metrics, as a sweep's do."""
    found: dict[Column, None] = {}
    results_differ = False
    for row in rows:
        found |= dict.fromkeys(row)
        if not results_differ and (result := _of_kind(row, "result")):
            results_differ = result != _of_kind(row, "metrics")
    return [column for column in found if results_differ or column.kind != "result"]


def by_heading(rows: list[Cells]) -> list[dict[str, Any]]:
    """The rows as dicts, each of which has every heading."""
    named = headings(rows)
    return [{heading: row.get(column) for column, heading in named.items()} for row in rows]


def _place(column: Column) -> int:
    """The sort key that puts the columns of `LAST` at the end, and leaves the others in order."""
    return LAST.index(column.name) if not column.kind and column.name in LAST else -1


def _of_kind(row: Cells, kind: str) -> dict[str, Any]:
    return {column.name: value for column, value in row.items() if column.kind == kind}
