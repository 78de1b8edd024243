"""Taking a value apart by its items and attributes, without running any of the user's code.

This is one of the two ways in which hpcrun looks into the user's objects. It serves every search,
such as that for generators. The other, in `identity.fingerprint`, follows pickle's protocol,
and serves every comparison.

The steps that `children` gives are joined into paths, and a generator's path names its stream. So
the steps and their order are part of the disk format.
"""

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Iterator, Mapping
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from hpcrun.pickling import deferred
from hpcrun.pickling.users_code import is_users_class

PLAIN = frozenset({int, float, complex, str, bytes, bool, type(None)})  # types that hold nothing
FRONT_ITEMS = 1024  # how much of a long container is looked at, unless more is asked for


def children(value: Any, items: int | None = FRONT_ITEMS) -> Iterator[tuple[str, Any]]:
    """What `value` holds, each with the step that leads to it, such as `.name` or `[3]`.

    That is all its attributes and, of a container, the first `items` items. With None it is all the
    items.
    """
    kind = type(value)
    if issubclass(kind, dict):
        for index, (key, item) in enumerate(itertools.islice(dict.items(value), items)):
            # The repr of any other key would run the user's code, and might hold an address.
            label = key if type(key) in PLAIN else index
            yield f"[{label!r}]", item
    elif issubclass(kind, (list, tuple, deque)):
        for index, item in enumerate(itertools.islice(value, items)):
            yield f"[{index}]", item
    attributes = _attributes(value)
    for name in sorted(attributes, key=str):
        yield f".{name}", attributes[name]


def captured(function: FunctionType, defaults: bool) -> dict[str, Any]:
    """The values in a function's closure by their names and, if asked, its default arguments."""
    code = function.__code__
    found = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the variable has not been assigned yet
            found[name] = cell.cell_contents
    if defaults:
        # Defaults belong to the last parameters.
        parameters = reversed(code.co_varnames[: code.co_argcount])
        found.update(zip(parameters, reversed(function.__defaults__ or ()), strict=False))
        found.update(function.__kwdefaults__ or {})
    return found


def _attributes(value: Any) -> Mapping[str, Any]:
    """The attributes that are stored. Properties and `__getattr__` are the user's code."""
    kind: Any = type(value)
    if kind is FunctionType:
        return {**vars(value), **captured(value, defaults=True)}
    if kind in (MethodType, BuiltinMethodType):
        return {"__self__": value.__self__, "__func__": getattr(value, "__func__", None)}
    if _leads_everywhere(value):
        return {}
    if issubclass(kind, type):
        return {**vars(value), "__bases__": value.__bases__} if is_users_class(value) else {}
    found: dict[str, Any] = {}
    with contextlib.suppress(AttributeError, TypeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for name, slot in _slots(kind):
        with contextlib.suppress(AttributeError):
            found[name] = slot.__get__(value)
    return found


def _leads_everywhere(value: Any) -> bool:
    """Whether a value holds a whole module's globals or, as an executor does, hpcrun's state."""
    kind = type(value)
    return (
        issubclass(kind, ModuleType)
        or str(kind.__module__).startswith("hpcrun.")
        or deferred.is_forward_reference(value)
    )


@functools.lru_cache(maxsize=1024)
def _slots(kind: Any) -> list[tuple[str, Any]]:
    """A class's `__slots__`, or the fields of a built-in holder such as `partial` or `property`."""
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return [(name, slot) for name, slot in members if type(slot) is MemberDescriptorType]
