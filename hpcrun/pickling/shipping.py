"""The function, and what it needs of the script, for a worker that was not forked from the script."""

import copyreg
import importlib
import sys
from typing import Any

from hpcrun.pickling import pickles
from hpcrun.pickling.reach import Reach, users_code

_kept_alive: list[Any] = []


def pack(function: Any) -> bytes:
    """Candidates and results name the script's classes and functions, so those that can travel go along."""
    code = users_code()
    by_name = {name: value for name, value in code.items() if name.startswith("__main__.")}
    # The worker imports the user's other modules afresh, without what the script has set in them.
    read = Reach({"function": function} | code).globals
    by_name |= {name: value for name, value in read.items() if not name.startswith("__main__.")}
    classes = _made_at_run_time()
    try:
        return pickles.dumps_by_value((function, by_name, classes))
    except Exception:
        pickles.dumps_by_value(function, explain=True)
        by_name = {name: value for name, value in by_name.items() if _travels(value)}
        return pickles.dumps_by_value((function, by_name, list(filter(_travels, classes))))


def unpack(data: bytes) -> Any:
    function, by_name, classes = pickles.loads_function(data)
    _kept_alive.extend(classes)
    for path, value in by_name.items():
        module, _, name = path.rpartition(".")
        setattr(sys.modules.get(module) or importlib.import_module(module), name, value)
    return function


def _made_at_run_time() -> list[type]:
    """Classes that their library knows how to make again, as DEAP does those of its `creator`."""
    metaclasses = tuple(kind for kind in copyreg.dispatch_table if issubclass(kind, type))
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
