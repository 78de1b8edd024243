"""`map`, and the small calls that go with it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, SupportsFloat, TypeVar

from hpcrun.model.errors import EvaluationError, HpcrunError
from hpcrun.pickling import pieces
from hpcrun.pickling.preview import short_repr
from hpcrun.script import futures, scope
from hpcrun.script.session import Session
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
    packed = [pack(args, {}) for args in zip(*iterables, strict=False)]
    callee, pool = Callee(fn), WorkerPool(session.link, PoolWork(fn))
    calls = [Call(pool, callee, candidate, spread, key, cost, None, resources) for candidate, spread in packed]
    for call in calls if resources else ():
        session.needs.of(call)  # what can never fit is refused before anything runs
    return evaluate_all(session, pool, calls, on_error)


def evaluate_all(
    session: Session, pool: WorkerPool, calls: Iterable[Call | None], on_error: Callable[[EvaluationError], Any] | None
) -> list[Any]:
    """None in place of a call leaves its id empty."""
    ids: list[int] = []
    candidates: list[Any] = []
    results: list[Any] = []
    errors: dict[int, EvaluationError] = {}
    try:
        with pieces.unchanged():
            for call in calls:
                if call is None:
                    session.pass_over_id()
                else:
                    ids.append(session.submit(call))
                    candidates.append(call.candidate)
        for id, candidate in zip(ids, candidates, strict=True):
            session.wait((id,))
            result, error = session.take(id, candidate)
            if error:
                errors[len(results)] = error
            results.append(result)
    finally:
        session.forget(ids[len(results) :])
        pool.close()
    if errors:
        first = session.errors.together(list(errors.values()))
        if on_error is None:
            raise first
        for index, error in errors.items():
            results[index] = on_error(error)
    return results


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
