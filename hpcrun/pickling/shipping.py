"""The function, and what it needs of the script, for a worker that was not forked from the script."""

import copyreg
import importlib
import sys
from collections.abc import Iterator
from enum import Enum
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from hpcrun.integrations.base import is_heap_type
from hpcrun.pickling import pickles
from hpcrun.pickling.pieces import Pieces
from hpcrun.pickling.reach import Reach, is_users, is_users_code, names_in, users_code, users_modules

_DEPTH = 4
Parts = tuple[dict[Any, Any], dict[Any, Any]]  # by key: the values that travel, and the `Parts` of the others
_kept_alive: list[Any] = []


class PackedFunction(NamedTuple):
    pickled: bytes | Pieces
    libraries: list[str]  # the modules that unpacking it imports, as far as can be seen
    own_modules: list[str]  # likewise, of the user's own


def pack(function: Any) -> PackedFunction:
    """Candidates and results name the script's classes and functions, so those that can travel go along."""
    code = users_code()
    by_name = {name: value for name, value in code.items() if name.startswith("__main__.")}
    # The worker imports the user's other modules afresh, without what the script has set in them.
    reach = Reach({"function": function} | code)
    by_name |= {name: value for name, value in reach.globals.items() if not name.startswith("__main__.")}
    by_name |= dict(_globals_of_modules_used_whole(reach))
    attributes = list(_class_attributes(reach))
    classes = _made_at_run_time()
    try:
        pickled = pickles.dumps_by_value((function, by_name, attributes, classes, []))
    except Exception:
        pickles.dumps_by_value(function, explain=True)
        staying = [name for name, value in by_name.items() if not _travels(value)]
        parts = [(name, _parts_that_travel(by_name[name])) for name in staying if not name.startswith("__main__.")]
        travelling = {name: value for name, value in by_name.items() if name not in staying}
        pickled = pickles.dumps_by_value(
            (function, travelling, list(filter(_travels, attributes)), list(filter(_travels, classes)), parts)
        )
    needed, own = reach.modules() | {path.rpartition(".")[0] for path in by_name}, users_modules()
    in_order = [name for name in list(sys.modules) if name in needed and name != "__main__"]
    return PackedFunction(
        pickled, [name for name in in_order if name not in own], [name for name in in_order if name in own]
    )


def unpack(loaded: Any) -> Any:
    function, by_name, attributes, classes, parts = pickles.function_from(loaded)
    _kept_alive.extend(classes)
    for path, value in by_name.items():
        module, _, name = path.rpartition(".")
        setattr(sys.modules.get(module) or importlib.import_module(module), name, value)
    for cls, name, value in attributes:
        setattr(cls, name, value)
    for path, its in parts:
        module, _, name = path.rpartition(".")
        _put_parts(getattr(importlib.import_module(module), name, None), its)
    return function


def _parts_that_travel(value: Any, depth: int = _DEPTH) -> Parts:
    """Of an object that does not, such as a simulator that holds a lock. The worker's import makes its own, which
    must get what the script has set in this one."""
    held = _held_by(value) if depth else {}
    whole = {key: item for key, item in held.items() if _travels(item)}
    return whole, {key: _parts_that_travel(item, depth - 1) for key, item in held.items() if key not in whole}


def _put_parts(value: Any, parts: Parts) -> None:
    (held := _held_by(value)).update(parts[0])
    for key, inner in parts[1].items():
        _put_parts(held.get(key), inner)


def _held_by(value: Any) -> dict[Any, Any]:
    """A library's object is left whole, since half of its state may not fit the other half."""
    if type(value) is dict:
        return value
    return getattr(value, "__dict__", {}) if is_users_code(type(value)) or type(value) is SimpleNamespace else {}


def _globals_of_modules_used_whole(reach: Reach) -> Iterator[tuple[str, Any]]:
    """The code does not name what it reads of a module that an object holds, or that it gives to `getattr`."""
    met = [value for _, value in reach.objects.values()]
    for function in [value for value in met if type(value) is FunctionType and is_users_code(value)]:
        if (named := names_in(function.__code__)) & {"getattr", "vars", "__dict__"}:
            met += [function.__globals__.get(name) for name in named]
    for module in dict.fromkeys(value for value in met if is_users(value) and value.__name__ != "__main__"):
        for name, value in vars(module).items():
            if not (name.startswith("__") or isinstance(value, (ModuleType, type, FunctionType))):
                yield f"{module.__name__}.{name}", value


def _class_attributes(reach: Reach) -> Iterator[tuple[type, str, Any]]:
    """The data, and the methods that were put in from outside, on the classes of the user's other modules."""
    for _, cls in reach.objects.values():
        if isinstance(cls, type) and is_users_code(cls) and cls.__module__ != "__main__" and not issubclass(cls, Enum):
            for name, value in vars(cls).items():
                is_patch = type(value) is FunctionType and value.__globals__.get("__name__") == "__main__"
                if is_patch or not (name.startswith(("__", "_abc_")) or hasattr(type(value), "__get__")):
                    yield cls, name, value


def _made_at_run_time() -> list[type]:
    """Classes that their library knows how to make again, as DEAP does those of its `creator`."""
    # NumPy's metaclass is built in, and its classes come with its import.
    metaclasses = tuple(kind for kind in copyreg.dispatch_table if issubclass(kind, type) and is_heap_type(kind))
    classes: list[type] = [object] if metaclasses else []
    for cls in classes:  # which grows
        below: list[type] = type.__subclasses__(cls)
        classes += [sub for sub in below if sub.__bases__[0] is cls]
    return [cls for cls in classes if isinstance(cls, metaclasses)]


def _travels(value: Any) -> bool:
    try:
        pickles.dumps_by_value(value)
    except Exception:
        return False
    return True
