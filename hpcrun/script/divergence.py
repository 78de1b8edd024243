"""What to tell a user whose script no longer follows its history."""

from typing import Any

from hpcrun.model.records import Submitted
from hpcrun.model.units import plural
from hpcrun.pickling.preview import preview, short_repr
from hpcrun.script.history import History
from hpcrun.script.jobs import Job

_USUAL_CAUSES = [
    "something that shapes candidates is missing from the checkpointed state, such as a random generator",
    "the script, or a library, draws on the clock or the system's entropy: give it a seed",
    "an input file has changed",
    "the candidate holds something that differs from run to run: leave that out with key=",
]


def other_evaluation(recorded: Submitted, job: Job, history: History) -> str:
    now, text = preview(job.candidate)
    lines = [
        f"Evaluation {recorded.id} is not the one that was recorded.",
        f"  recorded: {recorded.function}({recorded.text or short_repr(recorded.preview)})",
        f"  now:      {job.callee.name}({text or short_repr(now)})",
    ]
    if recorded.text is None and text is None and recorded.fingerprint != job.fingerprint():
        lines.append(f"  {_first_difference(recorded.preview, now, 'candidate')}")
    if recorded.function == job.callee.name and recorded.bound != job.callee.bound:
        before, after = history.bound_parts(recorded.bound), job.callee.describe().parts
        for part in before | after:
            old, new = (parts.get(part, ["", "nothing"]) for parts in (before, after))
            if old[0] != new[0]:
                lines.append(f"  The data bound to the function differs: {part} was {old[1]}, and is {new[1]}")
    return "\n".join(lines)


def other_course(id: int) -> str:
    return f"Evaluation {id} was recorded here, but the script now waits or cancels before it submits it."


def ended_early(id: int) -> str:
    return (
        f"The script ended straight from its checkpoint, before evaluation {id}, which is on record. "
        "If its budget was lowered, that state is from too late: resume with --from-top."
    )


def report(difference: str, suspects: list[str]) -> str:
    return "\n".join([difference, "Likely causes:", *(f"  - {cause}" for cause in suspects + _USUAL_CAUSES)])


def recomputing(first: int, end: int) -> str:
    return f"Evaluation {first} differs from the record. Superseding {plural(end - first, 'evaluation')} from there."


def _first_difference(old: Any, new: Any, path: str) -> str:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        for key in old:
            if old[key] != new[key]:
                return _first_difference(old[key], new[key], f"{path}[{key!r}]")
    if old == new:
        return "They print alike, so a type, an attribute or an order differs."
    return f"{path} was {short_repr(old)}, and is {short_repr(new)}"
