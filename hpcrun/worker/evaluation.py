"""One call of the user's function, from a pickled candidate to a pickled outcome."""

from collections.abc import Callable
from typing import Any

from hpcrun.ipc.messages import Evidence, Raised, Returned
from hpcrun.model.errors import OutOfMemory, ProgramFailed, StopCommandFailed
from hpcrun.model.records import Stored
from hpcrun.pickling import pickles
from hpcrun.pickling.frames import enters_evaluation
from hpcrun.pickling.preview import preview
from hpcrun.store import values
from hpcrun.system.process_state import process_state
from hpcrun.worker import context
from hpcrun.worker.tracebacks import one_line, users_traceback

_TRACEBACK_CHARACTERS = 20_000

Put = Callable[[bytes], Stored]


def pack(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, str]:
    """A call's arguments as one candidate, and how `call` is to spread it."""
    if kwargs:
        return {"args": args, "kwargs": kwargs}, "**"
    return (args[0], "") if len(args) == 1 else (args, "*")


@enters_evaluation
def call(
    evaluation: context.Context, function: Callable[..., Any], candidate: Any, spread: str
) -> Any:
    """Call `function` with the candidate, while `evaluation` is this process's current one.

    `spread` says how the candidate becomes arguments, as `pack` has returned it.
    """
    outer = process_state.evaluation
    process_state.evaluation = evaluation
    try:
        if spread == "**":
            return function(*candidate["args"], **candidate["kwargs"])
        return function(*candidate) if spread else function(candidate)
    finally:
        process_state.evaluation = outer


def returned(result: Any, writer: values.ValueWriter | None) -> Returned:
    """The message for a result, which this pickles and stores."""
    if pickled := pickles.dumps_if_number(result):
        return Returned(writer.put(pickled) if writer else values.inline(pickled), *preview(result))
    spool = values.Spool(writer)
    pickles.dump_result(result, spool)
    if spool.held:  # the pickle is small enough to be in memory
        # A finished evaluation never runs again, so a result that cannot be loaded must fail now.
        pickles.loads(spool.held)
    return Returned(spool.finish(), *preview(result))


def raised(error: BaseException, put: Put, had_children: bool = False) -> Raised:
    """The message for an error, with any evidence that a stop signal may have caused it."""
    try:
        data = pickles.dumps(error, "exception")
    except pickles.Unpicklable:
        data = None
    evidence = None
    # A job's signal reaches the evaluation's programs and the handlers of its libraries too.
    if isinstance(error, (ProgramFailed, ConnectionError)) or not isinstance(error, Exception):
        evidence = None if isinstance(error, StopCommandFailed) else Evidence.ABRUPT_ERROR
    elif had_children:
        evidence = Evidence.HAD_CHILDREN
    trace = users_traceback(error)[-_TRACEBACK_CHARACTERS:]
    stored = None if data is None else put(data)
    lacked_memory = isinstance(error, (OutOfMemory, MemoryError))
    if isinstance(error, ProgramFailed):
        return Raised(str(error), "", stored, evidence, lacked_memory=lacked_memory)
    return Raised(one_line(error), trace, stored, evidence, lacked_memory=lacked_memory)
