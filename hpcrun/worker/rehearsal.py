"""What an attempt does differently when it is a rehearsal, of `hpcrun check` or `hpcrun debug`.

It leaves notes for `check`, as files in one folder.
"""

import functools
import inspect
import json
import os
import sys
import threading
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from hpcrun.identity import outline
from hpcrun.identity.paths import IgnoredPaths
from hpcrun.model.settings import Rehearsal, Settings
from hpcrun.model.units import is_round_in_binary
from hpcrun.pickling.rules import Rules
from hpcrun.pickling.users_code import is_users_namespace
from hpcrun.store import originals, values
from hpcrun.system import file_events
from hpcrun.system.process_state import process_state
from hpcrun.worker import debugging

_OUTLINE_NODES = 5000
_SCATTERED_CALLS = 5000  # `scatter_addresses` leaves gaps at this many calls, and then stops


class Note(NamedTuple):
    """What a rehearsal notes about a finished evaluation."""

    outline: str  # its result's outline, which can be compared without the user's code
    first_on_worker: bool
    can_pause: bool
    was_interrupted: bool


def begin_attempt(folder: Path) -> None:
    """Remove the notes that are about one attempt alone."""
    for name in ("holding", "handler"):
        (folder / name).unlink(missing_ok=True)


@functools.cache
def keep_originals(rehearsal: Rehearsal) -> None:
    """From here on, keep a copy of what this process changes outside the scratch folder."""
    keep: file_events.Listener = functools.partial(originals.keep, Path(rehearsal.notes).parent)
    if rehearsal.debugs is not None:
        keep = debugging.FileGuard(rehearsal)
    file_events.listen(keep, in_forks_too=True)


def before_evaluation(rehearsal: Rehearsal, id: int) -> None:
    """Prepare this process for an evaluation, or block for ever if that is not to run.

    `debug` runs only its one evaluation, and `check` runs none from `holds_from` on.
    """
    keep_originals(rehearsal)  # a worker need not be a fork of the script
    if id == rehearsal.debugs:
        debugging.take_streams(rehearsal)
    elif rehearsal.debugs is not None or (
        rehearsal.holds_from is not None and id >= rehearsal.holds_from
    ):
        Path(rehearsal.notes, "holding").touch()
        threading.Event().wait()


def is_holding(folder: Path) -> bool:
    """Whether `before_evaluation` has blocked an evaluation in this attempt."""
    return (folder / "holding").exists()


def note_handlers(rehearsal: Rehearsal) -> None:
    """Leave a note when the script sets a handler of a stop signal."""
    process_state.on_handler_set = Path(rehearsal.notes, "handler").touch


def has_handler(folder: Path) -> bool:
    """Whether the script has set a handler of a stop signal in this attempt."""
    return (folder / "handler").exists()


def write_note(
    rehearsal: Rehearsal, settings: Settings, id: int, result: Any, **facts: bool
) -> None:
    data = _outline(result, "result", settings)
    Path(rehearsal.notes, str(id)).write_text(json.dumps(Note(values.inline(data), **facts)))


def read_note(folder: Path, id: int) -> Note:
    return Note(*json.loads((folder / str(id)).read_text()))


def note_checkpoint(rehearsal: Rehearsal, settings: Settings, number: int, state: Any) -> bool:
    """Note a checkpoint of the script's own work. Returns whether the script is to stop here."""
    folder = Path(rehearsal.notes)
    path = folder / f"script-{number}"
    if is_round_in_binary(number) and not path.exists():  # ever fewer checkpoints get an outline
        _write_whole(path, _outline(state, "state", settings))
    if number > count_checkpoints(folder):
        _write_whole(folder / "checkpoints", str(number).encode())
    return number == rehearsal.suspends_at


def _write_whole(path: Path, data: bytes) -> None:
    """Write a file so that no reader sees only a part of it."""
    part = path.with_name("part")
    part.write_bytes(data)
    part.rename(path)


def count_checkpoints(folder: Path) -> int:
    path = folder / "checkpoints"
    return int(path.read_text()) if path.exists() else 0


def read_checkpoint_notes(folder: Path) -> dict[int, bytes]:
    """By the checkpoint's number, the outlines of some of the script's states."""
    paths = folder.glob("script-*")
    return {int(path.name.removeprefix("script-")): path.read_bytes() for path in paths}


def _outline(value: Any, label: str, settings: Settings) -> bytes:
    rules = Rules(settings.rules, tuple(settings.ignore))
    return outline.store(value, rules, _OUTLINE_NODES, label, IgnoredPaths(settings.ignore))


def scatter_addresses() -> None:
    """Leave gaps of random sizes between the objects and classes that the user's code makes.

    Without them, a small set that hashes by address has the same order in most processes on one
    machine.
    """

    class Gap:
        pass

    def on_call(frame: FrameType, event: str, argument: object) -> None:
        if is_users_namespace(frame.f_globals):
            size = os.urandom(1)[0] % 8
            if frame.f_code.co_flags & inspect.CO_OPTIMIZED:  # a function, which makes objects
                gap: list[object] = [Gap() for _ in range(size)]
            else:  # the body of a module or a class
                gap = [type("Gap", (), {}) for _ in range(size)]
            process_state.address_gaps.append(gap)
            if len(process_state.address_gaps) > _SCATTERED_CALLS:
                sys.settrace(None)

    sys.settrace(on_call)
