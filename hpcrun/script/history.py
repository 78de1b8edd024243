"""What earlier attempts recorded, as the script reads it during replay."""

import contextlib
import functools
from typing import Any

from hpcrun.model.errors import Damaged
from hpcrun.model.facts import SAVES_TO
from hpcrun.model.records import Bound, Checkpointed, Observed, Outcome, Replaced, Stored, Submitted
from hpcrun.model.state import DONE, RunState, Status
from hpcrun.store import summary
from hpcrun.store.journal import JournalReader
from hpcrun.store.layout import RunDirectory


class History:
    """With no arguments, an empty one."""

    def __init__(self, state: RunState | None = None, journal: JournalReader | None = None) -> None:
        self._state = state or RunState()
        self._journal = journal
        self.submitted = len(self._state.submissions)
        self.observed = len(self._state.observations)
        self.facts = self._state.facts
        self.attempts = self._state.attempts
        self.earlier_settings = self._state.earlier_settings
        self.checkpoints: dict[int, list[Checkpointed]] = self._state.checkpoints
        # A script that saves by its own means does not say where it goes on, and is taken to have lost nothing.
        goes_on = self._state.curve and not self.checkpoints and not self.submitted and SAVES_TO in self.facts
        self.reports_kept = self._state.curve[-1].step if goes_on else 0
        self._observation: Observed | None = None

    @classmethod
    def of(cls, run: RunDirectory) -> "History":
        return cls(*summary.load(run))

    def evaluation(self, id: int) -> tuple[Submitted | None, Outcome | None]:
        """Raises `Damaged` if a record was there and cannot be read."""
        if id >= self.submitted:
            return None, None
        return self._read(self._state.submissions[id]), self._read(self._state.outcomes[id])

    def submission(self, id: int) -> Submitted | None:
        """None if it is damaged, or if the id is empty."""
        with contextlib.suppress(Damaged):
            recorded: Submitted | None = self._read(self._state.submissions[id])
            return recorded
        return None

    def is_empty(self, id: int) -> bool:
        return self._state.statuses[id] == Status.REMOVED

    def finished(self) -> list[int]:
        return self._state.having(*DONE)

    def apply(self, record: Replaced) -> None:
        self._state.apply(record, 0)

    def was_cancelled(self, id: int) -> bool:
        return id < self.submitted and self._state.statuses[id] == Status.CANCELLED

    def observation(self, number: int) -> Observed | None:
        if number >= self.observed:
            return None
        if not self._observation or self._observation.number != number:
            try:
                self._observation = self._read(self._state.observations[number])
            except Damaged:
                return None
        return self._observation

    def bound_parts(self, fingerprint: str) -> dict[str, list[str]]:
        return self._bound_data[0].get(fingerprint, {})

    def outline(self, fingerprint: str) -> Stored | None:
        """Of one part of some bound data."""
        return self._bound_data[1].get(fingerprint)

    @functools.cached_property
    def _bound_data(self) -> tuple[dict[str, dict[str, list[str]]], dict[str, Stored]]:
        """Reads the whole journal, but only once, and only if a fingerprint differs."""
        records = [r for _, r in (self._journal.scan() if self._journal else ()) if isinstance(r, Bound)]
        outlines = {part: stored for record in reversed(records) for part, stored in (record.outlines or {}).items()}
        return {record.fingerprint: record.parts for record in records}, outlines

    def _read(self, position: int) -> Any:
        return self._journal.read(position) if self._journal and position else None
