"""`drive`: an asynchronous ask/tell loop whose search is checkpointed with its pending candidates."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from hpcrun.ipc.messages import Notice, SavesIn
from hpcrun.model.errors import EvaluationError, HpcrunError
from hpcrun.model.records import Errored
from hpcrun.pickling import rules
from hpcrun.pickling.fingerprint import fingerprint
from hpcrun.pickling.pickles import Unpicklable
from hpcrun.pickling.reach import Reach
from hpcrun.pickling.rules import Rules
from hpcrun.script import futures, scope
from hpcrun.script.stages import Stage, Stages
from hpcrun.script.submissions import Call, Callee, WorkerPool
from hpcrun.worker.prepared import PoolWork

_CHECKPOINT_SHARE = 0.02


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
    """Evaluate what a search asks for and tell it the results, until it asks for nothing; return the search.

    `make_search()` builds an object with `ask()` (a candidate, or None for nothing now), `tell(candidate,
    result)` and optionally `tell_error(candidate, error)`. With `ordered`, results are told in the order
    asked, so timing cannot change the outcome. `key`, `cost` and `resources` are as for `map`.
    """
    if in_flight is not None and in_flight < 1:
        raise HpcrunError(f"in_flight is {in_flight}. Give 1 or more, or leave it out to use every worker.")
    if not callable(make_search):
        raise HpcrunError("drive() takes something that builds the search, such as its class, not the search.")
    futures.refuse_outstanding("drive")
    stages = scope.stages()
    before = stages.randomness and stages.randomness.snapshot()
    search = make_search()
    if missing := [name for name in ("ask", "tell") if not hasattr(search, name)]:
        raise HpcrunError(f"{type(search).__name__} has no {missing[0]}() method, which drive() needs.")
    template = Call(WorkerPool(stages.session.link, PoolWork(fn)), Callee(fn), None, "", key, cost, None, resources)

    def beginning(fresh: Any) -> Callable[[Rules], Any]:
        return lambda under: (fresh, (template.callee.name, template.callee.bound_under(under), ordered))

    stage = stages.open(beginning(search))
    if stages.session.recompute and before:
        _keep_checkpoints_if_never_equal(stages, stage, before, lambda: beginning(make_search()))
    template.pool.open()
    driver = _Driver(stages, stage, template, search, in_flight, ordered)
    try:
        driver.run(_shared(make_search, search) if stages.randomness else [])
    finally:
        stages.session.forget([*driver.pending, *driver.untold])
        template.pool.close()
    finished: S = driver.search
    return finished


def _shared(make_search: Any, search: Any) -> list[Any]:
    """Parts of the search that the script holds too. A restored search has only copies of them."""
    outside = Reach({"make_search": make_search}).objects
    return [
        value for key, (_, value) in Reach({"search": search}, through_code=False).objects.items() if key in outside
    ]


def _keep_checkpoints_if_never_equal(
    stages: Stages, stage: Stage, before: dict[str, Any], begin: Callable[[], Any]
) -> None:
    """A fresh search that differs even from its twin says nothing about edits, so its checkpoints stand."""
    kept = stages.kept(stage)
    if stages.randomness and kept and kept[-1].origin != stage.origin:
        stages.randomness.rewind(before)
        if stages.origin(begin(), rules.current) != stage.origin:
            stage.origin = kept[-1].origin


@dataclass
class _Driver:
    """One call of `drive`: asks while there is room, tells what ends, and checkpoints the search."""

    stages: Stages
    stage: Stage
    template: Call
    search: Any
    in_flight: int | None  # None follows the workers
    ordered: bool
    pending: dict[int, Any] = field(default_factory=dict)  # candidates by id, in the order asked
    untold: dict[int, Any] = field(default_factory=dict)  # errored, with no `tell_error` to take them
    exhausted: bool = False  # `ask` has given None since the last `tell`
    next_save: float = 0.0
    warned: bool = False
    restored: bool = False

    def __post_init__(self) -> None:
        self.session = self.stages.session

    def run(self, shared: list[Any]) -> None:
        self.shared, self.shared_print = shared, fingerprint(shared)
        self._begin()
        while True:
            self._ask()
            if not self.pending:
                break
            if time.monotonic() > self.next_save:
                self._save()
            if (id := self._next()) is not None:
                self._tell(id)
            elif self.ordered:
                self._wait_for_the_rest()
                break
        self._save()
        errors = [self.session.take(id, candidate)[1] for id, candidate in sorted(self.untold.items())]
        if errors:
            raise self.session.errors.together([error for error in errors if error])

    def _begin(self) -> None:
        if restored := self.stages.load(self.stage, "The fresh search, or its function,"):
            self.search, (self.pending, self.exhausted, in_flight, self.shared) = restored
            self.shared_print, self.restored = fingerprint(self.shared), True
            for id, candidate in self.pending.items():
                self.session.rejoin(id, self.template.of(candidate))
            if self.ordered:
                self.in_flight = in_flight
        elif self.ordered:
            self.in_flight = self.session.observe("in_flight", lambda: self._room, certain=True)

    def _ask(self) -> None:
        while not self.exhausted and self._has_room():
            self.session.link.flush_submissions()
            if (candidate := self.search.ask()) is None:
                self.exhausted = True
                self.session.count_empty_look()
            else:
                self.pending[self.session.submit(self.template.of(candidate))] = candidate

    @property
    def _room(self) -> int:
        return self.in_flight or self.session.link.workers

    def _has_room(self) -> bool:
        """In replay, ask exactly when the recorded attempt did, however many workers it had."""
        session = self.session
        if not self.pending:
            return True
        if not self.ordered and (asked_more := session.is_before_next_observation()) is not None:
            return asked_more
        return len(self.pending) < self._room or (not self.ordered and session.replaying)

    def _next(self) -> int | None:
        """The next to tell, or None after setting an error aside. That is not history: it may run again."""
        session = self.session
        among = (next(iter(self.pending)),) if self.ordered else self.pending
        id = session.observe("told", lambda: self._tellable(among, self._save), certain=True, fits=among.__contains__)
        if id is None:
            return None
        return self._tellable((id,), None)  # no checkpoint here, between an observation and its `tell`

    def _tellable(self, among: Collection[int], on_stop: Callable[[], None] | None) -> int | None:
        id = self.session.wait(among, on_stop=on_stop)
        assert id is not None
        if isinstance(self.session.ready[id], Errored) and not hasattr(self.search, "tell_error"):
            self.untold[id] = self.pending.pop(id)
            return None
        return id

    def _tell(self, id: int) -> None:
        self.session.link.flush_submissions()
        candidate = self.pending.pop(id)
        result, error = self.session.take(id, candidate)
        self.exhausted = False
        if isinstance(error, EvaluationError):
            self.session.errors.deliver(error)
            self.search.tell_error(candidate, error)
        else:
            self.search.tell(candidate, result)

    def _wait_for_the_rest(self) -> None:
        """Nothing may be told past an untold error, but what is in flight need not be lost."""
        for id in list(self.pending):
            self.session.wait((id,), on_stop=self._save)
            if isinstance(self.session.ready[id], Errored):
                self.untold[id] = self.pending.pop(id)

    def _save(self) -> None:
        self.session.link.flush_submissions()
        began = time.monotonic()
        obstacle = self._try_to_save()
        if obstacle and not self.warned:
            self.warned = True
            self.session.link.send(Notice(f"Warning: {obstacle}, so a resume will replay the search."))
        took_s = time.monotonic() - began
        self.session.link.send(SavesIn(took_s))
        self.next_save = time.monotonic() + took_s / _CHECKPOINT_SHARE

    def _try_to_save(self) -> str | None:
        if fingerprint(self.shared) != self.shared_print:
            obstacle = "The search changes objects that the script made outside it"
            if self.restored:
                raise HpcrunError(f"{obstacle}, and has only copies of them now. Resume with --from-top.")
            return obstacle
        extra = dict(sorted((self.pending | self.untold).items())), self.exhausted, self.in_flight, self.shared
        try:
            self.stages.save(self.stage, self.search, extra, "search")
        except Unpicklable as error:
            return error.what
        return None
