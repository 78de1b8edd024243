"""What evaluations printed, and why they errored.

Each worker slot has one log for each attempt. A try's output runs from the offset in its `Started` record to
that of the next try in the same slot.
"""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hpcrun.model import records as r
from hpcrun.model.errors import HpcrunError
from hpcrun.operations.status import Standing
from hpcrun.store.journal import locate


@dataclass
class Try:
    id: int
    attempt: int
    log: Path
    start: int
    end: int | None = None
    fate: str = "unfinished"
    traceback: str = ""

    def output(self) -> Iterator[str]:
        """What has been printed since the last call."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        if not self.log.exists():
            return
        with self.log.open("rb") as file:
            file.seek(self.start)
            while data := file.read(1 << 16 if self.end is None else min(1 << 16, self.end - self.start)):
                self.start += len(data)
                yield decoder.decode(data)


def tries(standing: Standing, id: int | None) -> list[Try]:
    """The tries of one evaluation, or all that printed something or errored."""
    state = standing.folded
    if id is not None and not 0 <= id < len(state.statuses):
        raise HpcrunError(f"{standing.run} has no evaluation {id}. List them with: hpcrun results {standing.run}")
    found: list[Try] = []
    in_slot: dict[tuple[int, int], Try] = {}
    running: dict[int, Try] = {}
    for position, record in standing.journal.scan(state.submissions[id] if id is not None else 0):
        match record:
            case r.Started():
                attempt, _ = locate(position)
                if before := in_slot.get((attempt, record.slot)):
                    before.end = record.log_offset
                log = standing.run.log(attempt, record.slot)
                running[record.id] = in_slot[attempt, record.slot] = Try(record.id, attempt, log, record.log_offset)
                if id in (None, record.id):
                    found.append(running[record.id])
            case r.Errored() if ended := running.pop(record.id, None):
                ended.fate, ended.traceback = f"errored: {record.message}", record.traceback
            case r.Finished() if ended := running.pop(record.id, None):
                ended.fate = f"stopped early: {record.stopped}" if record.stopped else "finished"
            case r.Interrupted() if ended := running.pop(record.id, None):
                ended.fate = "paused" if record.paused else "cut"
    return found if id is not None else [one for one in found if one.fate.startswith("errored") or _printed(one)]


def _printed(one: Try) -> bool:
    if one.end is not None:
        return one.end > one.start
    return one.log.exists() and one.log.stat().st_size > one.start
