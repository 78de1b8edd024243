"""What the planner has learned, carried from one attempt to the next."""

import contextlib

from hpcrun.model.errors import Damaged
from hpcrun.model.records import Sighted
from hpcrun.model.units import format_duration, plural
from hpcrun.planning.drain import Pace, Planner
from hpcrun.planning.sizes import Evaluation
from hpcrun.store.run_writer import RunWriter

_NAMED = 5


def recall(writer: RunWriter, planner: Planner) -> None:
    for submission, seconds in writer.state.timings:
        with contextlib.suppress(Damaged):
            known = writer.reader.read(submission)
            task = Evaluation(known.id, known.function, known.cost, known.preview)
            planner.durations[task.kind].add(task, seconds)
    planner.paces.update({kind: Pace(*pace) for kind, pace in writer.state.facts.get("paces", {}).items()})


def remember(writer: RunWriter, planner: Planner) -> None:
    """Durations are in the journal already."""
    if planner.paces:
        writer.record(Sighted({"paces": {kind: list(pace) for kind, pace in planner.paces.items()}}))


def misfits(planner: Planner, now: float, limit_s: float) -> str | None:
    """A message that names the evaluations which seem too long for any such allocation."""
    if not (tasks := planner.too_long(now)):
        return None
    ids = ", ".join(str(task.id) for task in tasks[:_NAMED]) + ", ..." * (len(tasks) > _NAMED)
    anyway = " --drain auto would try anyway." if planner.mode == "strict" else ""
    return (
        f"{plural(len(tasks), 'evaluation')} ({ids}) may never fit {format_duration(limit_s)}. "
        f"Ask for more time, or call hpcrun.checkpoint inside the function.{anyway}"
    )
