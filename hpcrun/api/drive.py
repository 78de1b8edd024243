"""`drive`: an ask/tell loop whose search is checkpointed with its pending candidates."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from hpcrun.api import futures
from hpcrun.identity.fingerprint import fingerprint
from hpcrun.ipc.messages import Result, SavesIn
from hpcrun.model.errors import EvaluationError, HpcrunError
from hpcrun.model.records import Errored
from hpcrun.pickling import rules
from hpcrun.pickling.pickles import Unpicklable
from hpcrun.pickling.reach import Reach
from hpcrun.pickling.rules import Rules
from hpcrun.script import scope
from hpcrun.script.checkpoints.stages import Stage, Stages
from hpcrun.script.client.submissions import Call, Callee, WorkerPool
from hpcrun.system.time_budget import TimeBudget
from hpcrun.worker.prepared import PoolWork

_CHECKPOINT_SHARE = 0.02  # the share of the time that checkpoints may take


class Search(Protocol):
    def ask(self) -> Any: ...

    def tell(self, candidate: Any, result: Any, /) -> Any: ...


S = TypeVar("S", bound=Search)


def drive(
    make_search: Callable[[], S],
    fn: Callable[[Any], Any],
    *,
    key: Callable[[Any], Any] | None = None,
    cost: Callable[[Any], float] | None = None,
    in_flight: int | None = None,
    ordered: bool = False,
    resources: Callable[[Any], Mapping[str, int]] | None = None,
) -> S:
    """Evaluate what a search asks for and tell it the results, until it asks for nothing.

    `make_search()` builds an object with `ask()`, which gives a candidate or None for nothing now,
    `tell(candidate, result)`, and optionally `tell_error(candidate, error)`. That search is
    returned. With `ordered`, results are told in the order asked, so timing cannot change the
    outcome. `key`, `cost` and `resources` are as for `map`.
    """
    if in_flight is not None and in_flight < 1:
        raise HpcrunError(
            f"in_flight is {in_flight}. Give 1 or more, or leave it out to use every worker."
        )
    if not callable(make_search):
        raise HpcrunError(
            "drive() takes something that builds the search, such as its class, not the search."
        )
    futures.refuse_outstanding("drive")
    stages = scope.stages()
    # The generators' states, from which a second search can be built for comparison.
    before = stages.randomness and stages.randomness.snapshot()
    search = make_search()
    if missing := [name for name in ("ask", "tell") if not hasattr(search, name)]:
        raise HpcrunError(
            f"{type(search).__name__} has no {missing[0]}() method, which drive() needs."
        )
    pool = WorkerPool(stages.runtime.link, PoolWork(fn))
    callee = Callee(fn)
    template = Call(pool, callee, None, key=key, cost=cost, resources=resources)

    def beginning(fresh: Any) -> Callable[[Rules], Any]:
        """What the stage begins with: the fresh search, and how its candidates are evaluated."""
        return lambda under: (fresh, (callee.name, callee.bound_under(under), ordered))

    stage = stages.open(beginning(search))
    if stages.runtime.session.recompute and before:
        _keep_checkpoints_if_never_equal(stages, stage, before, lambda: beginning(make_search()))
    template.pool.open()
    driver = DriveCall(stages, stage, template, search, in_flight, ordered)
    try:
        driver.run(_shared(make_search, search) if stages.randomness else [])
    finally:
        stages.runtime.inbox.forget([*driver.pending, *driver.untold])
        template.pool.close()
    finished: S = driver.search
    return finished


def _shared(make_search: Any, search: Any) -> list[Any]:
    """The parts of the search that the script holds too, since `make_search` can reach them.

    A restored search has only copies of those parts.
    """
    outside = Reach({"make_search": make_search}).objects
    inside = Reach({"search": search}, through_code=False).values()
    return [value for value in inside if id(value) in outside]


def _keep_checkpoints_if_never_equal(
    stages: Stages, stage: Stage, before: dict[str, Any], begin: Callable[[], Any]
) -> None:
    """Keep the stage's checkpoints if no two fresh searches have the same fingerprint.

    A fresh search that differs from the one behind the checkpoints usually means an edit. To test
    that, `begin` builds a second search, from the generators' states `before` the first. If even
    those two differ, the difference shows no edit.
    """
    checkpoints = stages.kept(stage)
    if stages.randomness and checkpoints and checkpoints[-1].origin != stage.origin:
        stages.randomness.rewind(before)
        if stages.origin(begin(), rules.current()) != stage.origin:
            stage.origin = checkpoints[-1].origin


@dataclass
class DriveCall:
    """One call of `drive`: it asks while there is room, tells what ends, and saves the search."""

    stages: Stages
    stage: Stage
    template: Call
    search: Any
    in_flight: int | None  # the most candidates that may be pending; None is one for each worker
    ordered: bool
    pending: dict[int, Any] = field(default_factory=dict)  # candidates by id, in the order asked
    untold: dict[int, Any] = field(default_factory=dict)  # errored, with no `tell_error` for them
    exhausted: bool = False  # `ask` has given None since the last `tell`
    save_budget: TimeBudget = field(default_factory=lambda: TimeBudget(_CHECKPOINT_SHARE))
    shared: list[Any] = field(default_factory=list)  # parts that the script holds too
    shared_fingerprint: str = ""  # the fingerprint that those parts had at the start
    warned: bool = False  # the user has been told that the search cannot be saved
    restored: bool = False

    def __post_init__(self) -> None:
        self.runtime = self.stages.runtime

    def run(self, shared: list[Any]) -> None:
        """Ask and tell until nothing is pending, then raise any errors that could not be told."""
        self.shared = shared
        self.shared_fingerprint = fingerprint(shared)
        self._begin()
        while True:
            self._ask()
            if not self.pending:
                break
            if self.save_budget.is_due():
                self._save()
            id = self._next()
            if id is not None:
                self._tell(id)
            elif self.ordered:
                self._wait_for_the_rest()
                break
        self._save()
        errors = []
        for id, candidate in sorted(self.untold.items()):
            _, error = self.runtime.inbox.take(id, candidate)
            assert error
            errors.append(error)
        if errors:
            raise self.runtime.failures.together(errors)

    def _begin(self) -> None:
        """Go on from the search's checkpoint, if it has one.

        An `ordered` search keeps the `in_flight` of its first attempt, since that number decides
        how its asks and tells alternate.
        """
        if restored := self.stages.load_search(self.stage):
            self.search, extra = restored
            self.pending, self.exhausted, in_flight, self.shared = extra
            self.shared_fingerprint = fingerprint(self.shared)
            self.restored = True
            for id, candidate in self.pending.items():
                self.runtime.session.rejoin(id, self.template.of(candidate))
            if self.ordered:
                self.in_flight = in_flight
        elif self.ordered:
            self.in_flight = self.runtime.session.observe(
                "in_flight", lambda: self._room, blocking=True
            )

    def _ask(self) -> None:
        while not self.exhausted and self._has_room():
            self.runtime.link.flush_submissions()
            candidate = self.search.ask()
            if candidate is None:
                self.exhausted = True
                self.runtime.session.count_empty_poll()
            else:
                id = self.runtime.session.submit(self.template.of(candidate))
                self.pending[id] = candidate

    @property
    def _room(self) -> int:
        return self.in_flight or self.runtime.link.workers

    def _has_room(self) -> bool:
        """Whether to ask for another candidate."""
        if not self.pending:
            return True
        session = self.runtime.session
        if self.ordered or not session.replaying:
            return len(self.pending) < self._room
        # A replay asks exactly when the recorded attempt did, however many workers that had. After
        # the last observation this call gives None. Only submissions are then left on record, so
        # the answer is yes.
        return session.is_before_next_observation() is not False

    def _next(self) -> int | None:
        """Wait for the id to tell next. Returns None after setting an error aside in `untold`.

        Setting an error aside is not recorded as an observation, since the evaluation may run
        again.
        """
        among = (next(iter(self.pending)),) if self.ordered else self.pending
        id: int | None = self.runtime.session.observe(
            "told",
            lambda: self._tellable(among, on_stop=self._save),
            blocking=True,
            fits=among.__contains__,
        )
        if id is None or isinstance(self.runtime.inbox.peek(id), Result):
            return id  # an error was set aside, or the result is here and needs no further wait
        # A recorded outcome may have to be made again. No checkpoint may come in that wait,
        # between an observation and its `tell`.
        return self._tellable((id,), on_stop=None)

    def _tellable(self, among: Collection[int], on_stop: Callable[[], None] | None) -> int | None:
        """Wait for one of `among` to end, and return its id.

        If it has errored and the search has no `tell_error`, move it to `untold` and return None.
        """
        id = self.runtime.inbox.wait(among, on_stop=on_stop)
        assert id is not None
        has_errored = isinstance(self.runtime.inbox.peek(id), Errored)
        if has_errored and not hasattr(self.search, "tell_error"):
            self.untold[id] = self.pending.pop(id)
            return None
        return id

    def _tell(self, id: int) -> None:
        self.runtime.link.flush_submissions()
        candidate = self.pending.pop(id)
        result, error = self.runtime.inbox.take(id, candidate)
        self.exhausted = False
        if isinstance(error, EvaluationError):
            self.runtime.failures.deliver(error)
            self.search.tell_error(candidate, error)
        else:
            self.search.tell(candidate, result)

    def _wait_for_the_rest(self) -> None:
        """Let the pending evaluations end, without telling the search of them.

        An `ordered` search may be told nothing past an untold error, but the work in flight need
        not be lost.
        """
        for id in list(self.pending):
            self.runtime.inbox.wait((id,), on_stop=self._save)
            if isinstance(self.runtime.inbox.peek(id), Errored):
                self.untold[id] = self.pending.pop(id)

    def _save(self) -> None:
        """Checkpoint the search, or warn once that it cannot be saved."""
        self.runtime.link.flush_submissions()
        began = time.monotonic()
        obstacle = self._try_to_save()
        if obstacle and not self.warned:
            self.warned = True
            self.runtime.link.notice(f"Warning: {obstacle}, so a resume will replay the search.")
        took_s = time.monotonic() - began
        self.runtime.link.send(SavesIn(took_s))
        self.save_budget.spend(took_s)

    def _try_to_save(self) -> str | None:
        """Returns why the search cannot be saved, or None if it has been."""
        if fingerprint(self.shared) != self.shared_fingerprint:
            obstacle = "The search changes objects that the script made outside it"
            if self.restored:
                raise HpcrunError(
                    f"{obstacle}, and has only copies of them now. Resume with --from-top."
                )
            return obstacle
        candidates = dict(sorted((self.pending | self.untold).items()))
        extra = candidates, self.exhausted, self.in_flight, self.shared
        try:
            self.stages.save(self.stage, self.search, extra, "search")
        except Unpicklable as error:
            return error.what
        return None
