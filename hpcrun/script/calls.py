"""`map`, and the small calls that go with it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, SupportsFloat, TypeVar

from hpcrun.model.errors import EvaluationError, HpcrunError
from hpcrun.pickling.preview import short_repr
from hpcrun.script import futures, scope
from hpcrun.script.mapping import Gathering
from hpcrun.script.submissions import Call, Callee, WorkerPool
from hpcrun.worker import context
from hpcrun.worker.evaluation import pack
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
    `cost(candidate)` is any number roughly proportional to its duration. If an evaluation errors, the others
    finish and `EvaluationError` is raised, unless `on_error(error)` gives a value in its place.
    `resources(candidate)` gives a dict with any of `cpus`, `gpus` and `ranks`.
    """
    if not iterables:
        raise TypeError("map() needs at least one iterable")
    for name, function in (("key", key), ("cost", cost), ("on_error", on_error), ("resources", resources)):
        if not (function is None or callable(function)):
            raise HpcrunError(f"{name}= takes a function, and is {short_repr(function)}. Write: {name}=lambda x: ...")
    session = scope.session()
    # All are taken before any is submitted, since a generator may itself call hpcrun or change what `fn` reads.
    items = list(zip(*iterables, strict=False) if len(iterables) > 1 else iterables[0])
    callee, pool = Callee(fn), WorkerPool(session.link, PoolWork(fn))

    def calls() -> Iterator[Call]:
        for args in items if len(iterables) > 1 else zip(items):
            yield Call(pool, callee, *pack(args, {}), key, cost, None, resources)

    if resources:
        for call in calls():
            session.needs.of(call)  # what can never fit is refused before anything runs
    return Gathering(session, pool).evaluate(calls(), on_error)


def restore(default: T) -> T:
    """The state that was checkpointed, else `default`. Works in the script and inside an evaluation."""
    if context.active:
        state: T = context.active.restore(default)
    else:
        futures.refuse_outstanding("restore")
        state = scope.stages().restore(default)
    return state


def checkpoint(state: Any) -> None:
    """Save `state` and the random generators, for the `restore` before this call to return on a resume.

    Inside an evaluation, when time is nearly up, it saves and then pauses the evaluation.
    """
    if context.active:
        context.active.checkpoint(state)
    else:
        futures.refuse_outstanding("checkpoint")
        scope.stages().checkpoint(state)


def replaying() -> bool:
    """Whether the script is going over recorded history, so that side effects can be skipped."""
    return not context.active and scope.session().replaying


def current() -> context.CurrentEvaluation:
    """The evaluation that is calling."""
    if context.active is None:
        raise HpcrunError("hpcrun.current() works only inside an evaluation. Call it from the mapped function.")
    return context.CurrentEvaluation(context.active)


def report(**metrics: SupportsFloat) -> None:
    """Record one step of the script, or of the evaluation that is calling, which a rule may end with `EarlyStop`."""
    numbers: dict[str, float] = {}
    for name, value in metrics.items():
        try:
            numbers[name] = value if type(value) is int else float(value)
        except (TypeError, ValueError):
            raise HpcrunError(f"report() takes numbers, and {name} is {short_repr(value)}.") from None
    (context.active or scope.stages().own_work).report(numbers)
