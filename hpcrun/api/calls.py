"""`map`, and the small calls that go with it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, SupportsFloat, TypeVar

from hpcrun.api import contexts, futures
from hpcrun.api.mapping import MapCall
from hpcrun.model.errors import EvaluationError, HpcrunError
from hpcrun.pickling.preview import short_repr
from hpcrun.script import scope
from hpcrun.script.client.submissions import Call, Callee, WorkerPool
from hpcrun.system.process_state import process_state
from hpcrun.worker.context import CurrentEvaluation
from hpcrun.worker.prepared import PoolWork

T = TypeVar("T")


def map(
    fn: Callable[..., T],
    *iterables: Iterable[Any],
    key: Callable[[Any], Any] | None = None,
    cost: Callable[[Any], float] | None = None,
    on_error: Callable[[EvaluationError], T] | None = None,
    resources: Callable[[Any], Mapping[str, int]] | None = None,
) -> list[T]:
    """A parallel `map` whose results are recorded, and returned at once when the run is resumed.

    `key(candidate)` stands in for a candidate that holds something which differs from run to run.
    `cost(candidate)` is any number roughly proportional to its duration.
    `resources(candidate)` gives a dict with any of `cpus`, `gpus` and `ranks`.

    If an evaluation errors, the others finish and `EvaluationError` is raised, unless
    `on_error(error)` gives a value in its place.
    """
    if not iterables:
        raise TypeError("map() needs at least one iterable")
    options = {"key": key, "cost": cost, "on_error": on_error, "resources": resources}
    for name, function in options.items():
        if not (function is None or callable(function)):
            raise HpcrunError(
                f"{name}= takes a function, and is {short_repr(function)}. Write: {name}=lambda x: "
                "..."
            )
    runtime = scope.runtime()
    # All items are taken before any is submitted, since a generator may itself call hpcrun, or
    # change what `fn` reads.
    items = list(zip(*iterables, strict=False) if len(iterables) > 1 else iterables[0])
    spread = "*" if len(iterables) > 1 else ""
    callee = Callee(fn)
    pool = WorkerPool(runtime.link, PoolWork(fn))

    def calls() -> Iterator[Call]:
        for item in items:
            yield Call(pool, callee, item, spread, key, cost, resources)

    if resources:
        for call in calls():
            # What can never fit is refused before anything runs.
            runtime.outbox.check_resources(call)
    return MapCall(runtime, pool).evaluate(calls(), on_error)


def restore(default: T) -> T:
    """The state that was checkpointed, else `default`, in the script or in an evaluation."""
    if context := contexts.current():
        state: T = context.restore(default)
    else:
        futures.refuse_outstanding("restore")
        state = scope.stages().restore(default)
    return state


def checkpoint(state: Any) -> None:
    """Save `state` and the random generators, for the `restore` before this to give on a resume.

    Inside an evaluation, when time is nearly up, it saves and then pauses the evaluation.
    """
    if context := contexts.current():
        context.checkpoint(state)
    else:
        futures.refuse_outstanding("checkpoint")
        scope.stages().checkpoint(state)


def replaying() -> bool:
    """Whether the script is going over recorded history, so that side effects can be skipped."""
    return not contexts.current() and scope.runtime().session.replaying


def current() -> CurrentEvaluation:
    """The evaluation that is calling."""
    if process_state.evaluation is None:
        raise HpcrunError(
            "hpcrun.current() works only inside an evaluation. Call it from the mapped function."
        )
    return CurrentEvaluation(process_state.evaluation)


def report(**metrics: SupportsFloat) -> None:
    """Record one step of the script, or of the evaluation that is calling.

    A stop rule may end that evaluation with `EarlyStop`.
    """
    numbers: dict[str, float] = {}
    for name, value in metrics.items():
        try:
            numbers[name] = value if type(value) is int else float(value)
        except (TypeError, ValueError):
            raise HpcrunError(
                f"report() takes numbers, and {name} is {short_repr(value)}."
            ) from None
    (contexts.current() or scope.stages().long_job).report(numbers)
