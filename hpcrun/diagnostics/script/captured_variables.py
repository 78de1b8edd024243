"""Noticing that a function from a checkpoint no longer follows a variable that it has captured.

A lambda or a nested function is restored with copies of its captured variables. If the function
round it is running, as `main` is, that one goes on with variables of its own.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

from hpcrun.diagnostics.guard import guarded
from hpcrun.identity.fingerprint import fingerprint
from hpcrun.model.text import first_few
from hpcrun.pickling.attributes import captured
from hpcrun.pickling.frames import variables_of
from hpcrun.pickling.hooks import PublicAttributes
from hpcrun.pickling.reach import Reach

_MOST_NAMED = 4


class CapturedVariables:
    """Compares the copies that restored functions have with the running functions' variables."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._functions: list[FunctionType] = []

    def watch(self, functions: Iterable[FunctionType]) -> None:
        """Watch the functions of a stage's checkpoint, in place of those of an earlier stage."""
        self._functions = [function for function in functions if function.__closure__]

    def check(self, state: Any) -> None:
        if self._functions:
            self._compare(state)

    @guarded(None)
    def _compare(self, state: Any) -> None:
        frames = _frames_that_share_variables()
        differing = {}
        # A function that has captured nothing of a running one is dropped, so it costs no more.
        watched = []
        with PublicAttributes():  # an object's own pickling code may change it
            for function in self._functions:
                pairs = list(_copies_and_variables(function, frames))
                if copies := {name: copy for name, copy, live in pairs if _differ(copy, live)}:
                    differing[function] = copies
                elif pairs:
                    watched.append(function)
        self._functions = watched
        if not differing:
            return
        # A function that the script has since made anew, or thrown away, does no harm.
        held = Reach({"state": state}, whole=True).objects
        # Nor does a copy that is itself a part of the state, since the script goes on with that.
        parts = Reach({"state": state}, through_code=False, whole=True).objects
        stale = {
            name
            for function, copies in differing.items()
            for name, copy in copies.items()
            if id(function) in held and id(copy) not in parts
        }
        if stale:
            self._warn(
                "A lambda or a nested function from the checkpoint has its own copy of "
                f"{first_few(sorted(stale), _MOST_NAMED)}, and the two now differ. So the answer "
                "may not be that of a run with no stop. Pass the value as an argument, or keep it "
                "in an object in the state, and then resume with --from-top."
            )


def _frames_that_share_variables() -> list[FrameType]:
    """The running functions that have variables which inner ones capture, innermost first."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_code.co_cellvars:
            frames.append(frame)
        frame = frame.f_back
    return frames


def _copies_and_variables(
    function: FunctionType, frames: list[FrameType]
) -> Iterator[tuple[str, Any, Any]]:
    """Each variable that it has captured from one of `frames`: a name, its copy, and the value."""
    copies = captured(function, defaults=False)
    for frame in frames:
        outer = frame.f_code
        _, _, inside = f".{function.__qualname__}".partition(f".{outer.co_name}.<locals>.")
        if not (inside and frame.f_globals is function.__globals__):
            continue
        path = inside.replace("<locals>.", "").split(".")
        variables = variables_of(frame)
        for name in outer.co_cellvars:
            if name in copies and _hands_down(outer, name, path):
                copy = copies.pop(name)
                # A variable that is yet to be assigned has no other value.
                yield f"{outer.co_name}()'s variable {name}", copy, variables.get(name, copy)


def _hands_down(outer: CodeType, name: str, path: list[str]) -> bool:
    """Whether the function at that path of names inside `outer` captures this very variable.

    One on the way may have a variable of its own with the same name.
    """
    if not path:
        return True
    inside = (one for one in outer.co_consts if isinstance(one, CodeType))
    return any(
        inner.co_name == path[0]
        and name in inner.co_freevars
        and _hands_down(inner, name, path[1:])
        for inner in inside
    )


def _differ(copy: Any, live: Any) -> bool:
    return copy is not live and fingerprint(copy) != fingerprint(live)
