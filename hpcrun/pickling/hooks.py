"""Calling a class's own pickling code, such as `__getstate__`, as often as a plain pool would.

Such a hook can change its object: neat-python's draws the next id from a counter. hpcrun takes a
task apart several times, for its pickle, its fingerprint and its outline, and not equally often in
a replay. So the hook runs once for a task, and all of these use what it returned.
"""

import copyreg
import functools
import sys
from types import FunctionType
from typing import Any

from hpcrun import libraries
from hpcrun.pickling.attributes import children
from hpcrun.system.process_state import process_state

_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__", "__getnewargs_ex__", "__getnewargs__")
_PROTOCOL = 4  # part of the disk format, since what a hook returns can depend on it
_ITERATOR_PLACES = (3, 4)  # in a reduction: those of a list's items and of a dict's pairs


class Reductions:
    """What the hooks have returned for one task. Within `with`, all pickling takes it from here.

    No evaluation and no fork may happen within that block: they would get an object's state as it
    was before.
    """

    __slots__ = ("_by_id", "_outer")

    def __init__(self) -> None:
        # By id, each object with its reduction. The object is held so that no other gets its id.
        self._by_id: dict[int, tuple[Any, Any]] = {}
        self._outer: list[Reductions | None] = []

    def __enter__(self) -> None:
        self._outer.append(process_state.reductions)
        process_state.reductions = self

    def __exit__(self, *exception: object) -> None:
        process_state.reductions = self._outer.pop()

    @property
    def has_called_hooks(self) -> bool:
        return bool(self._by_id)

    def of(self, value: Any) -> Any:
        """What the value's hook returns. The hook is called only the first time."""
        if id(value) not in self._by_id:
            self._by_id[id(value)] = value, _with_iterators(_call_hook(value), list)
        _, reduction = self._by_id[id(value)]
        return _with_iterators(reduction, iter)


class PublicAttributes(Reductions):
    """Takes an object apart by its public attributes, and calls none of its hooks.

    Diagnostics use this, since they must not change an object. Private attributes are left out
    because they are mostly caches.
    """

    __slots__ = ()

    def of(self, value: Any) -> Any:
        public = {}
        for step, part in children(value, items=None):
            if not step.startswith("._"):
                public[step.removeprefix(".")] = part
        return type(value), (), public


def is_intercepted(value: Any) -> bool:
    """Whether `reduced` takes this value from the open `Reductions`, and not from its hook."""
    kind: Any = type(value)
    return process_state.reductions is not None and _has_unknown_hook(kind)


def reduced(value: Any) -> Any:
    """The value taken apart, as `__reduce_ex__` returns it."""
    if process_state.reductions and is_intercepted(value):
        return process_state.reductions.of(value)
    return _call_hook(value)


def _call_hook(value: Any) -> Any:
    reducer = copyreg.dispatch_table.get(type(value))
    return reducer(value) if reducer else value.__reduce_ex__(_PROTOCOL)


@functools.lru_cache(maxsize=1024)
def _has_unknown_hook(kind: Any) -> bool:
    """Whether the class has pickling code in Python that may change its object.

    The hooks of the standard library, and of libraries that hpcrun knows, change nothing.
    """
    if issubclass(kind, type):  # what a class defines is for its instances
        return False
    hooks = [copyreg.dispatch_table.get(kind), *(getattr(kind, name, None) for name in _HOOKS)]
    packages = {
        str(hook.__module__).partition(".")[0] for hook in hooks if type(hook) is FunctionType
    }
    return bool(packages - sys.stdlib_module_names - libraries.PACKAGES - {"hpcrun"})


def _with_iterators(reduction: Any, convert: Any) -> Any:
    """The reduction with `convert` applied to its iterators, each of which works only once."""
    if not isinstance(reduction, tuple):
        return reduction
    parts = list(reduction)
    for place in _ITERATOR_PLACES:
        if place < len(parts) and parts[place] is not None:
            parts[place] = convert(parts[place])
    return tuple(parts)
