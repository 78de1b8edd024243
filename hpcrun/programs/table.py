"""A sweep's rows, from a table as people save it. Values stay text, as they were typed."""

import csv
import io
import itertools
import json
import marshal
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from hpcrun.model.errors import HpcrunError
from hpcrun.model.metrics import as_number

MOST_ROWS = 10_000_000
_JSON = re.compile(r'(?:\s*(?:#|//).*\n)*\s*(\[\s*)?\{\s*"')
_YAML = re.compile(r"(?:\s*#.*\n|\s*\n|---\s*\n)*- +[\w\"']+: ")
_BETWEEN_ITEMS = re.compile(r"\s*,?\s*")
_SEPARATORS = ",\t;| "
_LINES_BEFORE_HEADER = 30


Respell = Callable[[list[str], int], list[str]]


class TableRow(NamedTuple):
    line: int  # 0 in a grid
    values: dict[str, str]


class Rows(Sequence[TableRow]):
    """Packed, since a dict for each row would take four times the memory."""

    def __init__(self, rows: Iterable[TableRow]) -> None:
        self._packed = [marshal.dumps(tuple(row)) for row in rows]

    def __len__(self) -> int:
        return len(self._packed)

    def __getitem__(self, at: Any) -> Any:
        return list(map(self._unpack, self._packed[at])) if isinstance(at, slice) else self._unpack(self._packed[at])

    def __iter__(self) -> Iterator[TableRow]:
        return map(self._unpack, self._packed)

    @staticmethod
    def _unpack(data: bytes) -> TableRow:
        return TableRow(*marshal.loads(data))


def from_commands(data: bytes, name: str) -> Rows:
    lines = enumerate(map(str.strip, io.StringIO(_decode(data, name), newline=None)), 1)
    rows = Rows(TableRow(number, {"command": line}) for number, line in lines if line and not line.startswith("#"))
    if continued := next((row for row in rows if row.values["command"].endswith("\\")), None):
        raise HpcrunError(f"{name}, line {continued.line}: it ends in a backslash. Put each command on one line.")
    return _counted(rows, name)


def from_file(
    data: bytes, name: str, wanted: Collection[str], optional: Collection[str] = (), columns: Sequence[str] = ()
) -> Rows:
    """`wanted` are the placeholders, and `optional` what may be some. They tell the header from a title above it,
    and settle its letter case. With `columns` the table has no header."""
    text, known = _decode(data, name), {*wanted, *optional}
    spelling = {placeholder.casefold(): placeholder for placeholder in (*optional, *wanted)}

    def respell(names: list[str], line: int) -> list[str]:
        names = [name.strip() for name in names]
        names = [
            n if n in known or spelling.get(n.casefold()) in names else spelling.get(n.casefold(), n) for n in names
        ]
        if twice := [name for name in names if name and names.count(name) > 1]:
            raise _Fault(line, f"the name {twice[0]!r} stands twice. Rename one")
        return names

    if _YAML.match(text) or (name.lower().endswith((".yaml", ".yml")) and not _JSON.match(text)):
        raise HpcrunError(f"{name} looks like YAML, which is not read. Save the table as CSV or as JSON.")
    try:
        if start := _JSON.match(text):
            found = _json_rows(_array(text, start.end(1)) if start[1] else _json_lines(text), wanted, respell)
        else:
            found = _delimited(text, known, respell, columns)
        return _counted(Rows(itertools.islice(found, MOST_ROWS + 1)), name)
    except _Fault as fault:
        raise HpcrunError(f"{name}, line {fault.args[0]}: {fault.args[1]}.") from None


def _decode(data: bytes, name: str) -> str:
    try:
        text = data.decode("utf-8-sig")
        if "\0" in text:
            raise ValueError
    except ValueError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise HpcrunError(f"{name}, line {line}: this is not UTF-8 text. Save the table as CSV UTF-8.") from None
    return text


def _counted(rows: Rows, name: str) -> Rows:
    if not 0 < len(rows) <= MOST_ROWS:
        raise HpcrunError(f"{name} has {len(rows):,} rows below its header. A sweep needs 1 to {MOST_ROWS:,}.")
    return rows


class _Fault(Exception):
    """A line number, and what is wrong there."""


def _json_lines(text: str) -> Iterator[tuple[int, str]]:
    """The text of each object, with its line."""
    lines = enumerate(io.StringIO(text, newline=None), 1)
    return ((number, line) for number, line in lines if line.strip() and not line.startswith(("#", "//")))


def _array(text: str, at: int) -> Iterator[tuple[int, str]]:
    """The same for an array whose first object begins `at`."""
    line, decoder = text.count("\n", 0, at) + 1, json.JSONDecoder()
    while not text.startswith("]", at):
        try:
            end = decoder.raw_decode(text, at)[1]
        except (ValueError, RecursionError):
            raise _Fault(line, "this is not a JSON array of objects") from None
        yield line, text[at:end]
        following = between.end() if (between := _BETWEEN_ITEMS.match(text, end)) else end
        line, at = line + text.count("\n", at, following), following
    if text[at + 1 :].strip():
        raise _Fault(line, "there is more after the JSON array. Remove it")


