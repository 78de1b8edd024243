"""What the core needs from the journal of earlier attempts."""

import contextlib
from typing import TYPE_CHECKING

from hpcrun.model.errors import Damaged
from hpcrun.model.settings import Settings
from hpcrun.planning.evaluation import Evaluation
from hpcrun.planning.planner import Planner
from hpcrun.store.run_writer import RunWriter

if TYPE_CHECKING:
    from hpcrun.stop_rules.judge import Judge


def planner(writer: RunWriter, settings: Settings, workers: int) -> Planner:
    """A planner that knows the latest durations."""
    made = Planner(settings.drain, workers)
    for submission, seconds in writer.state.timings:
        with contextlib.suppress(Damaged):
            known = writer.reader.read(submission)
            made.durations[known.function].add(
                Evaluation(known.id, known.function, known.cost, known.preview), seconds
            )
    return made


def judge(writer: RunWriter, settings: Settings) -> "Judge":
    """A judge of stop rules that knows the curves which evaluations have reported so far.

    It knows every curve if `--early-stop` compares them, and otherwise the unfinished ones.
    """
    from hpcrun.stop_rules.judge import Judge

    state = writer.state
    first_position = 0
    if not settings.early_stop:
        reporting = [state.submissions[id] for id, begun in state.begun.items() if begun.metrics]
        first_position = min(reporting, default=writer.journal.end)
    made = Judge(settings)
    for record in writer.records_from(first_position):
        made.apply(record)
    return made
