"""The function that a worker evaluates, with what it inherits from the script."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from hpcrun.model.settings import Settings
from hpcrun.pickling import generators
from hpcrun.pickling.binding import labelled
from hpcrun.pickling.randomness import Scope
from hpcrun.pickling.reach import reach_of
from hpcrun.worker.own_state import OwnState


class PoolWork(NamedTuple):
    """What the workers of a pool get from the script."""

    function: Callable[..., Any] | None = None  # for submissions that bring none
    initializer: Callable[[], object] | None = None  # called once in each worker
    # Called in the function's place, with the function, a way to ask the script, and the candidate.
    around: Callable[..., Any] | None = None


class PreparedFunction:
    """Made in the script where workers are forked from it, so that they need not each go over its data."""

    def __init__(self, work: PoolWork, settings: Settings) -> None:
        self.work = work
        self.function: Any = work.function
        self.ran_in_script = work.around is not None  # without us, so the script would have seen all that it changes
        self.settings = settings
        self.reach = reach_of(work.function)
        self.generators = generators.inherited_generators(self.reach, settings.rules)
        keeps = settings.generators == "keep"
        self._kept = [(one, generators.state_of(one)) for one in self.generators.values()] if keeps else []
        # Those whose seed is the user's own, and is about to be replaced.
        self.replaced = [] if keeps else list(filter(generators.is_seeded_by_user, self.generators.values()))
        self.own_state: OwnState | None = None

    def watch_own_state(self) -> None:
        if self.own_state is None and self.function is not None and (self.ran_in_script or not self.settings.isolate):
            reseeded = self.generators.values()
            with contextlib.suppress(Exception):  # only a warning hangs on it
                self.own_state = OwnState(labelled(self.function), self.reach, reseeded, self.settings.ignore)

    def seed(self, scope: Scope) -> None:
        scope.generators.update(self.generators)
        scope.enter()
        if self.settings.generators == "split":
            scope.split(self.generators)

    def put_back(self) -> None:
        """After each evaluation and not before, since the next may be of another function that shares them."""
        for generator, state in self._kept:
            generators.kind_of(generator).set_state(generator, state)