def _json_rows(objects: Iterable[tuple[int, str]], wanted: Collection[str], respell: Respell) -> Iterator[TableRow]:
    for number, line in objects:
        try:
            typed, parsed = json.loads(line, parse_int=str, parse_float=str, parse_constant=str), json.loads(line)
            values = [typed[key] if isinstance(typed[key], str) else json.dumps(item) for key, item in parsed.items()]
        except RecursionError:
            raise _Fault(number, "this is nested too deeply") from None
        except (ValueError, AttributeError):
            raise _Fault(number, "this is not one JSON object. JSON Lines has a whole object on each line") from None
        row = dict(zip(respell(list(typed), number), values, strict=True))
        if missing := sorted(set(wanted) - row.keys()):
            raise _Fault(number, f"there is no {missing[0]!r} for {{{missing[0]}}}, only {', '.join(row)}")
        yield TableRow(number, row)


def _delimited(text: str, known: Collection[str], respell: Respell, columns: Sequence[str]) -> Iterator[TableRow]:
    lines = io.StringIO(text, newline="").readlines()
    if columns:
        top, separator, header = -1, _find_separator(lines, len(columns)), respell(list(columns), 1)
    else:
        top, separator = _find_header(lines, known)
        header = respell(_header_cells(lines[top], separator) if lines else [], top + 1)
        if not set(header) & set(known) and any(
            not math.isnan(as_number(word)) for name in header for word in name.split()[-1:]
        ):
            raise _Fault(top + 1, "this looks like values, not names. If there is no header, add --columns A,B")
    # R's write.table quotes its names, and begins each row with a quoted name of its own.
    may_name_rows = top >= 0 and bool(lines) and lines[top].startswith('"')
    for number, cells in _cells(lines, top + 1, separator):
        if not any(cells) or cells[0].startswith("# " if len(cells) >= len(header) else "#") or cells[0] == "#":
            continue
        if [cell.casefold() for cell in cells] == [name.casefold() for name in header] or _is_rule(cells):
            continue  # the header again, as where two files were joined
        if may_name_rows and len(cells) == len(header) + 1 and lines[number - 1].startswith('"'):
            cells = cells[1:]
        elif cells[-1]:
            may_name_rows = False
        if any(name in known and cell == name for name, cell in zip(header, cells, strict=False)):
            other = "--columns names them already" if columns else f"so does line {top + 1}"
            raise _Fault(number, f"this looks like the header, and {other}. Remove one of them")
        if len(header) == 1 and any(cells[1:]) and any(math.isnan(as_number(cell)) for cell in cells):
            cells = [lines[number - 1].strip()]  # one column has no separator, but "0,5" could be two things
        if any(cells[len(header) :]) or any(header[len(cells) :]):
            raise _Fault(number, f"it has {len(cells)} values for {len(header)} names. Fix or remove it")
        yield TableRow(number, {name: cell for name, cell in zip(header, cells, strict=False) if name})


def _cells(lines: list[str], first: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Of each row from line `first` on, with the number of its last line."""
    rest = (_for_reader(line, separator) for line in lines[first:])
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield first + reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise _Fault(first + reader.line_num, f"{error}. Check its quotes") from None


def _for_reader(line: str, separator: str) -> str:
    return line.replace("\t", " ").strip() if separator == " " else line


def _is_rule(cells: list[str]) -> bool:
    """A line under the header, as in Markdown."""
    return all(re.fullmatch(r":?[-=]{3,}:?", cell) for cell in cells if cell)


def _header_cells(line: str, separator: str) -> list[str]:
    """`numpy.savetxt` puts a # before its header."""
    text = _for_reader(line.rstrip("\r\n").removeprefix("# ")[: csv.field_size_limit()], separator)
    return next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])


def _find_header(lines: list[str], known: Collection[str]) -> tuple[int, str]:
    """The first line, and the separator, that give the most known names, and then the most names."""
    sought = {name.casefold() for name in known}
    best = (0, False, False, 0, 0, 0), 0, _SEPARATORS[0]
    for (index, line), separator in itertools.product(enumerate(lines[:_LINES_BEFORE_HEADER]), _SEPARATORS):
        names = [name for cell in _header_cells(line, separator) if (name := cell.strip().casefold())]
        found = len(sought.intersection(names))
        if names and (found or separator != " "):  # spaces part a title's words too
            # With no name to go by, only a line of one cell can be told to be a title.
            score = found, not line.startswith("#"), separator != " ", min(len(names), 2), -index, len(names)
            best = max(best, (score, index, separator), key=lambda option: option[0])
    return best[1:]


def _find_separator(lines: list[str], count: int) -> str:
    """The one that gives the most lines `count` cells."""
    some = [line for line in lines[:_LINES_BEFORE_HEADER] if line.strip() and not line.startswith("#")]
    return max(_SEPARATORS, key=lambda one: sum(len(_header_cells(line, one)) == count for line in some))
