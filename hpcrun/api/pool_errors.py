"""The classes by which scripts catch the failures of the real pools.

Each of our errors keeps its own class and gains the pool's, so a handler for either catches it.
"""

import functools
from typing import Any

from hpcrun.model.errors import EvaluationError
from hpcrun.pickling.pickles import Unpicklable
from hpcrun.script.client.failures import WorkerTraceback

# How the supervisor begins the error message for a worker's death, in the journals of all releases.
_WORKER_DIED = "its process "


def as_in_executor(error: EvaluationError, is_adopted: bool) -> Exception:
    """The exception that an executor's future gives for a failed evaluation.

    Only an adopted executor reports a worker's death as `BrokenProcessPool`. That is a
    `RuntimeError`, and a script that was written for `hpcrun.Executor` does not expect its `except
    RuntimeError` to hide a death.
    """
    from concurrent.futures import process  # slow: it imports all of multiprocessing

    _retype_traceback(error, process._RemoteTraceback)
    if is_adopted:
        return with_class_for_death(process.BrokenProcessPool, error)
    return functions_own(error)


def as_in_pool(error: EvaluationError) -> Exception:
    """The exception that a `Pool` gives for a failed evaluation.

    A result that cannot be pickled gives a `MaybeEncodingError`. A worker's death gains no class,
    since a real `Pool` has no error for that: it waits for ever.
    """
    from multiprocessing import pool

    _retype_traceback(error, pool.RemoteTraceback)  # type: ignore[attr-defined]
    if isinstance(error.cause, Unpicklable) and error.cause.what.startswith("result"):
        raised = _also(pool.MaybeEncodingError, error.cause)  # type: ignore[attr-defined]
        vars(raised).update(exc=error.cause.what, value="the result")
        return raised
    return functions_own(error)


def with_class_for_death(died: type[Exception], error: EvaluationError) -> Exception:
    """The function's own exception or, if its worker died, an error that is also a `died`."""
    if error.cause is None and error.args[2].startswith(_WORKER_DIED):  # args[2] is the message
        return _also(died, error)
    return functions_own(error)


def functions_own(error: EvaluationError) -> Exception:
    """The exception that the function raised, or our own error where there is none."""
    return error.cause if isinstance(error.cause, Exception) else error


def _retype_traceback(error: EvaluationError, remote: Any) -> None:
    """Give the worker's traceback the real pool's class `remote`.

    Scripts read the traceback as `__cause__.tb`, which only that class has.
    """
    if error.cause is not None and isinstance(error.cause.__cause__, WorkerTraceback):
        retyped = remote(str(error.cause.__cause__))
        BaseException.__setattr__(error.cause, "__cause__", retyped)  # its class may be frozen


def _also(theirs: type[Exception], error: Exception) -> Exception:
    """A copy of our error that is also an instance of `theirs`."""
    both = _subclass_of(type(error), theirs)  # type: ignore[arg-type]
    raised = both.__new__(both, *error.args)
    vars(raised).update(vars(error))
    raised.__cause__ = error.__cause__
    return raised


@functools.cache
def _subclass_of(ours: Any, theirs: Any) -> type[Exception]:
    def reduce(error: Exception) -> tuple[Any, ...]:
        """A pickle names our class, since this one cannot be imported."""
        return ours, error.args, vars(error)

    return type(
        ours.__name__, (ours, theirs), {"__module__": ours.__module__, "__reduce__": reduce}
    )
