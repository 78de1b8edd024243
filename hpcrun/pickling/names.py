"""Finding things by name.

Stored pickles call `find_class`, `global_generator` and `in_run`, so this module's path and their
signatures are part of the disk format.
"""

import importlib
import pickle
import random
import sys
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from hpcrun.system.process_state import process_state


def full_name(thing: Any) -> str:
    module = getattr(thing, "__module__", None)
    name = thing.__qualname__
    return name if module in ("__main__", None) else f"{module}.{name}"


def is_importable(thing: Any, main: Mapping[str, Any] | None = None) -> bool:
    """Whether a class or function is found by its name. `main` stands for the script's globals."""
    module = sys.modules.get(getattr(thing, "__module__", None) or "")
    first, *rest = thing.__qualname__.split(".")
    if main is not None and thing.__module__ == "__main__":
        found = main.get(first)
    else:
        found = getattr(module, first, None)
    for name in rest:
        found = getattr(found, name, None)
    return found is thing


def live_classes(base: type, module: str, name: str) -> list[type]:
    """This process's direct subclasses of `base` that have that module and qualified name."""
    subclasses: list[type] = type.__subclasses__(base)
    return [cls for cls in subclasses if (cls.__module__, cls.__qualname__) == (module, name)]


def fields_of(cls: type) -> tuple[str, ...] | None:
    """A named tuple's field names. None for any other class."""
    fields = getattr(cls, "_fields", None) if issubclass(cls, tuple) else None
    return fields if type(fields) is tuple else None


def find_class(
    base: type, module: str, name: str, spare: bytes | None, fields: tuple[str, ...] | None = None
) -> Any:
    """A class that no module holds, such as one that a function has made.

    It is this process's own, if it has one. Else it is made from the `spare`, a pickle by value.
    A named tuple must also have the same `fields`, since its values are pickled by position.
    """
    found = live_classes(base, module, name)
    if fields is not None:
        found = [cls for cls in found if fields_of(cls) == fields]
    if len(found) == 1:
        return found[0]
    if spare is None:
        raise AttributeError(f"the class {name} no longer exists")
    return pickle.loads(spare)


def global_generator(module: str) -> Any:
    """The loading process's own global generator, for a name from `global_generator_name`."""
    if module == "random":
        return random._inst
    return importlib.import_module("numpy.random.mtrand")._rand


def global_generators() -> list[Any]:
    """Those of the modules that this process has imported."""
    modules = ["random", "numpy"] if "numpy.random.mtrand" in sys.modules else ["random"]
    return list(map(global_generator, modules))


def global_generator_name(value: object) -> str | None:
    if value is random._inst:
        return "random"
    numpys = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
    if numpys is not None and value is numpys:
        return "numpy"
    return None


def within_run(value: object) -> str | None:
    """A path inside the run directory, relative to it, so that it follows when the run is moved."""
    run_root = process_state.run_root
    if run_root and isinstance(value, PurePath) and value.is_relative_to(run_root):
        return str(value.relative_to(run_root))
    return None


def in_run(relative: str) -> Path:
    """The inverse of `within_run`: the full path, in this process's run directory."""
    return (process_state.run_root or Path()) / relative
