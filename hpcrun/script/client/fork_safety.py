"""Whether workers can be forked from the script, or must be fresh processes."""

from collections.abc import Callable
from typing import Any

from hpcrun import libraries
from hpcrun.libraries import native
from hpcrun.libraries.base import ForkHazard
from hpcrun.model.errors import HpcrunError
from hpcrun.pickling import pickles, shipping
from hpcrun.pickling.reach import Reach
from hpcrun.worker.prepared import PoolWork


class ForkGuard:
    """Goes over to `--backend spawn` when the script has started what a fork does not survive."""

    def __init__(self, rules: int, say: Callable[[str], None]) -> None:
        self._rules = rules
        self._say = say
        self._said = self._had_openmp = False

    def shipment(self, work: PoolWork, first: Any) -> shipping.PackedWork | None:
        """The pool's work, packed for fresh workers; None if workers are to be forked.

        An executor's pool has no function of its own, and is judged by the `first` one it gets.
        """
        self._had_openmp |= native.end_openmp_threads()
        hazard = libraries.fork_hazard()
        # With OpenMP's threads ended a fork is safe, so a run from rules 1, whose workers have
        # always been forked, keeps them so.
        needs_openmp = self._had_openmp and self._rules >= 2 and _uses(first, native.OPENMP)
        if not (hazard or needs_openmp):
            return None
        try:
            pickles.dumps_by_value(first, explain=True)
            packed = shipping.pack(work)
        except pickles.Unpicklable as error:
            # A fork does no harm to a function that keeps clear of the hazard.
            if hazard and _uses(first, hazard):
                raise HpcrunError(
                    f"The script has started {hazard.name}, so workers cannot be forked from it, "
                    f"and {error.what}. Make that inside the function, or start {hazard.name} only "
                    "there."
                ) from None
            if hazard:
                self._say_once(
                    f"The script has started {hazard.name}. If workers hang, it is because {error}"
                )
            return None
        name = (hazard or native.OPENMP).name
        self._say_once(
            f"The script has started {name}, which a fork does not survive, so it uses --backend "
            "spawn. Those workers import libraries anew: if the script sets a library's options, "
            "set them in the function too."
        )
        return packed

    def after_fork(self) -> None:
        """Warn of unknown threads. A library that is ready for forks has ended its own by now."""
        if native.native_threads() and not libraries.have_harmless_threads():
            self._say_once(
                "The script has native threads that hpcrun does not know, and forked workers can "
                "hang on them. If they do, use --backend spawn."
            )

    def _say_once(self, text: str) -> None:
        if not self._said:
            self._said = True
            self._say(text)


def _uses(function: Any, hazard: ForkHazard) -> bool:
    """Whether the function can reach a module of one of the hazard's packages."""
    modules = Reach({"function": function}).modules()
    return any(name.partition(".")[0] in hazard.packages for name in modules)
