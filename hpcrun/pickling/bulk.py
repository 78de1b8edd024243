"""Whether data that is too large to walk in Python holds an object of some type."""

import gc
import itertools
from types import FrameType, FunctionType, ModuleType
from typing import Any

from hpcrun.pickling.reach import PLAIN, Reach

_CODE = (type, FunctionType, ModuleType, FrameType)  # which leads to everything else in the process


class BulkSearch:
    """Remembers the data in which it found nothing, since a data set comes up again at every `map`."""

    def __init__(self) -> None:
        self._searched: dict[int, tuple[Any, int]] = {}  # each with its length, by id; held, lest the id recur
        self._situation: object = None

    def finds(self, values: list[Any], types: tuple[type, ...], known: dict[str, Any]) -> bool:
        """Whether `values` lead to any object of these types but the `known` ones, which are given by path."""
        if self._situation != (situation := (types, list(known))):  # what changed in front may have changed behind
            self._situation, self._searched = situation, {}
        now = {id(value): (value, len(value) if isinstance(value, (list, dict)) else 0) for value in values}
        fresh = [value for key, (value, size) in now.items() if self._searched.get(key, (None, None))[1] != size]
        if _holds(fresh, types, set(map(id, known.values()))):
            return True
        self._searched = now
        return False


def _holds(level: list[Any], types: tuple[type, ...], seen: set[int]) -> bool:
    """Level by level, so that all that is done for each object is done in C."""
    while level:
        kinds = set(map(type, level)) - PLAIN
        compound = list(itertools.compress(level, map(kinds.__contains__, map(type, level))))
        fresh = dict(zip(map(id, compound), compound, strict=True))
        for key in seen.intersection(fresh):
            del fresh[key]
        seen.update(fresh)
        kinds = set(map(type, fresh.values()))
        if any(issubclass(kind, types) for kind in kinds):
            return True
        code_kinds = {kind for kind in kinds if issubclass(kind, _CODE)}
        code = list(itertools.compress(fresh, map(code_kinds.__contains__, map(type, fresh.values()))))
        named = Reach({str(key): fresh.pop(key) for key in code})  # follows only the user's code, and by name
        level = gc.get_referents(*fresh.values()) + named.left_out() + [value for _, value in named.objects.values()]
    return False
