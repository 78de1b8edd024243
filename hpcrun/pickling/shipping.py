"""The function, and what it needs of the script, for a worker that was not forked from it."""

import builtins
import copyreg
import importlib
import sys
from collections.abc import Iterator
from enum import Enum
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from hpcrun.libraries.base import is_heap_type
from hpcrun.pickling import pickles
from hpcrun.pickling.pieces import Pieces
from hpcrun.pickling.reach import Reach
from hpcrun.pickling.users_code import (
    is_users_code,
    is_users_module,
    names_in,
    top_level_code,
    users_modules,
)

_DEPTH = 4  # how deep an object that cannot be pickled is searched for parts that can


class Parts(NamedTuple):
    """What can be sent of an object that cannot be pickled, by key or attribute."""

    whole: dict[Any, Any]  # the values that can be pickled
    partial: dict[Any, "Parts"]  # the others


class _Cargo(NamedTuple):
    """What is pickled for the worker."""

    function: Any
    globals: dict[str, Any]  # by full name
    class_attributes: list[tuple[type, str, Any]]
    classes: list[type]  # the classes that a library has made at run time
    partial_globals: dict[str, Parts]
    # The script's functions share one copy of its globals, to which this empty function leads.
    empty_function: Any


_kept_alive: list[Any] = []  # classes that no module holds, and that candidates may name


class PackedWork(NamedTuple):
    """A `PoolWork` as one pickle, with all that it needs of the script."""

    pickled: bytes | Pieces
    libraries: list[str]  # the modules that unpacking it imports, as far as can be seen
    own_modules: list[str]  # likewise, of the user's own


def pack(function: Any) -> PackedWork:
    """Pickle the function with what it needs of the script and of the user's other modules.

    Candidates and results name the script's classes and functions, so those go along too.
    """
    code = top_level_code()
    by_name = {name: value for name, value in code.items() if _is_of_script(name)}
    # The worker imports the user's other modules afresh, without what the script has set in them.
    reach = Reach({"function": function} | code)
    by_name |= {name: value for name, value in reach.globals.items() if not _is_of_script(name)}
    by_name |= dict(_globals_of_modules_used_whole(reach))
    empty_function = FunctionType((lambda: None).__code__, vars(sys.modules["__main__"]))
    attributes = list(_class_attributes(reach))
    cargo = _Cargo(function, by_name, attributes, _made_at_run_time(), {}, empty_function)
    try:
        pickled = pickles.dumps_by_value(cargo)
    except Exception:
        pickles.dumps_by_value(function, explain=True)  # raises if the function is at fault
        pickled = pickles.dumps_by_value(_only_what_travels(cargo))

    needed = reach.modules() | {name.rpartition(".")[0] for name in by_name}
    in_order = [name for name in list(sys.modules) if name in needed and name != "__main__"]
    own = users_modules()
    return PackedWork(
        pickled,
        libraries=[name for name in in_order if name not in own],
        own_modules=[name for name in in_order if name in own],
    )


def unpack(loaded: Any) -> Any:
    """Set the worker's modules up as the script has them, and return the function."""
    cargo: _Cargo = pickles.function_from(loaded)
    _kept_alive.extend(cargo.classes)
    # cloudpickle puts the module's dict there, but a script has the module itself.
    cargo.empty_function.__globals__["__builtins__"] = builtins
    for path, value in cargo.globals.items():
        module, _, name = path.rpartition(".")
        setattr(sys.modules.get(module) or importlib.import_module(module), name, value)
    for cls, name, value in cargo.class_attributes:
        setattr(cls, name, value)
    for path, parts in cargo.partial_globals.items():
        module, _, name = path.rpartition(".")
        _put_parts(getattr(importlib.import_module(module), name, None), parts)
    return cargo.function


def _is_of_script(full_name: str) -> bool:
    return full_name.startswith("__main__.")


def _only_what_travels(cargo: _Cargo) -> _Cargo:
    """The cargo without what cannot be pickled.

    Where such a global is of another module than the script, the parts that can be pickled stay.
    """
    whole = {}
    partial = {}
    for name, value in cargo.globals.items():
        if _travels(value):
            whole[name] = value
        elif not _is_of_script(name):
            partial[name] = _parts_that_travel(value)
    attributes = list(filter(_travels, cargo.class_attributes))
    classes = list(filter(_travels, cargo.classes))
    return _Cargo(cargo.function, whole, attributes, classes, partial, cargo.empty_function)


def _parts_that_travel(value: Any, depth: int = _DEPTH) -> Parts:
    """The parts that can be pickled of an object that cannot, such as one with a lock.

    The worker makes such an object itself when it imports the module. The parts give that object
    what the script has set in this one.
    """
    parts = Parts({}, {})
    if depth:
        for key, item in _held_by(value).items():
            if _travels(item):
                parts.whole[key] = item
            else:
                parts.partial[key] = _parts_that_travel(item, depth - 1)
    return parts


def _put_parts(value: Any, parts: Parts) -> None:
    held = _held_by(value)
    held.update(parts.whole)
    for key, inner in parts.partial.items():
        _put_parts(held.get(key), inner)


def _held_by(value: Any) -> dict[Any, Any]:
    """The dict in which a value keeps its items or attributes, for reading and for updating.

    It is empty for a library's object, which is not sent in parts: half of its state may not fit
    the other half.
    """
    if type(value) is dict:
        return value
    if is_users_code(type(value)) or type(value) is SimpleNamespace:
        return getattr(value, "__dict__", {})
    return {}


def _globals_of_modules_used_whole(reach: Reach) -> Iterator[tuple[str, Any]]:
    """All the data of a module that an object holds, or that the code gives to `getattr`.

    The code does not name what it reads of such a module.
    """
    met = reach.values()
    for function in reach.users_functions():
        named = names_in(function.__code__)
        if named & {"getattr", "vars", "__dict__"}:
            met += [function.__globals__.get(name) for name in named]
    for module in dict.fromkeys(filter(is_users_module, met)):
        if module.__name__ == "__main__":
            continue
        for name, value in vars(module).items():
            if not (name.startswith("__") or isinstance(value, (ModuleType, type, FunctionType))):
                yield f"{module.__name__}.{name}", value


def _class_attributes(reach: Reach) -> Iterator[tuple[type, str, Any]]:
    """The data, and the script's own methods, on the classes of the user's other modules."""
    for cls in reach.values():
        if not isinstance(cls, type) or not is_users_code(cls):
            continue
        if cls.__module__ == "__main__" or issubclass(cls, Enum):
            continue
        for name, value in vars(cls).items():
            is_function = type(value) is FunctionType
            is_from_script = is_function and value.__globals__.get("__name__") == "__main__"
            is_data = not name.startswith(("__", "_abc_")) and not hasattr(type(value), "__get__")
            if is_from_script or is_data:
                yield cls, name, value


def _made_at_run_time() -> list[type]:
    """Classes that their library knows how to make again, as DEAP does those of its `creator`."""
    # NumPy's metaclass is built in, and its classes come with its import.
    metaclasses = tuple(
        kind for kind in copyreg.dispatch_table if issubclass(kind, type) and is_heap_type(kind)
    )
    classes: list[type] = [object] if metaclasses else []
    for cls in classes:  # the list grows as subclasses are found
        below: list[type] = type.__subclasses__(cls)
        classes += [sub for sub in below if sub.__bases__[0] is cls]
    return [cls for cls in classes if isinstance(cls, metaclasses)]


def _travels(value: Any) -> bool:
    """Whether the value can be pickled for a worker that does not have the script."""
    try:
        pickles.dumps_by_value(value)
    except Exception:
        return False
    return True
