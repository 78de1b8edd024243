"""Loading a run's state, with a summary that saves folding the old part of the journal.

The summary is a cache. One that is damaged, laid out differently or about another history is ignored.
"""

import json
import zlib
from dataclasses import asdict
from typing import Any, NamedTuple

from hpcrun.model.records import Checkpointed, Saved, ScriptReported
from hpcrun.model.settings import Settings
from hpcrun.model.state import AttemptSummary, RunState, Unfinished
from hpcrun.store import files
from hpcrun.store.journal import Damage, JournalReader, locate
from hpcrun.store.layout import RunDirectory

_LAYOUT = 6  # raise this with any change to RunState or to how records are folded


class Loaded(NamedTuple):
    state: RunState
    journal: JournalReader

    @property
    def damage(self) -> list[Damage]:
        """What was met on the way, and no repair has written off."""
        return [found for found in self.journal.damage if [found.attempt, found.offset] not in self.state.repaired]


def load(run: RunDirectory, use_summary: bool = True) -> Loaded:
    journal = JournalReader(run)
    state, start = (_read(run, journal) if use_summary else None) or (RunState(), 0)
    for position, record in journal.scan(start):
        state.apply(record, position)
        state.garbage.clear()
    return Loaded(state, journal)


def write(run: RunDirectory, state: RunState, token: str, end: int) -> None:
    """Summarise the journal up to `end`, which is synced and lies in the segment with `token`."""
    columns = [bytes(column) for column in _columns(state)]
    head = {
        "layout": _LAYOUT,
        "token": token,
        "end": end,
        "sizes": [len(column) for column in columns],
        "attempts": [asdict(attempt) for attempt in state.attempts],
        "settings": [settings and settings._asdict() for settings in (state.settings, state.earlier_settings)],
        "warnings": state.warnings,
        "earlier_warnings": state.earlier_warnings,
        "facts": state.facts,
        "checkpoints": list(state.checkpoints.items()),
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
        (column.extend if isinstance(column, bytearray) else column.frombytes)(view[at : at + size])
        at += size
    return state, head["end"]


def _describes(token: str, end: int, journal: JournalReader) -> bool:
    attempt, offset = locate(end)
    for extent in journal.extents:
        if (extent.attempt, extent.token) == (attempt, token):
            size = journal.run.segment(attempt).stat().st_size
            return offset <= size and (extent.limit is None or offset <= extent.limit)
    return False


def _from_head(head: dict[str, Any]) -> RunState:
    settings, earlier = (Settings.from_stored(fields) if fields else None for fields in head["settings"])
    state = RunState(
        attempts=[AttemptSummary(**fields) for fields in head["attempts"]],
        settings=settings,
        earlier_settings=earlier,
        warnings=head["warnings"],
        earlier_warnings=head["earlier_warnings"],
        facts=head["facts"],
        checkpoints={stage: [Checkpointed(*c) for c in kept] for stage, kept in head["checkpoints"]},
        furthest=head["furthest"],
        curve=[ScriptReported(*point) for point in head["curve"]],
        begun={id: Unfinished(**b | {"saves": [Saved(*save) for save in b["saves"]]}) for id, b in head["begun"]},
        repaired=head["repaired"],
        extremes=head["extremes"],
        rewinds=head["rewinds"],
    )
    state.timings.extend((submission, seconds) for submission, seconds in head["timings"])
    return state


def _columns(state: RunState) -> list[Any]:
    return [state.statuses, state.submissions, state.outcomes, state.observations, state.superseded]
