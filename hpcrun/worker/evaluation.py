"""One call of the user's function, from a pickled candidate to a pickled outcome."""

from collections.abc import Callable
from typing import Any

from hpcrun.ipc.messages import Raised, Returned
from hpcrun.model.errors import ProgramFailed
from hpcrun.model.records import Stored
from hpcrun.pickling import pickles
from hpcrun.pickling.preview import preview
from hpcrun.worker import context
from hpcrun.worker.tracebacks import one_line, users_traceback

_TRACEBACK_CHARACTERS = 20_000
_CHECKED_BYTES = 1 << 20

Put = Callable[[bytes], Stored]


def pack(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, str]:
    """A call's arguments as one candidate, and how `call` is to spread it."""
    if kwargs:
        return {"args": args, "kwargs": kwargs}, "**"
    return (args[0], "") if len(args) == 1 else (args, "*")


def call(evaluation: context.Context, function: Callable[..., Any], candidate: Any, spread: str) -> Any:
    outer, context.active = context.active, evaluation
    try:
        if spread == "**":
            return function(*candidate["args"], **candidate["kwargs"])
        return function(*candidate) if spread else function(candidate)
    finally:
        context.active = outer


def returned(result: Any, put: Put) -> Returned:
    data = pickles.dumps(result, "result")
    if len(data) < _CHECKED_BYTES:
        pickles.loads(data)  # a finished evaluation never runs again, so find out now if this is unreadable
    return Returned(put(data), *preview(result))


def raised(error: BaseException, put: Put, had_children: bool = False) -> Raised:
    try:
        data = pickles.dumps(error, "exception")
    except pickles.Unpicklable:
        data = None
    # A job's signal reaches the evaluation's programs and the handlers of its libraries too.
    may_be_signal = had_children or isinstance(error, ConnectionError) or not isinstance(error, Exception)
    trace = users_traceback(error)[-_TRACEBACK_CHARACTERS:]
    if isinstance(error, ProgramFailed):
        return Raised(str(error), "", None if data is None else put(data), may_be_signal=True)
    return Raised(one_line(error), trace, None if data is None else put(data), may_be_signal)
