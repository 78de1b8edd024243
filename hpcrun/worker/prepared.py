"""What a pool's workers get from the script, and its preparation for evaluations."""

from collections.abc import Callable
from typing import Any, NamedTuple

from hpcrun.diagnostics.worker.watch import WatchedFunction
from hpcrun.identity.randomness import Scope
from hpcrun.model.settings import Settings
from hpcrun.pickling import generators
from hpcrun.pickling.reach import reach_of


class PoolWork(NamedTuple):
    """What the workers of a pool get from the script."""

    function: Callable[..., Any] | None = None  # evaluates the submissions that bring no function
    initializer: Callable[[], object] | None = None  # called once in each worker
    # Called in the function's place, with the function, a way to ask the script, and the candidate.
    around: Callable[..., Any] | None = None


class PreparedWork:
    """A pool's work, with the random generators that its function can reach.

    It is made before workers are forked, so that they need not each go over its data.
    """

    def __init__(self, work: PoolWork, settings: Settings) -> None:
        self.work = work
        self.settings = settings
        reach = reach_of(work.function)
        self._generators = generators.inherited_generators(reach, settings.rules)  # by path
        # Under `--generators keep`, each generator with the state that every evaluation gets.
        self._kept_states = []
        if settings.generators == "keep":
            for generator in self._generators.values():
                self._kept_states.append((generator, generators.state_of(generator)))
        # `around` wraps only functions that, without hpcrun, would run in the script's process.
        ran_in_script = work.around is not None
        self.watched = WatchedFunction(
            work.function, reach, self._generators, settings, ran_in_script
        )

    def seed(self, scope: Scope) -> None:
        """Seed the global generators for an evaluation, and add the function's own to its `scope`.

        Under `--generators split` those of the function are reseeded too.
        """
        scope.generators.update(self._generators)
        scope.enter()
        if self.settings.generators == "split":
            scope.split(self._generators)

    def restore_generators(self) -> None:
        """Under `--generators keep`, set the function's generators back to their first states.

        Call after each evaluation, since the next may be of a function that shares them.
        """
        for generator, state in self._kept_states:
            generators.kind_of(generator).set_state(generator, state)
