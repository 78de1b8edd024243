"""What earlier attempts recorded, as the script reads it during replay."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from hpcrun.model.errors import Damaged
from hpcrun.model.facts import HAS_OUTPUTS, SAVES_TO
from hpcrun.model.records import (
    Bound,
    Checkpointed,
    Observed,
    Outcome,
    Record,
    Replaced,
    Sighted,
    StageBegan,
    Stored,
    Submitted,
)
from hpcrun.model.state import DONE, RunState, Status
from hpcrun.store import summary
from hpcrun.store.journal import JournalReader, locate
from hpcrun.store.layout import RunDirectory
from hpcrun.store.outputs import Mark


class _Descriptions(NamedTuple):
    """The records that describe bound data and stages' defaults, each by its fingerprint."""

    bound_parts: dict[str, dict[str, list[str]]]
    outlines: dict[str, Stored]
    beginnings: dict[str, StageBegan]


class History:
    """Finds a record by its evaluation's id, or by its number. With no arguments, it is empty."""

    def __init__(self, state: RunState | None = None, journal: JournalReader | None = None) -> None:
        self._state = state or RunState()
        self._journal = journal
        self.submitted = len(self._state.submissions)
        self.observed = len(self._state.observations)
        self.facts = self._state.facts
        self.attempts = self._state.attempts
        self.earlier_settings = self._state.earlier_settings
        self.checkpoints: dict[int, list[Checkpointed]] = self._state.checkpoints
        # The number from which the script's count of reports goes on. A script that saves by its
        # own means does not say where it goes on, so it counts on as if it had lost nothing.
        self.reports_kept = 0
        saves_by_itself = SAVES_TO.read(self.facts) is not None
        if saves_by_itself and self._state.curve and not (self.checkpoints or self.submitted):
            self.reports_kept = self._state.curve[-1].step
        self._observation: Observed | None = None  # the one that was read last
        self._has_outcomes = True

    @classmethod
    def of(cls, run: RunDirectory) -> "History":
        return cls(*summary.load(run))

    def drop_outcomes(self) -> None:
        """Treat every outcome as lost, so that its evaluation runs again. Observations stay."""
        self._has_outcomes = False
        self.outputs = {}

    def evaluation(self, id: int) -> tuple[Submitted | None, Outcome | None]:
        """The recorded submission and outcome of an evaluation, each None if there is none.

        Raises `Damaged` if a record was there and cannot be read.
        """
        if id >= self.submitted or (self._state.outcomes[id] and not self._has_outcomes):
            return None, None
        return self._read(self._state.submissions[id]), self._read(self._state.outcomes[id])

    def submission(self, id: int) -> Submitted | None:
        """The recorded submission. None if it is damaged, or if no evaluation has this id."""
        with contextlib.suppress(Damaged):
            recorded: Submitted | None = self._read(self._state.submissions[id])
            return recorded
        return None

    def submitted_in(self, id: int) -> int:
        """The number of the attempt that recorded the submission."""
        return locate(self._state.submissions[id])[0]

    def ended_in(self, id: int) -> int:
        """The number of the attempt that recorded the outcome."""
        return locate(self._state.outcomes[id])[0]

    def observed_in(self, number: int) -> int:
        """The number of the attempt that recorded the observation, or 0 if none has."""
        return locate(self._state.observations[number])[0] if number < self.observed else 0

    def checkpoints_of(self, id: int) -> list[Stored]:
        """An unfinished evaluation's checkpoints, apart from those of its attached processes."""
        begun = self._state.begun.get(id) if id < self.submitted else None
        return [save.state for save in begun.saves if save.stage >= 0] if begun else []

    def is_empty(self, id: int) -> bool:
        """Whether no evaluation has this id, since its row of a sweep was superseded."""
        return self._state.statuses[id] == Status.REMOVED

    def finished(self) -> list[int]:
        return self._state.having(*DONE)

    def has_finished(self, id: int) -> bool:
        return self._state.statuses[id] in DONE

    def has_started(self, id: int) -> bool:
        return self.has_finished(id) or id in self._state.begun

    @functools.cached_property
    def outputs(self) -> dict[int, dict[str, Mark]]:
        """By id, in the order in which they ended, the finished evaluations that wrote files."""
        if not HAS_OUTPUTS.read(self.facts):
            return {}
        found = {}
        positions = self._state.outcomes
        for id in sorted(self.finished(), key=positions.__getitem__):
            with contextlib.suppress(Damaged):  # then the evaluation runs again
                if marks := self._read(positions[id]).outputs:
                    found[id] = marks
        return found

    @functools.cached_property
    def last_writers(self) -> dict[str, int]:
        """By the name of each output, the highest id among the evaluations that wrote it."""
        return {name: id for id, marks in sorted(self.outputs.items()) for name in marks}

    def apply(self, record: Replaced) -> None:
        """Take in a record that this attempt is sending, so that its own later calls see it."""
        self._state.apply(record, 0)

    def add_facts(self, record: Sighted) -> None:
        """Take in facts that this attempt is sending, so that its own later calls see them."""
        self.facts.update(record.facts)

    def cut_back(self, submitted: int, observed: int, dropped: list[Stored]) -> None:
        """Forget all beyond that many submissions and observations, and those checkpoints."""
        self.submitted = submitted
        self.observed = observed
        for kept in self.checkpoints.values():
            kept[:] = [checkpoint for checkpoint in kept if checkpoint.state not in dropped]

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

    def functions(self) -> set[str]:
        """The names of the functions that have been submitted. This reads the whole journal."""
        return {record.function for record in self._records() if isinstance(record, Submitted)}

    def bound_parts(self, fingerprint: str) -> dict[str, list[str]]:
        """The fingerprint and short repr of each part of the bound data with this fingerprint."""
        return self._descriptions.bound_parts.get(fingerprint, {})

    def outline(self, fingerprint: str) -> Stored | None:
        """The outline of one part of some bound data."""
        return self._descriptions.outlines.get(fingerprint)

    def beginning(self, origin: str) -> StageBegan | None:
        """The record of how the stage with this origin began. None if that was before format 3."""
        return self._descriptions.beginnings.get(origin)

    @functools.cached_property
    def _descriptions(self) -> _Descriptions:
        """Reads the whole journal, but only once, and only if a fingerprint differs."""
        found = _Descriptions({}, {}, {})
        for record in self._records():
            if isinstance(record, Bound):
                found.bound_parts[record.fingerprint] = record.parts
                for part, stored in (record.outlines or {}).items():
                    found.outlines.setdefault(part, stored)  # the first is the largest
            elif isinstance(record, StageBegan):
                found.beginnings[record.origin] = record
        return found

    def _records(self) -> Iterator[Record]:
        if self._journal:
            yield from (record for _, record in self._journal.scan())

    def _read(self, position: int) -> Any:
        return self._journal.read(position) if self._journal and position else None
