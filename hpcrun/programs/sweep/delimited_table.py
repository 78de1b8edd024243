"""A sweep's rows from text whose cells are parted by commas, tabs, semicolons, bars or spaces."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hpcrun.model.metrics import as_number
from hpcrun.programs.sweep.placeholders import Placeholders
from hpcrun.programs.sweep.rows import BadLine, TableRow

_SEPARATORS = ",\t;| "
_LINES_BEFORE_HEADER = 30  # the most lines of a title, apart from blanks and comments
_MAY_HAVE_NO_ROW_NAMES = (
    "ends in a separator, and is read as R writes a row: its first cell is dropped as the row's "
    "name, and its last value is empty. If the first cell is a value, remove the separator from "
    "the end of each line."
)


class _Header(NamedTuple):
    line: int  # counting from 1; 0 where `--columns` gives the names
    separator: str
    names: list[str]  # a column without a name has an empty one


class _HeaderScore(NamedTuple):
    """How much a line, split by some separator, looks like the header. Earlier fields win."""

    placeholders: int  # how many placeholders its cells name
    is_no_comment: bool
    has_true_separator: bool  # any but the space, which parts a title's words too
    has_several_cells: bool  # with no placeholder to go by, a line of one cell is taken for a title
    earliness: int
    cells: int


def read(text: str, placeholders: Placeholders, columns: Sequence[str]) -> Iterator[TableRow]:
    """Read a table. With `columns` it has no header of its own."""
    lines = io.StringIO(text, newline="").readlines()
    if columns:
        separator = _separator_for(lines, len(columns))
        header = _Header(0, separator, placeholders.respell(columns, line=1))
    else:
        header = _read_header(lines, placeholders)
    names = header.names
    folded_names = [name.casefold() for name in names]
    least_cells = _last_named_column(names)
    # R's write.table quotes its names, and begins each row with a quoted name of its own.
    may_name_rows = header.line > 0 and lines[header.line - 1].startswith('"')
    has_dropped_name = False
    for number, cells in _cells_below(header, lines):
        if not any(cells) or _is_comment(cells, len(names)) or _is_rule(cells):
            continue
        if [cell.casefold() for cell in cells] == folded_names:
            continue  # the header again, as where two files were joined
        line = lines[number - 1]
        doubt = ""
        if may_name_rows and _fits_row_name(cells, line, header):
            cells = cells[1:]
            if not has_dropped_name and not _surely_names_rows(header, lines):
                doubt = _MAY_HAVE_NO_ROW_NAMES
            has_dropped_name = True
        elif cells[-1]:
            may_name_rows = False  # this row has no name, so the table is not of that kind
        _refuse_second_header(cells, number, header, placeholders)
        if len(names) == 1 and any(cells[1:]) and not all(map(_is_number, cells)):
            # A table of one column has no separator. Only numbers, as in "0,5", stay split, and are
            # refused below, since they could mean two things.
            cells = [line.strip()]
        if any(cells[len(names) :]) or len(cells) < least_cells:
            problem = f"it has {len(cells)} values for {len(names)} names. Fix or remove it"
            raise BadLine(number, problem)
        values = {name: cell for name, cell in zip(names, cells, strict=False) if name}
        yield TableRow(number, values, doubt)


def _fits_row_name(cells: list[str], line: str, header: _Header) -> bool:
    return len(cells) == len(header.names) + 1 and line.startswith('"')


def _surely_names_rows(header: _Header, lines: list[str]) -> bool:
    """Whether some row has a cell too many that no separator at its end explains.

    With `na=""`, R ends a line in the separator if its last value is missing. So `"1","2",` alone
    could be a name and two values, or two values and a separator too many.
    """
    for number, cells in _cells_below(header, lines):
        line = lines[number - 1]
        if _fits_row_name(cells, line, header) and (cells[-1] or line.rstrip().endswith('""')):
            return True
    return False


def _last_named_column(names: list[str]) -> int:
    """The number of the last column with a name, from 1. A row may lack the cells after it."""
    return max((column for column, name in enumerate(names, 1) if name), default=0)


def _is_number(cell: str) -> bool:
    return not math.isnan(as_number(cell))


def _is_comment(cells: list[str], columns: int) -> bool:
    """Whether the row is a comment.

    A row with all its cells needs a space after the #, or nothing, since it may begin with a value
    such as the colour #ff0000.
    """
    first = cells[0]
    if len(cells) < columns:
        return first.startswith("#")
    return first == "#" or first.startswith("# ")


def _is_rule(cells: list[str]) -> bool:
    """Whether this is a line under the header, as in Markdown."""
    return all(re.fullmatch(r":?[-=]{3,}:?", cell) for cell in cells if cell)


def _refuse_second_header(
    cells: list[str], number: int, header: _Header, placeholders: Placeholders
) -> None:
    for name, cell in zip(header.names, cells, strict=False):
        if cell == name and name in placeholders.all:
            other = f"so does line {header.line}" if header.line else "--columns names them already"
            raise BadLine(number, f"this looks like the header, and {other}. Remove one of them")


def _cells_below(header: _Header, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row, after the number of its last line. A quoted cell may span lines."""
    next_row_index = header.line

    def lines_for_reader() -> Iterator[str]:
        for index in range(header.line, len(lines)):
            line = lines[index]
            # The reader must not see a comment: an open quote in it would swallow the rows below.
            is_comment = index == next_row_index and line.lstrip(" ").startswith("# ")
            yield "" if is_comment else _with_tabs_as_spaces(line, header.separator)

    reader = csv.reader(
        lines_for_reader(), delimiter=header.separator, skipinitialspace=True, strict=True
    )
    try:
        for cells in reader:
            last_line = header.line + reader.line_num
            next_row_index = last_line
            yield last_line, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise BadLine(header.line + reader.line_num, f"{error}. Check its quotes") from None


