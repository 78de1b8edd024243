"""What an attempt does differently when it is one of the rehearsals of `hpcrun check`."""

import inspect
import itertools
import json
import os
import sys
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from hpcrun.model.settings import Rehearsal, Settings
from hpcrun.pickling import outline
from hpcrun.pickling.reach import is_users
from hpcrun.pickling.rules import Rules
from hpcrun.store import values

NOTED_CHECKPOINTS = 6
_NODES = 5000
_SCATTERED_CALLS = 5000
_gaps: list[object] = []


class Note(NamedTuple):
    """About a finished evaluation."""

    outline: str  # of its result, which can be compared without the user's code
    first_on_worker: bool
    can_pause: bool
    was_interrupted: bool


def write_note(rehearsal: Rehearsal, settings: Settings, id: int, result: Any, **facts: bool) -> None:
    data = outline.store(result, Rules(settings.rules, tuple(settings.ignore)), _NODES)
    Path(rehearsal.notes, str(id)).write_text(json.dumps(Note(values.inline(data), **facts)))


def read_note(folder: Path, id: int) -> Note:
    return Note(*json.loads((folder / str(id)).read_text()))


def note_checkpoint(rehearsal: Rehearsal, settings: Settings, number: int, state: Any) -> bool:
    """Of the script's own work. Returns whether the script is to stop here."""
    if number <= NOTED_CHECKPOINTS and not (path := Path(rehearsal.notes, f"script-{number}")).exists():
        path.with_suffix(".part").write_bytes(
            outline.store(state, Rules(settings.rules, tuple(settings.ignore)), _NODES)
        )
        path.with_suffix(".part").rename(path)
    return number == rehearsal.suspends_at


def read_checkpoint_notes(folder: Path) -> list[bytes]:
    """The outlines of the script's first states."""
    paths = (folder / f"script-{number}" for number in itertools.count(1))
    return [path.read_bytes() for path in itertools.takewhile(Path.exists, paths)]


def scatter_addresses() -> None:
    """Leave gaps of random sizes between the objects and classes that the user's code makes.

    Without them, a small set that hashes by address has the same order in most processes on one machine.
    """

    class Gap:
        pass

    def on_call(frame: FrameType, event: str, argument: object) -> None:
        if is_users(sys.modules.get(frame.f_globals.get("__name__", ""))):
            in_function, size = frame.f_code.co_flags & inspect.CO_OPTIMIZED, os.urandom(1)[0] % 8
            _gaps.append([Gap() if in_function else type("Gap", (), {}) for _ in range(size)])
            if len(_gaps) > _SCATTERED_CALLS:
                sys.settrace(None)

    sys.settrace(on_call)
