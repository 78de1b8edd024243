"""Why the script has left its history: the causes for which there is evidence in this process."""

import contextlib
import copyreg
import os
import time
from types import FunctionType
from typing import NamedTuple

from hpcrun.diagnostics.guard import guarded
from hpcrun.diagnostics.script import set_order
from hpcrun.diagnostics.script.findings import this_machine
from hpcrun.diagnostics.script.read_files import ReadFiles
from hpcrun.identity.difference import Difference
from hpcrun.identity.fingerprint import fingerprint
from hpcrun.model.facts import MACHINE
from hpcrun.pickling import rules
from hpcrun.pickling.frames import callers_variables
from hpcrun.pickling.reach import Reach
from hpcrun.script.replay.history import History
from hpcrun.script.replay.matching import Mismatch

_MOST_SHOWN = 2  # causes of each kind


class Cause(NamedTuple):
    text: str
    may_be_harmless: bool = True  # if so, leaving the difference out is worth suggesting
    may_be_meant: bool = True  # if so, evaluating anew is worth suggesting


class KnownChanges(NamedTuple):
    """What is known to set this attempt apart from the earlier ones."""

    has_other_seed: bool
    edits: list[str]  # sentences
    globals: list[str]  # sentences, without their full stops
    read_files: ReadFiles
    is_restored: bool  # the script has gone on from a checkpoint


_OTHER_SEED = Cause(
    "The run has another seed on record. Leave --seed out to go on with that.",
    may_be_harmless=False,
)
_INCOMPLETE_CHECKPOINT = Cause(
    "The script went on from a checkpoint. Something that shapes candidates may be missing from "
    "the checkpointed state, such as a random generator: add it, and resume with --from-top.",
    may_be_meant=False,
)
_UNKNOWN = Cause(
    "The code has not changed, so the script or a library uses something that differs from run to "
    "run, such as the clock, an environment variable, a file that a compiled library reads, or the "
    "system's entropy. If it draws random numbers from that, seed them."
)
_SEARCH_FAILED = Cause("The search for the cause has failed. The run's debug log says why.")


@guarded(fallback=[_SEARCH_FAILED])
def find(mismatch: Mismatch | None, history: History, known: KnownChanges) -> list[Cause]:
    """The likely causes of a divergence, the surest first.

    A cause that explains everything is given alone.
    """
    if known.has_other_seed:
        return [_OTHER_SEED]
    held = Reach(callers_variables())  # all that the script holds
    # Whether this attempt may have pickled an object more or less often than the earlier ones.
    may_pickle_unevenly = bool(history.checkpoints) or rules.current().version < 3
    if may_pickle_unevenly and (cause := _changed_by_pickling(held)):
        return [cause]

    differences = mismatch.differences if mismatch else []
    stamps = [one for one in differences if _is_time_stamp(one, history)]
    others = [one for one in differences if one not in stamps]
    if stamps and not others:
        text = "That is a time stamp." if len(stamps) == 1 else "Those are time stamps."
        return [Cause(text, may_be_meant=False)]

    # A number that has changed along with the code or a file is most likely a setting.
    may_be_harmless = not any(difference.numbers for difference in others)
    causes = [
        Cause(f"{stamp.path} is a time stamp.", may_be_meant=False)
        for stamp in stamps[:_MOST_SHOWN]
    ]
    return causes + _causes_in_surroundings(held, history, known, may_be_harmless)


def _causes_in_surroundings(
    held: Reach, history: History, known: KnownChanges, may_be_harmless: bool
) -> list[Cause]:
    """The causes outside the call itself: edits, files, sets, a checkpoint or the machine."""
    causes = [Cause(edit, may_be_harmless) for edit in known.edits]
    causes += _in_files(known.read_files, may_be_harmless)
    if not causes and (path := set_order.set_ordered_by_address(held)):
        causes.append(_set_order(f"{path} is a set of objects that hash by address, so its"))
    if known.is_restored:
        causes.append(_INCOMPLETE_CHECKPOINT)
    causes += _changes_of_machine(history)[:_MOST_SHOWN]
    if causes:
        return causes

    # For these there is only weak evidence.
    if set_order.may_make_such_sets(held):
        subject = "The script makes sets. If one holds objects that hash by address, its"
        causes.append(_set_order(subject))
    causes += [Cause(f"{change}.") for change in known.globals[:_MOST_SHOWN]]
    return [*causes, _UNKNOWN]


def _in_files(read: ReadFiles, may_be_harmless: bool) -> list[Cause]:
    return [
        _cause_in_file(os.path.relpath(path), path in read.written, may_be_harmless)
        for path in read.paths[-_MOST_SHOWN:]
    ]


def _cause_in_file(path: str, is_own: bool, may_be_harmless: bool) -> Cause:
    """The cause for a file that has changed, and that the script reads.

    The file `is_own` if this attempt has written to it too.
    """
    begin_anew = "have it begin that file anew at each start, or move the file away."
    if is_own:
        text = f"An earlier attempt wrote {path}, and the script reads it: {begin_anew}"
        return Cause(text, may_be_harmless, may_be_meant=False)
    text = (
        f"{path} has changed since an earlier attempt began, and the script reads it. Put it back "
        f"as it was. If the script itself writes it, {begin_anew}"
    )
    return Cause(text, may_be_harmless)


def _set_order(subject: str) -> Cause:
    text = (
        f"{subject} order differs in each process. Sort it by a name or a number before drawing "
        "from it or looping over it, and begin a new run."
    )
    return Cause(text, may_be_harmless=False, may_be_meant=False)


def _changes_of_machine(history: History) -> list[Cause]:
    before = MACHINE.read(history.facts) or {}
    return [
        Cause(f"{name} was {before[name]}, and is {now}. Floating point can differ with it.")
        for name, now in this_machine().items()
        if before.get(name, now) != now
    ]


def _changed_by_pickling(held: Reach) -> Cause | None:
    """The cause, if the script holds an object that changes each time it is pickled.

    One object is tried of each class that has pickling code of its own.
    """
    tried = set()
    for path, value in held.objects.values():
        kind = type(value)
        if kind in tried or not _has_pickling_code(kind):
            continue
        tried.add(kind)
        with contextlib.suppress(Exception):  # much of what a script holds cannot be pickled
            # Each fingerprint runs the pickling code, so the two differ if that changes the object.
            if fingerprint(value) != fingerprint(value):
                text = (
                    f"Pickling {path} (a {kind.__name__}) changes it, and a resume does not repeat "
                    "each checkpoint that pickled it. Make its __getstate__ leave it as it is, or "
                    "do without checkpoints; then begin a new run."
                )
                return Cause(text, may_be_harmless=False, may_be_meant=False)
    return None


def _has_pickling_code(kind: type) -> bool:
    hooks = ("__getstate__", "__reduce__", "__reduce_ex__")
    has_python_hook = any(type(getattr(kind, hook, None)) is FunctionType for hook in hooks)
    return has_python_hook or kind in copyreg.dispatch_table


def _is_time_stamp(difference: Difference, history: History) -> bool:
    """Whether both values, read as seconds since the epoch, lie within the life of the run."""
    run_began = history.attempts[0].epoch - 1  # a stamp may have been rounded down
    numbers = difference.numbers
    return bool(numbers) and all(run_began <= number <= time.time() for number in numbers)
