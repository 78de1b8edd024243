"""Finding sets whose order differs from process to process, since their members hash by address."""

import itertools
import sys
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from hpcrun.libraries.base import is_heap_type
from hpcrun.pickling.reach import Reach
from hpcrun.pickling.users_code import is_users_code, names_in

_MOST_MEMBERS = 100  # at most this many members of one container are looked at


def set_ordered_by_address(held: Reach) -> str | None:
    """The path of the first set in `held` with several members that hash by address."""
    for path, value in held.objects.values():
        if issubclass(type(value), (set, frozenset)) and _several_hash_by_address(value):
            return path
    return None


def may_make_such_sets(held: Reach) -> bool:
    """Whether the user's code calls `set`, and holds objects that would be unordered in one."""
    values = [value for _, value in held.objects.values()]
    code = [one.__code__ for one in values if type(one) is FunctionType and is_users_code(one)]
    frame = sys._getframe()
    while frame.f_back:
        if frame.f_globals.get("__name__") == "__main__":
            code.append(frame.f_code)
        frame = frame.f_back
    if not any(names_in(one) & {"set", "frozenset"} for one in code):
        return False
    containers = [value for value in values if type(value) in (list, tuple, dict)]
    return any(map(_several_hash_by_address, containers))


def _several_hash_by_address(members: Iterable[Any]) -> bool:
    return sum(map(_hashes_by_address, itertools.islice(members, _MOST_MEMBERS))) > 1


def _hashes_by_address(value: Any) -> bool:
    kind = type(value)
    if kind is tuple:
        return any(map(_hashes_by_address, value))
    if issubclass(kind, type) and not is_heap_type(value):
        return False  # a built-in type lies at the same place in its page in every process
    return value is not None and getattr(kind, "__hash__", None) is object.__hash__
