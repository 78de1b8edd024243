"""pandas."""

from collections.abc import Iterable
from typing import Any

import pandas

from hpcrun.integrations.base import Library

_WATCHED_COLUMNS = 16


class Pandas(Library):
    def changing_parts(self, value: Any) -> Iterable[tuple[str, Any]] | None:
        if type(value) is pandas.Series:
            return [("", value.to_numpy() if value.dtype.kind in "biuf" else len(value))]
        if type(value) is pandas.DataFrame:
            columns = range(max(0, value.shape[1] - _WATCHED_COLUMNS), value.shape[1])  # new ones come last
            return [(" ", str(value.shape)), *((f"[{value.columns[n]!r}]", value.iloc[:, n]) for n in columns)]
        return None


LIBRARY = Pandas()
