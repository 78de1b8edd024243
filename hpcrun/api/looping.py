"""`loop`: a `for` loop that goes on where it was stopped."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from hpcrun import libraries
from hpcrun.api import contexts
from hpcrun.pickling import in_place
from hpcrun.script import scope
from hpcrun.script.loops.running import RunningLoop
from hpcrun.script.loops.sites import InAttached, InEvaluation, InScript, Site
from hpcrun.system.process_state import process_state
from hpcrun.worker.supervised import SupervisedContext

T = TypeVar("T")

_ON_OTHER_THREAD = (
    "hpcrun.loop was called on another thread, where it saves nothing. Call it from the main "
    "thread."
)


def loop(iterable: Iterable[T], /, **state: Any) -> "Loop[T]":
    """Yields the items that are left, and checkpoints between them.

    `state` names all that the loop carries from one item to the next. On a resume each of those
    objects is put back in place, and so are the random generators.
    """
    in_place.refuse_unchangeable(state)
    if scope.is_script():
        caller = sys._getframe(1)
        scope.runtime().diagnostics.check_loop(caller.f_code.co_filename, caller.f_lineno)
    return Loop(iterable, state)


class Loop(Generic[T]):
    """What `loop` returns. It can be looped over again, as its iterable can."""

    def __init__(self, iterable: Iterable[T], state: dict[str, Any]) -> None:
        self._iterable = iterable
        self._state = state
        # A pass that `__len__` has begun for a progress bar, and that the next `__iter__` uses.
        self._begun: RunningLoop | None = None

    def __iter__(self) -> Iterator[T]:
        running = self._begun or self._begin()
        self._begun = None
        return iter(running or self._iterable)

    def __len__(self) -> int:
        """The iterable's length. Only a new progress bar is told how many items are left."""
        total = len(self._iterable)  # type: ignore[arg-type]
        caller = sys._getframe(1).f_code
        if any(library.makes_progress_bar(caller) for library in libraries.loaded()):
            self._begun = self._begun or self._begin()
            return max(0, total - self._begun.done) if self._begun else total
        return total

    def _begin(self) -> RunningLoop | None:
        """Begin a pass over the iterable. Returns None where nothing can be saved."""
        stack = running_loops()
        if stack is None:
            if not contexts.current():
                scope.say_why_not_recorded(_ON_OTHER_THREAD)
            return None
        return RunningLoop(self._iterable, self._state, stack, None if stack else new_site())


def running_loops() -> list[RunningLoop] | None:
    """The loops that the caller is in, outermost first. None where nothing can be saved."""
    context = contexts.current()
    if context is None:
        return process_state.loops if scope.is_script() else None
    if isinstance(context, SupervisedContext) and context.is_calling():
        return context.loops
    return None


def new_site() -> Site:
    """Where the checkpoints of an outermost loop go, if it begins here.

    Call this only where `running_loops` does not give None.
    """
    context = contexts.current()
    if process_state.attached and context is process_state.attached:
        return InAttached(process_state.attached)
    if isinstance(context, SupervisedContext):
        return InEvaluation(context)
    return InScript(scope.stages())