def _with_tabs_as_spaces(line: str, separator: str) -> str:
    """The line stripped, and with its tabs as spaces, if spaces part the cells. Else unchanged."""
    if separator == " ":
        return line.replace("\t", " ").strip()
    return line


def _read_header(lines: list[str], placeholders: Placeholders) -> _Header:
    index, separator = _find_header(lines, placeholders)
    number = index + 1
    names = placeholders.respell(_split_header(lines[index], separator), number)
    if placeholders.all.isdisjoint(names) and any(map(_ends_in_number, names)):
        problem = "this looks like values, not names. If there is no header, add --columns A,B"
        raise BadLine(number, problem)
    return _Header(number, separator, names)


def _ends_in_number(name: str) -> bool:
    words = name.split()
    return bool(words) and _is_number(words[-1])


def _find_header(lines: list[str], placeholders: Placeholders) -> tuple[int, str]:
    """The index of the line that looks most like the header, and its separator."""
    sought = {name.casefold() for name in placeholders.all}
    best_score: _HeaderScore | None = None
    best = (0, _SEPARATORS[0])
    for (index, line), separator in itertools.product(_first_lines(lines), _SEPARATORS):
        cells = [cell.strip() for cell in _split_header(line, separator)]
        names = [cell.casefold() for cell in cells if cell]
        score = _HeaderScore(
            placeholders=len(sought.intersection(names)),
            is_no_comment=not line.startswith("#"),
            has_true_separator=separator != " ",
            has_several_cells=len(names) > 1,
            earliness=-index,
            cells=len(names),
        )
        if not names or not (score.placeholders or score.has_true_separator):
            continue
        if best_score is None or score > best_score:
            best_score = score
            best = (index, separator)
    return best


def _separator_for(lines: list[str], columns: int) -> str:
    """The separator that gives the most lines that many cells."""
    sample = [line for _, line in _first_lines(lines) if not line.startswith("#")]

    def fitting_lines(separator: str) -> int:
        return sum(1 for line in sample if len(_split_header(line, separator)) == columns)

    return max(_SEPARATORS, key=fitting_lines)


def _split_header(line: str, separator: str) -> list[str]:
    text = line.rstrip("\r\n").removeprefix("# ")  # `numpy.savetxt` puts a # before its header
    text = _with_tabs_as_spaces(text, separator)
    try:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a cell is too long, as when a wide header is tried with the wrong separator
        return []


def _first_lines(lines: list[str]) -> Iterator[tuple[int, str]]:
    """The lines that could be the header, each with its index.

    Comments are among them, but do not count toward `_LINES_BEFORE_HEADER`.
    """
    left = _LINES_BEFORE_HEADER
    for index, line in enumerate(lines):
        if not line.strip(_SEPARATORS + "\r\n"):
            continue
        yield index, line
        if not line.lstrip().startswith("#"):
            left -= 1
        if not left:
            return
