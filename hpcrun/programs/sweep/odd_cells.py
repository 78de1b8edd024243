"""Cells of a table that are meant as numbers, but that a program would misread.

C reads `0,25` as 0.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from hpcrun.programs.run.numbers import parse_number
from hpcrun.programs.sweep.rows import TableRow
from hpcrun.programs.sweep.several_values import is_range

_ROWS_LOOKED_AT = 10_000
_FOR_COMMENT = "To leave the row out, begin it with # and a space."
_DECIMAL_COMMA = r"\d+,\d+(?:[eE][-+]?\d+)?"
_THOUSANDS = r"\d{1,3}(?:[\s,.']\d{3})+(?:[.,]\d+)?"
_LOCAL_NUMBER = re.compile(rf"[-+]?(?:{_DECIMAL_COMMA}|{_THOUSANDS})")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z][A-Z/0_]{1,12}[!?]|#N/A|#NV|#{3,}|Err:\d{3}")
_COLOUR = re.compile(r"#(?:[0-9a-fA-F]{3}){1,2}")


class OddCell(NamedTuple):
    position: int  # the position of the cell's row
    column: str
    text: str
    cure: str


def find(rows: Sequence[TableRow], columns: Collection[str]) -> Iterator[OddCell]:
    """The first odd cell of each of these columns."""
    first_rows = [row.values for row in rows[:_ROWS_LOOKED_AT]]
    for name in columns:
        cells = [values.get(name, "") for values in first_rows]
        not_plain = [pair for pair in enumerate(cells) if not _is_plain_number(pair[1])]
        is_mostly_numbers = len(not_plain) < len(cells) / 2
        for position, cell in not_plain:
            if cure := _cure_for(cell, is_mostly_numbers):
                yield OddCell(position, name, cell, cure)
                break


def commented_out(rows: Sequence[TableRow], first_column: str) -> OddCell | None:
    """The first row whose first cell begins with # and is no colour, if there is one."""
    for position, row in enumerate(rows[:_ROWS_LOOKED_AT]):
        cell = row.values.get(first_column, "")
        if _is_commented_out(cell):
            return OddCell(position, first_column, cell, _FOR_COMMENT)
    return None


def _is_commented_out(cell: str) -> bool:
    return cell.startswith("#") and not _COLOUR.fullmatch(cell)


def _cure_for(cell: str, is_among_numbers: bool) -> str | None:
    """Advice on a cell that is not a plain number. None if nothing seems wrong with it."""
    if _SPREADSHEET_ERROR.fullmatch(cell):
        return "That is a spreadsheet's error. Mend its formula, and save the table again."
    if _is_commented_out(cell):
        return _FOR_COMMENT
    if is_range(cell):
        return "For several values write a row for each, or give them to --grid as A,B,C."
    if _is_local_number(cell) or (is_among_numbers and _is_spoiled_number(cell)):
        return "If it is meant as one number, write it like 1234.5."
    return None


def _is_plain_number(cell: str) -> bool:
    return cell.isascii() and parse_number(cell) is not None


def _is_local_number(cell: str) -> bool:
    """Whether it has a decimal comma, separators of thousands, or another script's digits."""
    if _LOCAL_NUMBER.fullmatch(cell):
        return True
    return parse_number(cell.replace("\N{FULLWIDTH FULL STOP}", ".")) is not None


def _is_spoiled_number(cell: str) -> bool:
    """Whether the cell seems meant as a number, like `about 0.1`. A word like `auto` is not."""
    return cell.startswith("#") or any(character.isdigit() for character in cell)
