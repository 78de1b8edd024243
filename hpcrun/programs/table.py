"""A sweep's rows, from a table as people save it or from a grid. Values stay text, as they were typed."""

import csv
import io
import itertools
import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from hpcrun.model.errors import HpcrunError
from hpcrun.model.settings import Settings
from hpcrun.programs import template

MOST_ROWS = 10_000_000
_JSON = re.compile(r'(?:\s*(?:#|//).*\n)*\s*(\[\s*)?\{\s*"')
_SEPARATORS = ",\t;|"
_LINES_BEFORE_HEADER = 30


Respell = Callable[[list[str], int], list[str]]


class TableRow(NamedTuple):
    line: int  # 0 in a grid
    values: dict[str, str]


def of_sweep(settings: Settings, data: bytes) -> Iterable[TableRow]:
    """`data` is what the sweep's file holds, if it has one."""
    if settings.single:
        return [TableRow(0, {})]
    wanted = template.names([*settings.args, settings.metrics_file or ""]) - set(template.OWN)
    return from_grid(settings.grid) if settings.grid else from_file(data, settings.script, wanted)


def from_grid(axes: list[str]) -> Iterator[TableRow]:
    """The last axis varies fastest."""
    grid: dict[str, list[str]] = {}
    for axis in axes:
        name, _, listed = (part.strip() for part in axis.partition("="))
        if not name or not listed or name in grid:
            raise HpcrunError(f"--grid {axis} is not a new name with its values. Write: --grid NAME=A,B,C")
        grid[name] = [value.strip() for value in listed.split(",")]
    if (size := math.prod(map(len, grid.values()))) > MOST_ROWS:
        raise HpcrunError(f"The grid has {size:,} rows, and a sweep holds {MOST_ROWS:,}. Split it into several.")
    return (TableRow(0, dict(zip(grid, values, strict=True))) for values in itertools.product(*grid.values()))


def from_file(data: bytes, name: str, wanted: Collection[str]) -> list[TableRow]:
    """`wanted` are the placeholders. They tell the header from a title above it, and settle its letter case."""
    try:
        text = data.decode("utf-8-sig")
        if "\0" in text:
            raise ValueError
    except ValueError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise HpcrunError(f"{name}, line {line}: this is not UTF-8 text. Save the table as CSV UTF-8.") from None
    spelling = {placeholder.casefold(): placeholder for placeholder in wanted}

    def respell(names: list[str], line: int) -> list[str]:
        names = [name.strip() for name in names]
        names = [
            n if n in wanted or spelling.get(n.casefold()) in names else spelling.get(n.casefold(), n) for n in names
        ]
        if twice := [name for name in names if name and names.count(name) > 1]:
            raise _Fault(line, f"the name {twice[0]!r} stands twice. Rename one")
        return names

    try:
        reader = _json_lines if _JSON.match(text) else _delimited
        rows = list(itertools.islice(reader(text, wanted, respell), MOST_ROWS + 1))
    except _Fault as fault:
        raise HpcrunError(f"{name}, line {fault.args[0]}: {fault.args[1]}.") from None
    if not 0 < len(rows) <= MOST_ROWS:
        raise HpcrunError(f"{name} has {len(rows):,} rows below its header. A sweep needs 1 to {MOST_ROWS:,}.")
    return rows


class _Fault(Exception):
    """A line number, and what is wrong there."""


def _json_lines(text: str, wanted: Collection[str], respell: Respell) -> Iterator[TableRow]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip() or line.startswith(("#", "//")):
            continue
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


def _delimited(text: str, wanted: Collection[str], respell: Respell) -> Iterator[TableRow]:
    lines = io.StringIO(text, newline="").readlines()
    top, separator = _find_header(lines, wanted)
    reader = csv.reader(lines[top:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        header = respell(next(reader, []), top + 1)
        for cells in reader:
            number, cells = top + reader.line_num, [cell.strip() for cell in cells]
            if not any(cells) or cells[0].startswith("# " if len(cells) >= len(header) else "#"):
                continue
            if [cell.casefold() for cell in cells] == [name.casefold() for name in header]:
                continue  # the header again, as where two files were joined
            if any(name in wanted and cell == name for name, cell in zip(header, cells, strict=False)):
                raise _Fault(number, f"this looks like the header, and so does line {top + 1}. Remove one of them")
            if any(cells[len(header) :]) or any(header[len(cells) :]):
                raise _Fault(number, f"it has {len(cells)} values for {len(header)} names. Mend or remove it")
            yield TableRow(number, {name: cell for name, cell in zip(header, cells, strict=False) if name})
    except csv.Error as error:
        raise _Fault(top + reader.line_num, f"{error}. Check its quotes") from None


def _find_header(lines: list[str], wanted: Collection[str]) -> tuple[int, str]:
    """The first line, and the separator, that give the most wanted names, and then the most names."""
    sought = {name.casefold() for name in wanted}
    best = (0, False, 0, 0, 0), 0, _SEPARATORS[0]
    for (index, line), separator in itertools.product(enumerate(lines[:_LINES_BEFORE_HEADER]), _SEPARATORS):
        cells = next(
            csv.reader([line.rstrip("\r\n")[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), []
        )
        names = [name for cell in cells if (name := cell.strip().casefold())]
        found = len(sought.intersection(names))
        if not names:
            continue
        # With no name to go by, only a line of one cell can be told to be a title.
        score = found, not line.startswith("#"), min(len(names), 2), -index, len(names)
        best = max(best, (score, index, separator), key=lambda option: option[0])
    return best[1:]
