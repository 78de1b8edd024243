"""A sweep's rows, wherever they come from. Values stay text, as they were typed."""

import marshal
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, overload

MOST_ROWS = 10_000_000


class TableRow(NamedTuple):
    line: int  # in the sweep's file, counting from 1; 0 for a row that no file holds
    values: dict[str, str]  # by the column's name
    doubt: str = ""  # how the line could be read otherwise, as the rest of a warning that names it


class Rows(Sequence[TableRow]):
    """A list of rows, packed, since a dict for each row would take four times the memory."""

    def __init__(self, rows: Iterable[TableRow]) -> None:
        self._packed = [marshal.dumps(tuple(row)) for row in rows]

    def __len__(self) -> int:
        return len(self._packed)

    @overload
    def __getitem__(self, at: int) -> TableRow: ...
    @overload
    def __getitem__(self, at: slice) -> list[TableRow]: ...
    def __getitem__(self, at: int | slice) -> TableRow | list[TableRow]:
        if isinstance(at, slice):
            return [_unpack(data) for data in self._packed[at]]
        return _unpack(self._packed[at])

    def __iter__(self) -> Iterator[TableRow]:
        return map(_unpack, self._packed)


def _unpack(data: bytes) -> TableRow:
    return TableRow(*marshal.loads(data))


class BadLine(Exception):
    """What is wrong in one line of a sweep's file. `table` adds the file's name."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(line, problem)
        self.line = line
        self.problem = problem
