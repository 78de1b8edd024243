"""Rows as one flat table, in which a heading means the same in every row."""

from collections.abc import Iterable
from typing import Any, NamedTuple

LAST = ("steps", "error", "stop_reason", "tries", "seconds", "cpu_seconds", "peak_memory", "directory")
_KINDS = ("candidate", "metrics", "result")  # in the order of their claims to a name


class Column(NamedTuple):
    name: str
    kind: str = ""  # one of `_KINDS` if the name is the user's


Cells = dict[Column, Any]
FOLDER = Column("directory")


def headings(rows: Iterable[Cells]) -> dict[Column, str]:
    """In the order to show. A user's name that another column has gets its kind in front.

    Results get no columns if they only repeat the metrics, as those of a sweep do.
    """
    found: dict[Column, None] = {}
    results_differ = False
    for row in rows:
        found |= dict.fromkeys(row)
        results_differ = results_differ or _of_kind(row, "result") not in ({}, _of_kind(row, "metrics"))
    named = {column: column.name for column in found if results_differ or column.kind != "result"}
    # Only the folder's column gives way to a user's, since scripts may read theirs under that name.
    taken = {column.name for column in named if not column.kind and column != FOLDER} | {*_KINDS}
    for column in [column for kind in _KINDS for column in named if column.kind == kind]:
        while named[column] in taken:
            named[column] = f"{column.kind}.{named[column]}"
        taken.add(named[column])
    if FOLDER in named and FOLDER.name in taken:
        named[FOLDER] = "eval.dir"
    return {column: named[column] for column in sorted(named, key=_place)}


def by_heading(rows: list[Cells]) -> list[dict[str, Any]]:
    """Each with every heading."""
    named = headings(rows)
    return [{heading: row.get(column) for column, heading in named.items()} for row in rows]


def _place(column: Column) -> int:
    return LAST.index(column.name) if not column.kind and column.name in LAST else -1


def _of_kind(row: Cells, kind: str) -> dict[str, Any]:
    return {column.name: value for column, value in row.items() if column.kind == kind}
