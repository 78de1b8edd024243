"""What evaluations printed, and why they errored.

Each worker slot has one log for each attempt. A try's output runs from the offset in its `Started` record to
that of the next try in the same slot.
"""

import codecs
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hpcrun.model import records as r
from hpcrun.model.endings import State
from hpcrun.model.errors import HpcrunError
from hpcrun.model.state import DONE, Status
from hpcrun.store.journal import locate
from hpcrun.store.layout import RunDirectory
from hpcrun.views.status import Standing, standing_of

_LOOK_S = 1.0


@dataclass
class _LoggedTry:
    id: int
    attempt: int
    position: int
    log: Path
    start: int
    end: int | None = None
    fate: str = "unfinished"
    traceback: str = ""

    def output(self, end: int) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with self.log.open("rb") as file:
            file.seek(at := self.start)
            while data := file.read(min(1 << 16, end - at)):
                at += len(data)
                yield decoder.decode(data)


def read(directory: str, id: int | None, follow: bool) -> Iterator[str]:
    """The tries of one evaluation, or all that printed or errored. With `follow`, until no more can come."""
    page = _Page()
    while True:
        # Before the journal, or the next try's first lines could be taken for this one's last.
        sizes = {log: _size(log) for log in RunDirectory.at(directory).root.glob("logs/*")}
        standing = standing_of(directory)
        for one in _tries(standing, id, follow):
            size = sizes.get(one.log, 0) if one.fate == "unfinished" else _size(one.log)
            yield from page.add(one, size if one.end is None else min(size, one.end), even_if_silent=id is not None)
        statuses = standing.folded.statuses
        ended = id is not None and id < len(statuses) and statuses[id] in (*DONE, Status.ERRORED)
        if not follow or ended or standing.state not in (State.RUNNING, State.QUEUED):
            yield page.new_line()
            return
        time.sleep(_LOOK_S)


class _Page:
    """What has been shown so far."""

    def __init__(self) -> None:
        self._shown: dict[int, tuple[int, str]] = {}  # by try: up to which offset, and with which fate
        self._heading = ""
        self._mid_line = False

    def add(self, one: _LoggedTry, end: int, even_if_silent: bool) -> Iterator[str]:
        one.start, fate = self._shown.get(one.position, (one.start, ""))
        news = one.fate != fate and (even_if_silent or one.fate.startswith("errored"))
        if fate not in ("", "unfinished") or not (news or end > one.start):
            return
        self._shown[one.position] = max(end, one.start), one.fate
        heading = f"== evaluation {one.id}, attempt {one.attempt}: {one.fate}\n"
        if heading != self._heading or not fate:
            self._heading = heading
            yield self.new_line() + heading
        if end > one.start:
            for text in one.output(end):
                self._mid_line = not text.endswith("\n")
                yield text
        if one.traceback:
            yield self.new_line() + one.traceback

    def new_line(self) -> str:
        text, self._mid_line = "\n" * self._mid_line, False
        return text


def _size(log: Path) -> int:
    try:
        return log.stat().st_size
    except FileNotFoundError:  # an empty one is deleted as its attempt ends
        return 0


def _tries(standing: Standing, id: int | None, may_come: bool) -> list[_LoggedTry]:
    state = standing.folded
    if id is not None and not 0 <= id < len(state.statuses):
        if may_come and standing.state in (State.RUNNING, State.QUEUED):
            return []
        raise HpcrunError(f"{standing.run} has no evaluation {id}. List them with: hpcrun results {standing.run}")
    found: list[_LoggedTry] = []
    in_slot: dict[tuple[int, int], _LoggedTry] = {}
    running: dict[int, _LoggedTry] = {}
    for position, record in standing.journal.scan(state.submissions[id] if id is not None else 0):
        match record:
            case r.Started():
                attempt, _ = locate(position)
                if before := in_slot.get((attempt, record.slot)):
                    before.end = record.log_offset
                log = standing.run.log(attempt, record.slot)
                running[record.id] = in_slot[attempt, record.slot] = _LoggedTry(
                    record.id, attempt, position, log, record.log_offset
                )
                if id in (None, record.id):
                    found.append(running[record.id])
            case r.Errored() if ended := running.pop(record.id, None):
                ended.fate, ended.traceback = f"errored: {record.message}", record.traceback
            case r.Finished() if ended := running.pop(record.id, None):
                ended.fate = f"stopped early: {record.stopped}" if record.stopped else "finished"
            case r.Interrupted() if ended := running.pop(record.id, None):
                ended.fate = "paused" if record.paused else "cut"
    return found
