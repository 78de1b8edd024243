"""What evaluations printed, and why they errored.

Each worker slot has one log for each attempt. A try's output runs from the offset in its `Started`
record to that of the next try in the same slot.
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
from hpcrun.store import streams
from hpcrun.store.journal import locate
from hpcrun.store.layout import RunDirectory
from hpcrun.views.status import InspectedRun, inspect_path

_FOLLOW_PAUSE_S = 1.0
_UNFINISHED = "unfinished"


@dataclass
class _LoggedTry:
    """One try of an evaluation: where its output lies, and how it ended."""

    id: int
    attempt: int
    position: int  # where its `Started` record is in the journal
    log: Path
    start: int
    end: int | None = None  # None while it is the last try in its log
    ending: str = _UNFINISHED
    traceback: str = ""


def read(directory: str, id: int | None, follow: bool) -> Iterator[str]:
    """The text for the tries of one evaluation, or for all that printed or errored.

    With `follow`, goes on until no more can come.
    """
    page = _Page()
    while True:
        # The sizes are taken before the journal is read. Otherwise the first lines of a try that
        # has just started could be taken for the last lines of the one before it.
        sizes = {log: _size(log) for log in RunDirectory.at(directory).root.glob("logs/*")}
        inspected = inspect_path(directory)
        if id is None and not inspected.folded.statuses:
            for log in sorted(log for log in sizes if "-script" in log.name):
                yield from page.add_log_of_script(log, sizes[log])
        for one in _tries(inspected, id, follow):
            # A try that has ended may have printed its last lines since the sizes were taken.
            end = sizes.get(one.log, 0) if one.ending == _UNFINISHED else _size(one.log)
            if one.end is not None:
                end = min(end, one.end)
            yield from page.add(one, end, even_if_silent=id is not None)
        if not follow or not _more_may_come(inspected, id):
            yield page.new_line()
            return
        time.sleep(_FOLLOW_PAUSE_S)


def _more_may_come(inspected: InspectedRun, id: int | None) -> bool:
    if inspected.state not in (State.RUNNING, State.QUEUED):
        return False
    statuses = inspected.folded.statuses
    return id is None or id >= len(statuses) or statuses[id] not in (*DONE, Status.ERRORED)


class _Page:
    """Remembers what has been shown, so that `--follow` shows only what is new."""

    def __init__(self) -> None:
        # By a try's position: the offset up to which it has been shown, and with which ending.
        self._shown: dict[int, tuple[int, str]] = {}
        # By log of a long job: the offset up to which it has been shown.
        self._shown_of_logs: dict[Path, int] = {}
        self._heading = ""
        self._mid_line = False

    def add(self, one: _LoggedTry, end: int, even_if_silent: bool) -> Iterator[str]:
        """The text that is new of a try, whose output now reaches to `end`."""
        start, shown_ending = self._shown.get(one.position, (one.start, None))
        if shown_ending not in (None, _UNFINISHED):
            return
        has_output = end > start
        ending_matters = even_if_silent or one.ending.startswith("errored")
        if not (has_output or (ending_matters and one.ending != shown_ending)):
            return
        self._shown[one.position] = max(end, start), one.ending

        heading = f"== evaluation {one.id}, attempt {one.attempt}: {one.ending}\n"
        if heading != self._heading or shown_ending is None:
            self._heading = heading
            yield self.new_line() + heading
        yield from self._output(one.log, start, end)
        if one.traceback:
            yield self.new_line() + one.traceback

    def add_log_of_script(self, log: Path, end: int) -> Iterator[str]:
        """The text that is new in the log of a long job's script, or of one of its processes."""
        attempt, _, process = log.stem.partition("-")
        start = self._shown_of_logs.get(log, 0)
        self._shown_of_logs[log] = end
        heading = f"== {process.replace('-', ', ')}, attempt {int(attempt)}\n"
        if end > start and heading != self._heading:
            self._heading = heading
            yield self.new_line() + heading
        yield from self._output(log, start, end)

    def _output(self, log: Path, start: int, end: int) -> Iterator[str]:
        if end <= start:
            return
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with log.open("rb") as file:
            file.seek(start)
            for data in streams.read_blocks(file, end - start):
                text = decoder.decode(data)
                self._mid_line = not text.endswith("\n")
                yield text

    def new_line(self) -> str:
        """A newline if the output so far ends in the middle of a line, else an empty text."""
        text = "\n" if self._mid_line else ""
        self._mid_line = False
        return text


def _size(log: Path) -> int:
    try:
        return log.stat().st_size
    except FileNotFoundError:  # an empty log is deleted as its attempt ends
        return 0


def _tries(inspected: InspectedRun, id: int | None, may_come: bool) -> list[_LoggedTry]:
    """The tries of one evaluation, or of all. With `may_come`, an unknown id is no error yet."""
    state = inspected.folded
    run = inspected.run
    if id is not None and not 0 <= id < len(state.statuses):
        if may_come and inspected.state in (State.RUNNING, State.QUEUED):
            return []
        raise HpcrunError(f"{run} has no evaluation {id}. List them with: hpcrun results {run}")

    found: dict[int, _LoggedTry] = {}  # by position
    last_in_log: dict[Path, _LoggedTry] = {}
    running: dict[int, _LoggedTry] = {}  # by evaluation
    for position, record in inspected.journal.scan(0 if id is None else state.submissions[id]):
        match record:
            case r.Started():
                attempt, _ = locate(position)
                log = run.log(attempt, record.slot)
                if log in last_in_log:
                    last_in_log[log].end = record.log_offset
                started = _LoggedTry(record.id, attempt, position, log, record.log_offset)
                running[record.id] = last_in_log[log] = started
                if id in (None, record.id):
                    found[position] = started
            case r.Unstarted() if record.id in running:
                found.pop(running.pop(record.id).position, None)
            case r.Errored() | r.Finished() | r.Interrupted() if record.id in running:
                ended = running.pop(record.id)
                ended.ending = _ending(record)
                if isinstance(record, r.Errored):
                    ended.traceback = record.traceback
    return list(found.values())


def _ending(record: r.Errored | r.Finished | r.Interrupted) -> str:
    if isinstance(record, r.Errored):
        return f"errored{f' on {record.host}' if record.host else ''}: {record.message}"
    if isinstance(record, r.Finished):
        return f"stopped early: {record.stopped}" if record.stopped else "finished"
    return "paused" if record.paused else "cut"
