"""What to tell a user whose script no longer follows its history."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from hpcrun.model.records import Submitted
from hpcrun.model.units import plural
from hpcrun.pickling import rules
from hpcrun.pickling.preview import preview, short_repr, without_addresses
from hpcrun.script.submissions import Call

if TYPE_CHECKING:  # few attempts need these
    from hpcrun.script.causes import Cause
    from hpcrun.script.matching import Mismatch

RECOMPUTE = "If the change is meant, add --on-divergence recompute to evaluate anew from there."


def other_evaluation(recorded: Submitted, call: Call, mismatch: Mismatch) -> str:
    now, text = preview(call.candidate)
    old = without_addresses(f"{recorded.function}({recorded.text or short_repr(recorded.preview)})")
    new = without_addresses(f"{call.callee.name}({text or short_repr(now)})")
    lines = [f"Evaluation {recorded.id} is not the one that was recorded."]
    if old != new:
        lines += [f"  recorded: {old}", f"  now:      {new}"]
    if mismatch.where == "bound":
        lines.append(f"  The data bound to {call.callee.name} differs: {mismatch.difference}")
    elif mismatch.where == "candidate":
        lines.append(f"  {mismatch.difference}")
    return "\n".join(lines)


def other_seed(id: int) -> str:
    return f"Evaluation {id} is not the one that was recorded: it had another seed."


def other_course(id: int) -> str:
    return f"Evaluation {id} was recorded here, but the script now waits or cancels before it submits it."


def ended_early(id: int) -> str:
    return (
        f"The script ended straight from its checkpoint, before evaluation {id}, which is on record. "
        "If its budget was lowered, that state is from too late: resume with --from-top."
    )


def report(difference: str, causes: list[Cause], mismatch: Mismatch | None) -> str:
    lines = [difference, *(cause.text for cause in causes)]
    if mismatch and all(cause.may_be_harmless for cause in causes) and (way := _way_past(mismatch)):
        lines.append(
            f"If that difference does not affect the result, {way}. "
            "The recorded results are then kept, so if it does affect them, the answer will be wrong."
        )
    if any(cause.may_be_meant for cause in causes):
        lines.append(RECOMPUTE)
    return "\n".join(lines)


def recomputing(first: int, end: int) -> str:
    return f"Evaluation {first} differs from the record. Superseding {plural(end - first, 'evaluation')} from there."


def _way_past(mismatch: Mismatch) -> str | None:
    if mismatch.ignorable:  # with the others of this attempt, since one that diverges keeps no options
        names = *rules.current.ignored, mismatch.ignorable
        return "resume with " + " ".join(f"--ignore {shlex.quote(name)}" for name in names)
    if mismatch.where == "candidate":
        return "give map, drive or Executor a key= function that returns the part of a candidate that matters"
    return None
