"""Reading the variables of the user's functions that are running, without disturbing them."""

import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

from hpcrun.pickling.users_code import is_users_namespace

F = TypeVar("F", bound=Callable[..., Any])

_CO_OPTIMIZED = 1  # marks a function's code. To import `inspect` for it would slow every start.
# Where `f_locals` lies among a frame's fields, by version. The globals and builtins come before it.
_LOCALS_FIELD = {(3, 10): 7, (3, 11): 3, (3, 12): 5}
_INNER_FRAME_FIELD = 3  # from 3.11 on, the frame object only points to those fields

# The code of each function that is marked with `enters_evaluation`.
_evaluation_entries: list[CodeType] = []


def enters_evaluation(function: F) -> F:
    """Mark the function that calls an evaluation's code. `callers_variables` stops at its frame.

    A worker is forked from the script, so the script's frames lie beyond that one. Their variables
    must not get into an evaluation's checkpoints.
    """
    _evaluation_entries.append(function.__code__)
    return function


def callers_variables() -> dict[str, Any]:
    """The variables of the user's code that led to this call, outermost first.

    A local variable has its function's name in front, as in `main().model`. Checkpoints hold the
    states of generators under these names, so they are part of the disk format.
    """
    found: dict[str, Any] = {}
    for frame in reversed(_users_frames()):
        variables = variables_of(frame)
        prefix = f"{frame.f_code.co_name}()." if _is_of_function(frame) else ""
        for name in sorted(variables):
            if not name.startswith("__"):
                found[prefix + name] = variables[name]
    return found


def variables_of(frame: FrameType) -> dict[str, Any]:
    """A copy of the frame's variables.

    Before Python 3.13, reading `f_locals` fills the very dict that `locals()` returns, which the
    user may hold. That dict would gain every later variable, itself among them, and keep alive a
    model that the function has since dropped. So it is put back as it was.
    """
    if sys.version_info >= (3, 13) or not _is_of_function(frame):
        return dict(frame.f_locals)
    before = _copy_of_locals(frame)
    shared = frame.f_locals
    variables = dict(shared)
    if before is not None:
        shared.clear()
        shared.update(before)
    return variables


def _users_frames() -> list[FrameType]:
    """The user's frames in the running script or evaluation, innermost first."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code not in _evaluation_entries:
        if is_users_namespace(frame.f_globals):
            frames.append(frame)
        frame = frame.f_back
    return frames


def _is_of_function(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & _CO_OPTIMIZED)


def _copy_of_locals(frame: FrameType) -> dict[str, Any] | None:
    """What the frame's `locals()` dict holds, or None if this build lays its frames out otherwise.

    Python offers no way to see that dict without filling it, so it is read from memory.
    """
    import ctypes

    has_longer_object_headers = hasattr(sys, "getobjects")
    if sys.implementation.name != "cpython" or has_longer_object_headers:
        return None
    pointers = ctypes.POINTER(ctypes.c_void_p)
    fields = ctypes.cast(id(frame), pointers)
    if sys.version_info >= (3, 11):
        fields = ctypes.cast(fields[_INNER_FRAME_FIELD], pointers)
    index = _LOCALS_FIELD[sys.version_info.major, sys.version_info.minor]
    fields_before = {fields[index - 2], fields[index - 1]}
    if fields_before != {id(frame.f_globals), id(frame.f_builtins)}:
        return None
    address = fields[index]
    if not address:
        return {}
    return dict(ctypes.cast(address, ctypes.py_object).value)
