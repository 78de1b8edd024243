"""Loading a run's state, with a summary that saves folding the old part of the journal.

The summary is a cache: a checksum, a line of JSON, and then the state's arrays. One that is
damaged, laid out differently or about another history is ignored.
"""

import json
import zlib
from dataclasses import asdict
from typing import Any, NamedTuple

from hpcrun.model.jobs import JobSummary
from hpcrun.model.records import AttachedSaved, Checkpointed, Saved, ScriptReported
from hpcrun.model.settings import Settings
from hpcrun.model.state import AttemptSummary, RunState, Unfinished
from hpcrun.store import files
from hpcrun.store.journal import Damage, JournalReader, locate
from hpcrun.store.layout import RunDirectory

_LAYOUT = 12  # raise this with any change to RunState or to how records are folded


class LoadedRun(NamedTuple):
    state: RunState
    journal: JournalReader

    @property
    def damage(self) -> list[Damage]:
        """The damage that was met in reading the journal, and that no repair has written off."""
        return [
            found
            for found in self.journal.damage
            if [found.attempt, found.offset] not in self.state.repaired
        ]


def load(run: RunDirectory, use_summary: bool = True) -> LoadedRun:
    """Fold the journal into the run's state, starting from the summary if that can be used."""
    journal = JournalReader(run)
    summarised = _read(run, journal) if use_summary else None
    state, start = summarised or (RunState(), 0)
    for position, record in journal.scan(start):
        state.apply(record, position)
        state.garbage.clear()
    return LoadedRun(state, journal)


def write(run: RunDirectory, state: RunState, token: str, end: int) -> None:
    """Summarise the journal up to `end`, which is synced and lies in the segment with `token`."""
    columns = [bytes(column) for column in _columns(state)]
    head = {
        "layout": _LAYOUT,
        "token": token,
        "end": end,
        "sizes": [len(column) for column in columns],
        "attempts": [asdict(attempt) for attempt in state.attempts],
        "settings": [
            settings and settings._asdict() for settings in (state.settings, state.earlier_settings)
        ],
        "warnings": state.warnings,
        "earlier_warnings": state.earlier_warnings,
        "facts": state.facts,
        "checkpoints": list(state.checkpoints.items()),
        "attached": state.attached,
        "kept": list(state.kept.items()),
        "best_kept": state.best_kept,
        "best_kept_by_study": state.best_kept_by_study,
        "furthest": state.furthest,
        "curve": state.curve,
        "begun": [(id, asdict(begun)) for id, begun in state.begun.items()],
        "timings": list(state.timings),
        "repaired": state.repaired,
        "extremes": state.extremes,
        "rewinds": state.rewinds,
    }
    body = b"".join([json.dumps(head).encode(), b"\n", *columns])
    files.replace(run.summary, b"%08x " % zlib.crc32(body) + body)


def _read(run: RunDirectory, journal: JournalReader) -> tuple[RunState, int] | None:
    """The summary's state, and the position up to which it goes. None if it cannot be used."""
    try:
        data = run.summary.read_bytes()
    except OSError:
        return None
    view = memoryview(data)
    if data[:9] != b"%08x " % zlib.crc32(view[9:]) or b"\n" not in data:
        return None
    at = data.index(b"\n") + 1
    head = json.loads(data[9:at])
    if head["layout"] != _LAYOUT or not _describes(head["token"], head["end"], journal):
        return None
    if any([found.attempt, found.offset] not in head["repaired"] for found in journal.damage):
        return None  # a segment is missing
    state = _from_head(head)
    for column, size in zip(_columns(state), head["sizes"], strict=True):
        if isinstance(column, bytearray):
            column.extend(view[at : at + size])
        else:
            column.frombytes(view[at : at + size])
        at += size
    return state, head["end"]


def _describes(token: str, end: int, journal: JournalReader) -> bool:
    """Whether this journal has that position, in the segment with that token."""
    attempt, offset = locate(end)
    for extent in journal.extents:
        if (extent.attempt, extent.token) == (attempt, token):
            size = journal.run.segment(attempt).stat().st_size
            return offset <= size and (extent.limit is None or offset <= extent.limit)
    return False


def _from_head(head: dict[str, Any]) -> RunState:
    settings, earlier_settings = head["settings"]
    state = RunState(
        warnings=head["warnings"],
        earlier_warnings=head["earlier_warnings"],
        facts=head["facts"],
        kept=dict(head["kept"]),
        best_kept=head["best_kept"],
        best_kept_by_study=head["best_kept_by_study"],
        furthest=head["furthest"],
        repaired=head["repaired"],
        extremes=head["extremes"],
        rewinds=head["rewinds"],
    )
    if settings:
        state.settings = Settings.from_stored(settings)
    if earlier_settings:
        state.earlier_settings = Settings.from_stored(earlier_settings)
    for fields in head["attempts"]:
        jobs = {int(number): JobSummary(**job) for number, job in fields["jobs"].items()}
        state.attempts.append(AttemptSummary(**fields | {"jobs": jobs}))
    for stage, kept in head["checkpoints"]:
        state.checkpoints[stage] = [Checkpointed(*fields) for fields in kept]
    state.attached = [AttachedSaved(*fields) for fields in head["attached"]]
    for fields in head["curve"]:
        state.curve.append(ScriptReported(*fields))
    for id, fields in head["begun"]:
        begun = state.begun[id] = Unfinished(**fields)
        begun.saves = [Saved(*save) for save in begun.saves]
    for submission, seconds in head["timings"]:
        state.timings.append((submission, seconds))
    return state


def _columns(state: RunState) -> list[Any]:
    return [state.statuses, state.submissions, state.outcomes, state.observations, state.superseded]
