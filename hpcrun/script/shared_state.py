"""Refusing tasks that talk to the script by other means than their results, which a replay could not repeat."""

from collections.abc import Callable
from typing import Any

from hpcrun import integrations
from hpcrun.model.errors import HpcrunError
from hpcrun.pickling.binding import labelled
from hpcrun.pickling.reach import Reach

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


def refuse(name: str, function: Any, arguments: Any, initargs: Any, warn: Callable[[str], None]) -> None:
    """A lock that workers inherit is let through, since it carries nothing. So is the queue of a logging handler."""
    inherited = labelled(function) | {"function": function, "initargs": initargs}
    for roots, locks_pass in (({"arguments": arguments}, False), (inherited, True)):
        for path, value in Reach(roots).objects.values():
            is_lock = any(base.__name__ == "SemLock" for base in type(value).__mro__)
            if (what := _what(value)) and not (is_lock and locks_pass) and ".handlers[" not in path:
                text = (
                    f"The tasks of {name} use {what} ({path.removeprefix('__main__.')}), so they cannot be replayed: "
                    "a resume would skip what finished tasks did with it. Return those values instead, or leave "
                    "this kind of pool out with --adopt-only."
                )
                warn(text)  # the script may well catch the error
                raise HpcrunError(text)


def _what(value: Any) -> str | None:
    if any(library.is_shared_memory(value) for library in integrations.loaded()):
        return "shared memory"
    return next((_SHARED[base.__module__] for base in type(value).__mro__ if base.__module__ in _SHARED), None)
