"""Finding tasks that reach the script by more than their results, which replay cannot repeat."""

import sys
from collections.abc import Iterable
from typing import Any

from hpcrun import libraries
from hpcrun.identity.binding import bound_data, code_key, labelled
from hpcrun.pickling.reach import Reach
from hpcrun.pickling.users_code import is_users_function, names_in

# What a message calls a shared object, by the module of its class or of one of its bases.
_SHARED = {
    "multiprocessing.queues": "a queue",
    "multiprocessing.connection": "a pipe",
    "multiprocessing.managers": "an object of a Manager",
    "multiprocessing.sharedctypes": "shared memory",
    "multiprocessing.shared_memory": "shared memory",
    "multiprocessing.heap": "shared memory",
    "multiprocessing.synchronize": "a lock or an event",
}
# With these a task can reach shared memory by its name.
_ATTACHERS = {"SharedMemory", "ShareableList"}


class SharedStateSearch:
    """Searches the tasks of one pool for queues, pipes, locks and shared memory."""

    def __init__(self, initializer: Any, initargs: Any) -> None:
        self._start = {"initializer": initializer, "initargs": initargs}
        self._clean: set[object] = set()  # functions whose first task has shared nothing

    def find(self, function: Any, arguments: Iterable[Any]) -> str | None:
        """The start of a sentence on what the tasks share and where, or None if nothing.

        `arguments` has one item for each task.
        """
        key = code_key(function)
        found = None
        if key not in self._clean:
            # A lock that workers inherit is let through, since it carries nothing.
            roots = labelled(function) | {"function": function} | self._start
            found = _find(roots, locks_pass=True)
        for task_arguments in arguments:
            if found or (key in self._clean and not _may_be_in_any_task()):
                break
            found = _find({"arguments": task_arguments}, locks_pass=False)
            if not found:
                self._clean.add(key)
        return found and f"The tasks of {bound_data(function)[0]} use {found}"


def _may_be_in_any_task() -> bool:
    """Whether it is worth looking at every task, and not only at each function's first."""
    modules = ("multiprocessing.managers", "multiprocess.managers", "multiprocessing.shared_memory")
    return any(map(sys.modules.__contains__, modules))


def _find(roots: dict[str, Any], locks_pass: bool) -> str | None:
    """Words for the first shared object that the roots reach, and its path. Else None.

    The queue of a logging handler is always let through, and with `locks_pass` so is a lock.
    """
    for path, value in Reach(roots).objects.values():
        is_lock = any(base.__name__ == "SemLock" for base in type(value).__mro__)
        passes = (is_lock and locks_pass) or ".handlers[" in path
        what = _what(value)
        if what and not passes:
            return f"{what} ({path.removeprefix('__main__.')})"
        if is_users_function(value) and names_in(value.__code__) & _ATTACHERS:
            return f"shared memory (in {value.__qualname__})"
    return None


def _what(value: Any) -> str | None:
    """What kind of shared object the value is, in words. None if it is not shared."""
    if any(library.is_shared_memory(value) for library in libraries.loaded()):
        return "shared memory"
    for base in type(value).__mro__:
        module = str(base.__module__).replace("multiprocess.", "multiprocessing.")
        if module in _SHARED:
            return _SHARED[module]
    return None
