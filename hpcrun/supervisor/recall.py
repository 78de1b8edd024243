"""What the core needs from the journal of earlier attempts."""

import contextlib
from typing import TYPE_CHECKING

from hpcrun.model.errors import Damaged
from hpcrun.model.settings import Settings
from hpcrun.planning.drain import Planner
from hpcrun.planning.sizes import Evaluation
from hpcrun.store.run_writer import RunWriter

if TYPE_CHECKING:
    from hpcrun.stop_rules.judge import Judge


def planner(writer: RunWriter, settings: Settings, workers: int) -> Planner:
    """One that knows the latest durations."""
    made = Planner(settings.drain, workers)
    for submission, seconds in writer.state.timings:
        with contextlib.suppress(Damaged):
            known = writer.reader.read(submission)
            made.durations[known.function].add(Evaluation(known.id, known.function, known.cost, known.preview), seconds)
    return made


def judge(writer: RunWriter, settings: Settings) -> "Judge":
    """One that knows every curve if its rule compares them, else those of the unfinished evaluations."""
    from hpcrun.stop_rules.judge import Judge

    made, state = Judge(settings), writer.state
    reported = (state.submissions[id] for id, begun in state.begun.items() if begun.metrics)
    for record in writer.records_from(0 if settings.early_stop else min(reported, default=writer.journal.end)):
        made.apply(record)
    return made
