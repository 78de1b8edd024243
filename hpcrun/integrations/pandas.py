"""pandas' tables, by what they hold. Their pickles also show how they were put together."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy
import pandas

from hpcrun.integrations.base import LARGE_ELEMENTS, Library, Parts

_WATCHED_COLUMNS = 16


class Pandas(Library):
    def is_large(self, value: Any) -> bool:
        return type(value) is pandas.DataFrame and value.size >= LARGE_ELEMENTS

    def parts(self, value: Any, left_out: Collection[str]) -> Parts | None:
        if type(value) is pandas.DataFrame:
            kept = [(n, name) for n, name in enumerate(value.columns) if not (type(name) is str and name in left_out)]
            columns = [(f"[{name!r}]", _values(value.iloc[:, n])) for n, name in kept]
            labels = [(".index", value.index), (".columns.names", list(value.columns.names))]
            return Parts("DataFrame", [*labels, *columns, (".attrs", value.attrs)])
        if type(value) is pandas.Series:
            labels = [(".name", value.name), (".index", value.index)]
            return Parts("Series", [*labels, (".values", _values(value)), (".attrs", value.attrs)])
        if issubclass(type(value), pandas.Index):
            return Parts("Index", [(".names", list(value.names)), ("", _values(value))])
        return None

    def changing_parts(self, value: Any) -> Iterable[tuple[str, Any]] | None:
        if type(value) is pandas.Series:
            return [("", value.to_numpy() if value.dtype.kind in "biuf" else len(value))]
        if type(value) is pandas.DataFrame:
            columns = range(max(0, value.shape[1] - _WATCHED_COLUMNS), value.shape[1])  # new ones come last
            return [(" ", str(value.shape)), *((f"[{value.columns[n]!r}]", value.iloc[:, n]) for n in columns)]
        return None


def _values(column: Any) -> Any:
    dtype = column.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        return dtype.categories, dtype.ordered, column.array.codes
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return str(dtype), column.array.asi8
    if not isinstance(dtype, numpy.dtype):
        return str(dtype), column.to_numpy(dtype=object, na_value=None)
    values = column.to_numpy()
    # A NaN that was computed has another sign than one that was read.
    return numpy.where(numpy.isnan(values), dtype.type("nan"), values) if dtype.kind == "f" else values


LIBRARY = Pandas()
