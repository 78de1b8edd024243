"""Where libraries of evolutionary algorithms keep the function that they evaluate."""

import functools
import inspect
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from hpcrun.libraries.base import derives_from


def objectives_among(variables: Iterable[Any]) -> Iterator[Any]:
    """The functions that libraries are going to evaluate, as far as these variables show it."""
    yield from filter(None, map(_objective_of, variables))
    # A pymoo problem's `_evaluate` only fills in a dict. `do`, which calls it, returns the dict.
    if problem_class := getattr(sys.modules.get("pymoo.core.problem"), "Problem", None):
        yield getattr(problem_class, "do", None)


def _objective_of(value: Any) -> Any:
    """The function of a DEAP toolbox, or of a LEAP problem or its class. Else None."""
    if derives_from(value, "deap", "Toolbox"):
        registered = vars(value).get("evaluate")
        return registered.func if isinstance(registered, functools.partial) else None
    cls = value if issubclass(type(value), type) else type(value)
    is_problem = any(base.__module__ == "leap_ec.problem" for base in cls.__mro__[1:])
    return getattr(cls, "evaluate", None) if is_problem and not inspect.isabstract(cls) else None
