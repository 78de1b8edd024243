"""`recorded`: a function whose calls are evaluations that run in the script's own process."""

import functools
import inspect
import threading
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, TypeVar, cast

from hpcrun.identity.binding import bound_data
from hpcrun.model.errors import HpcrunError
from hpcrun.pickling import rules
from hpcrun.pickling.preview import short_repr
from hpcrun.script import scope
from hpcrun.system.process_state import process_state
from hpcrun.worker import evaluation
from hpcrun.worker.context import Context

F = TypeVar("F", bound=Callable[..., Any])

_MARK = "_hpcrun_recorded"


def recorded(function: F) -> F:
    """Record each call of `function`, so that a resume gives back its outcome and skips it.

    The calls run one at a time in the script's own process, as they do without this.
    """
    if isinstance(function, (staticmethod, classmethod)):
        return cast(F, type(function)(recorded(function.__func__)))
    if getattr(function, _MARK, False) is True:
        return function
    _refuse_what_has_no_result(function)

    @functools.wraps(function, updated=("__dict__",) if type(function) is FunctionType else ())
    def recording(*args: Any, **kwargs: Any) -> Any:
        return _call(function, args, kwargs)

    if type(function) is not FunctionType:  # it may have methods, such as `cache_clear`
        for name, member in vars(type(function)).items():
            if callable(member) and not name.startswith("_"):
                setattr(recording, name, getattr(function, name))
    setattr(recording, _MARK, True)
    return cast(F, recording)


def _refuse_what_has_no_result(function: Any) -> None:
    if not callable(function) or isinstance(function, type):
        raise HpcrunError(
            f"Only a function or a method can be recorded, and {short_repr(function)} is neither."
        )
    tests = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    if any(test(function) for test in tests):
        raise HpcrunError(
            f"{function.__qualname__} cannot be recorded, since it does its work only after it has "
            "returned. Record a function that it calls."
        )


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Make one call of a recorded function. Inside an evaluation it is a plain call."""
    if process_state.evaluation:
        return function(*args, **kwargs)
    if not scope.is_script():
        return _call_unrecorded(function, args, kwargs)
    candidate = _by_names(function, args, kwargs)
    if candidate is None:  # the function raises its own error for such arguments
        return function(*args, **kwargs)
    # A method's `self` or `cls` counts as bound data, and not as a part of the candidate.
    # No method is bound to None, so that is an ordinary argument.
    known_as = function
    first_name = next(iter(candidate), None)
    if first_name in ("self", "cls") and candidate[first_name] is not None:
        known_as = MethodType(function, candidate.pop(first_name))
    for name in rules.current().ignored:  # what is not compared need not be able to be pickled
        candidate.pop(name, None)
    run = functools.partial(function, *args, **kwargs)
    return scope.recorded_calls().call(known_as, candidate, run)


def _call_unrecorded(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run the function without recording it.

    That happens under plain Python, on another thread, and in a process that the script has forked.
    """
    run = functools.partial(function, *args, **kwargs)
    scope.say_why_not_recorded(
        f"{bound_data(function)[0]} was called on another thread, whose calls are not recorded, "
        "and run again at every resume. To run calls side by side, use hpcrun.map."
    )
    if threading.current_thread() is not threading.main_thread():
        return run()  # a process has one current evaluation, which is the main thread's
    return evaluation.call(Context(0), run, (), "*")


def _by_names(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any] | None:
    """The arguments by their parameters' names, however passed. None if they do not fit."""
    signature = _signature(function)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError:
        return None
    named: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        is_keywords = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        if is_keywords and (hidden := named.keys() & value.keys()):
            _warn_of_hidden(function, min(hidden))
        named.update(value if is_keywords else {name: value})
    return named


def _warn_of_hidden(function: Any, name: str) -> None:
    """A keyword has the name of a parameter such as `*args`, and takes its place in the candidate.

    To keep both would change the fingerprints that are on record.
    """
    scope.runtime().link.warn(
        f"{bound_data(function)[0]} got the keyword {name}=, and also has a parameter of that "
        "name. A resume does not compare what that parameter gets, so a change to it goes "
        "unnoticed. Rename the parameter or, if it is a decorator's, put @recorded below that."
    )


def _signature(function: Any) -> inspect.Signature:
    if type(function) is FunctionType:
        return _signature_of_function(function)
    try:
        return inspect.signature(function)
    except ValueError:  # a compiled function may have none
        return inspect.signature(lambda *args, **kwargs: None)


@functools.lru_cache(maxsize=256)
def _signature_of_function(function: FunctionType) -> inspect.Signature:
    """The function's own signature, and not that of any function that it wraps.

    A decorator's wrapper may take other arguments than the wrapped function.
    """
    return inspect.signature(function, follow_wrapped=False)
