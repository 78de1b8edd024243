"""pandas' tables, by what they hold. Their pickles also show how they were put together."""

import warnings
from collections.abc import Collection, Iterable
from typing import Any

import numpy
import pandas

from hpcrun.libraries.base import LARGE_ELEMENTS, Library, Parts
from hpcrun.libraries.requirements import Requirements

_WATCHED_COLUMNS = 16  # this many of a table's last columns are watched for changes
_GROUPS_OF_OPTIONS = ("compute", "future", "mode")  # the others are about display and files


class Pandas(Library):
    requires = Requirements(names=(":DataFrame.attrs", ":arrays.DatetimeArray.asi8"))

    def get_options(self) -> dict[str, Any]:
        """Options such as `mode.copy_on_write` and `future.infer_string`."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # even to read a deprecated option warns
            found = {
                f"{group}.{name}": getattr(getattr(pandas.options, group), name)
                for group in _GROUPS_OF_OPTIONS
                if group in dir(pandas.options)
                for name in dir(getattr(pandas.options, group))
            }
        return {
            name: value
            for name, value in found.items()
            if value is None or type(value) in (bool, int, str)
        }

    def set_options(self, options: dict[str, Any]) -> None:
        for name, value in self.get_options().items():
            if options.get(name, value) != value:
                pandas.set_option(name, options[name])

    def is_large(self, value: Any) -> bool:
        return type(value) is pandas.DataFrame and value.size >= LARGE_ELEMENTS

    def parts(self, value: Any, left_out: Collection[str]) -> Parts | None:
        if type(value) is pandas.DataFrame:
            kept = [
                (n, name)
                for n, name in enumerate(value.columns)
                if not (type(name) is str and name in left_out)
            ]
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
            parts = [(" ", str(value.shape))]
            positions = range(len(value.columns))
            for position in positions[-_WATCHED_COLUMNS:]:  # new columns come last
                parts.append((f"[{value.columns[position]!r}]", value.iloc[:, position]))
            return parts
        return None


def _values(column: Any) -> Any:
    """What counts of a column or an index in a fingerprint, in a form that suits its dtype."""
    dtype = column.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        return dtype.categories, dtype.ordered, column.array.codes
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return str(dtype), column.array.asi8
    if not isinstance(dtype, numpy.dtype):
        return str(dtype), column.to_numpy(dtype=object, na_value=None)
    values = column.to_numpy()
    # All NaNs are made alike, since one that was computed has another sign than one that was read.
    return (
        numpy.where(numpy.isnan(values), dtype.type("nan"), values) if dtype.kind == "f" else values
    )


LIBRARY = Pandas()
