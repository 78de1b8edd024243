"""Why the script has left its history: the causes for which there is evidence in this process."""

import contextlib
import copyreg
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path, PurePath
from types import FunctionType
from typing import Any, NamedTuple

from hpcrun.integrations.base import is_heap_type
from hpcrun.model.records import Checkpointed
from hpcrun.model.state import AttemptSummary
from hpcrun.pickling import names
from hpcrun.pickling.fingerprint import fingerprint
from hpcrun.pickling.reach import PLAIN, Reach, callers_variables, children, is_users_code, names_in
from hpcrun.script.change_warnings import ChangeWarnings
from hpcrun.script.history import History
from hpcrun.script.matching import Mismatch
from hpcrun.store.layout import RunDirectory

_SHOWN = 2  # of each kind
_FILES_TRIED = 20
_NAMES_TRIED = 2000
_CLOCK_SLACK_S = 0.02  # files get their times from a coarser clock
_UNRECORDED_S = 1.0  # that a killed attempt may have lived beyond its last record


class Cause(NamedTuple):
    text: str
    may_be_harmless: bool = True  # so that leaving the difference out is worth suggesting
    may_be_meant: bool = True  # so that evaluating anew is


def find(
    mismatch: Mismatch | None, history: History, changes: ChangeWarnings, restored: list[Checkpointed]
) -> list[Cause]:
    """The surest first. A cause that explains everything stands alone."""
    if changes.reseeded:
        return [Cause("The run has another seed on record. Leave --seed out to go on with that.", False)]
    held = Reach(callers_variables())
    if changing := _changed_by_pickling(held):
        return [changing]
    numbers = _numbers(mismatch)
    if numbers and history.attempts[0].epoch - 1 <= min(numbers) <= max(numbers) <= time.time():
        return [Cause("That is a time stamp.", may_be_meant=False)]
    files = list(itertools.islice(_files(held, history, harmless=not numbers), _FILES_TRIED))
    causes = [Cause(edit, may_be_harmless=not numbers) for edit in changes.edits()]
    causes += [cause for cause, is_read in files if is_read][:_SHOWN]
    if not causes and (where := set_ordered_by_address(held)):
        causes.append(_order_by_address(f"{where} is a set of objects that hash by address, so its"))
    if restored:
        text = (
            "The script went on from a checkpoint. Something that shapes candidates may be missing from the "
            "checkpointed state, such as a random generator: add it, and resume with --from-top."
        )
        causes.append(Cause(text, may_be_meant=False))
    causes += map(Cause, changes.changed_machine()[:_SHOWN])
    return causes or _weak_causes(held, changes, [cause for cause, _ in files[:1]])


def _weak_causes(held: Reach, changes: ChangeWarnings, causes: list[Cause]) -> list[Cause]:
    if may_make_such_sets(held):
        causes.append(_order_by_address("The script makes sets. If one holds objects that hash by address, its"))
    causes += (Cause(f"{change}.") for change in changes.changed_globals()[:_SHOWN])
    text = (
        "The code has not changed, so the script or a library uses something that differs from run to run, such as "
        "the clock, an environment variable or the system's entropy. If it draws random numbers from that, seed them."
    )
    return [*causes, Cause(text)]


def set_ordered_by_address(held: Reach) -> str | None:
    """The path of a set whose order differs from process to process."""
    sets = ((path, value) for path, value in held.objects.values() if issubclass(type(value), (set, frozenset)))
    return next((path for path, value in sets if _several_hash_by_address(value)), None)


def may_make_such_sets(held: Reach) -> bool:
    """Whether the user's code calls `set`, and holds some of its own objects that would be unordered in one."""
    met = [value for _, value in held.objects.values()]
    code = [value.__code__ for value in met if type(value) is FunctionType and is_users_code(value)]
    frame = sys._getframe()
    while frame.f_back:
        if frame.f_globals.get("__name__") == "__main__":
            code.append(frame.f_code)
        frame = frame.f_back
    calls_set = any(not {"set", "frozenset"}.isdisjoint(names_in(one)) for one in code)
    return calls_set and any(_several_hash_by_address(value) for value in met if type(value) in (list, tuple, dict))


def _order_by_address(beginning: str) -> Cause:
    return Cause(
        f"{beginning} order differs in each process. Sort it by a name or a number before drawing from it or "
        "looping over it, and begin a new run.",
        may_be_harmless=False,
        may_be_meant=False,
    )


def _several_hash_by_address(members: Any) -> bool:
    return sum(map(_hashes_by_address, itertools.islice(members, 100))) > 1


