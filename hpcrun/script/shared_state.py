"""Refusing tasks that talk to the script by other means than their results, which a replay could not repeat."""

import sys
from types import FunctionType
from typing import Any

from hpcrun import integrations
from hpcrun.pickling.binding import labelled
from hpcrun.pickling.reach import Reach, is_users_code, names_in

# By the module of a class or of one of its bases.
_SHARED = {
    "multiprocessing.queues": "a queue",
    "multiprocessing.connection": "a pipe",
    "multiprocessing.managers": "an object of a Manager",
    "multiprocessing.sharedctypes": "shared memory",
    "multiprocessing.shared_memory": "shared memory",
    "multiprocessing.heap": "shared memory",
    "multiprocessing.synchronize": "a lock or an event",
}
_ATTACHERS = {"SharedMemory", "ShareableList"}  # with which a task can reach shared memory by its name


def may_be_in_arguments() -> bool:
    """Whether it is worth looking at every task, and not only at each function's first."""
    return "multiprocessing.managers" in sys.modules or "multiprocessing.shared_memory" in sys.modules


def in_arguments(arguments: Any) -> str | None:
    """What is shared, and where."""
    return _find({"arguments": arguments}, locks_pass=False)


def in_workers(function: Any, initializer: Any, initargs: Any) -> str | None:
    """A lock that workers inherit is let through, since it carries nothing. So is the queue of a logging handler."""
    roots = labelled(function) | {"function": function, "initializer": initializer, "initargs": initargs}
    return _find(roots, locks_pass=True)


def refusal(function: str, found: str) -> str:
    return (
        f"The tasks of {function} use {found}, so they cannot be replayed: a resume would skip what finished tasks did "
        "with it. Return those values instead, or leave this kind of pool out with --adopt-only."
    )


def _find(roots: dict[str, Any], locks_pass: bool) -> str | None:
    for path, value in Reach(roots).objects.values():
        is_lock = any(base.__name__ == "SemLock" for base in type(value).__mro__)
        if (what := _what(value)) and not (is_lock and locks_pass) and ".handlers[" not in path:
            return f"{what} ({path.removeprefix('__main__.')})"
        if type(value) is FunctionType and is_users_code(value) and names_in(value.__code__) & _ATTACHERS:
            return f"shared memory (in {value.__qualname__})"
    return None


def _what(value: Any) -> str | None:
    if any(library.is_shared_memory(value) for library in integrations.loaded()):
        return "shared memory"
    return next((_SHARED[base.__module__] for base in type(value).__mro__ if base.__module__ in _SHARED), None)
