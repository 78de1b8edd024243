"""A run's evaluations, as rows. Runs none of the user's code."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hpcrun.model.errors import Damaged
from hpcrun.model.records import Errored, Finished, Outcome, Submitted
from hpcrun.model.state import Begun, Status
from hpcrun.operations.status import Standing


@dataclass
class Row:
    id: int
    state: str
    folder: str
    submitted: Submitted | None
    outcome: Outcome | None
    begun: Begun

    def as_json(self) -> dict[str, Any]:
        finished = self.outcome if isinstance(self.outcome, Finished) else None
        row: dict[str, Any] = {
            "id": self.id,
            "state": self.state,
            "candidate": self.submitted and self.submitted.preview,
            "result": finished and finished.preview,
            "metrics": {},
            "steps": 0,
            "error": self.outcome.message if isinstance(self.outcome, Errored) else None,
            "tries": finished.tries if finished else self.begun.tries,
            "seconds": finished.seconds if finished else round(self.begun.spent_s, 4),
        }
        for name, record in (("candidate_repr", self.submitted), ("result_repr", finished)):
            if record and record.text is not None:
                row[name] = record.text
        return row


def rows(standing: Standing) -> Iterator[Row]:
    """In order of id. Superseded evaluations come just before the one that took their id."""
    state = standing.folded

    def read(position: int) -> Any:
        with contextlib.suppress(Damaged):
            return standing.journal.read(position) if position else None

    earlier = defaultdict(list)
    ids = (id for first, end in state.rewinds for id in range(first, end))
    for id, submission, outcome in zip(ids, state.superseded[::2], state.superseded[1::2], strict=True):
        earlier[id].append((submission, outcome))
    for id in range(max(len(state.statuses), max(earlier, default=-1) + 1)):
        for era, (submission, outcome) in enumerate(earlier.get(id, ())):
            yield Row(id, "superseded", state.folder(id, era), read(submission), read(outcome), Begun())
        if id < len(state.statuses):
            submitted, ended = read(state.submissions[id]), read(state.outcomes[id])
            lost = state.outcomes[id] and not (submitted and ended)
            name = "pending" if lost else Status(state.statuses[id]).name.lower()
            yield Row(id, name, state.folder(id), submitted, None if lost else ended, state.begun.get(id) or Begun())