def _hashes_by_address(value: Any) -> bool:
    kind = type(value)
    if kind is tuple:
        return any(map(_hashes_by_address, value))
    if issubclass(kind, type) and not is_heap_type(value):
        return False  # a built-in type lies at the same place in its page in every process
    return value is not None and getattr(kind, "__hash__", None) is object.__hash__


def _changed_by_pickling(held: Reach) -> Cause | None:
    tried = set()
    for path, value in held.objects.values():
        kind = type(value)
        hooks = (getattr(kind, name, None) for name in ("__getstate__", "__reduce__", "__reduce_ex__"))
        if kind in tried or not (kind in copyreg.dispatch_table or any(type(hook) is FunctionType for hook in hooks)):
            continue
        tried.add(kind)
        with contextlib.suppress(Exception):
            if fingerprint(value) != fingerprint(value):
                return Cause(
                    f"Pickling {path} (a {kind.__name__}) changes it, and a replay pickles it less often than the "
                    "first attempt did. Make its __getstate__ leave it as it is, or keep it out of candidates, bound "
                    "data and checkpoints; then begin a new run.",
                    may_be_harmless=False,
                    may_be_meant=False,
                )
    return None


def _numbers(mismatch: Mismatch | None) -> list[float]:
    """The two values that differ, if they are numbers."""
    with contextlib.suppress(ValueError):
        return [float(mismatch.difference.old), float(mismatch.difference.new)] if mismatch else []
    return []


def _files(held: Reach, history: History, harmless: bool) -> Iterator[tuple[Cause, bool]]:
    """Those that have been written since the run began, each with whether there is a sign that the script reads it."""
    *earlier, this = history.attempts
    spans = [(one.epoch, _end_of(one)) for one in earlier]
    for path, status, named in _files_in_sight(held):
        # Linux notes the first read after a write, though some mounts turn that off.
        read_earlier = status.st_atime > status.st_mtime and any(a <= status.st_atime <= b for a, b in spans)
        read = read_earlier or status.st_atime >= this.epoch - _CLOCK_SLACK_S
        if not earlier or status.st_mtime < earlier[0].epoch - _CLOCK_SLACK_S or not (read or named):
            continue
        if status.st_mtime < this.epoch and not any(start <= status.st_mtime <= end for start, end in spans):
            yield Cause(f"{path} has changed since an earlier attempt. Put it back as it was.", harmless), True
        elif _made_at(path) < this.epoch - _CLOCK_SLACK_S:
            text = (
                f"An earlier attempt wrote {path}. If the script reads it, it does not start from where it did then: "
                "have it begin that file anew at each start, or move the file away."
            )
            yield Cause(text, harmless, may_be_meant=False), read


def _end_of(attempt: AttemptSummary) -> float:
    """Its seconds count from before its epoch, so its journal knows better, unless that has been copied since."""
    end = attempt.epoch + attempt.seconds
    with contextlib.suppress(OSError):
        end = min(end, RunDirectory(names.run_root or Path()).segment(attempt.number).stat().st_mtime)
    return end if attempt.state else end + _UNRECORDED_S


def _made_at(path: str) -> float:
    """0 where that is not known. Python does not tell it on Linux."""
    with contextlib.suppress(OSError, ValueError):
        return float(subprocess.run(["stat", "--format=%.3W", "--", path], capture_output=True).stdout)
    return 0.0


def _files_in_sight(held: Reach) -> Iterator[tuple[str, os.stat_result, bool]]:
    """First those that the script's variables name, then the others in its folders. Without its code and logs."""
    values = [*held.roots.values(), *sys.argv[1:]]
    values += [part for _, value in held.objects.values() for _, part in children(value, 16) if type(part) in PLAIN]
    values += [value for _, value in held.objects.values() if issubclass(type(value), PurePath)]
    texts = (str(value) for value in values if issubclass(type(value), (str, PurePath)))
    named = list(dict.fromkeys(text for text in texts if 0 < len(text) < 1000))[:_NAMES_TRIED]
    seen = _written_only()
    folders = [os.curdir, *filter(os.path.isdir, named)]
    beside = (str(path) for folder in folders for path in itertools.islice(Path(folder).glob("*"), _NAMES_TRIED))
    for path in itertools.chain(named, beside):
        with contextlib.suppress(OSError, ValueError):
            status = os.stat(path)
            is_ours = path.endswith((".py", ".pyc")) or names.within_run(Path(path).resolve())
            if os.path.isfile(path) and not is_ours and status.st_ino not in seen:
                seen.add(status.st_ino)
                yield path, status, path in named


def _written_only() -> set[int]:
    """The inodes of the files that this process has open for writing alone."""
    inodes = set()
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if not (link.lstat().st_mode & 0o400):
                inodes.add(link.stat().st_ino)
    return inodes
