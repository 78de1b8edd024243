"""PyGAD, which sends each task a pickle of its whole search, with the time at which that began."""

from collections.abc import Callable
from typing import Any

from pygad.utils import parallel

from hpcrun.libraries.base import Library
from hpcrun.libraries.requirements import Requirements
from hpcrun.system import patches


class Pygad(Library):
    requires = Requirements(names=("pygad.utils.parallel:FitnessEvaluation.__getstate__",))

    def make_repeatable(self, entropy: Callable[[], int]) -> None:
        get_state = parallel.FitnessEvaluation.__getstate__

        def without_time(search: Any) -> dict[str, Any]:
            state: dict[str, Any] = get_state(search)
            return state | {"run_start_time": None}  # each `run` sets it anew

        patches.PYGAD_STATE.apply(parallel.FitnessEvaluation, without_time)


LIBRARY = Pygad()
