"""How a run stands. Takes no lock, and runs none of the user's code."""

import functools
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, TypeVar

from hpcrun import schedulers
from hpcrun.mirror.download import Download
from hpcrun.mirror.reconciling import scratch_copy
from hpcrun.mirror.remote import Remote, promptly
from hpcrun.mirror.upload import MirrorNote
from hpcrun.model.endings import State
from hpcrun.model.errors import HpcrunError
from hpcrun.model.metrics import strict
from hpcrun.model.state import AttemptSummary, RunState
from hpcrun.model.units import format_duration
from hpcrun.requeue.condition import condition
from hpcrun.requeue.folder import BatchFolder
from hpcrun.requeue.jobs import Jobs
from hpcrun.schedulers.base import Queue
from hpcrun.store import summary
from hpcrun.store.journal import JournalReader, locate
from hpcrun.store.layout import RunDirectory, find_runs
from hpcrun.store.locations import is_mirror
from hpcrun.views import sentences

T = TypeVar("T")


@dataclass
class Standing:
    """A run as it is now: its folded journal, and the state and reason that `status` gives."""

    run: RunDirectory
    folded: RunState
    journal: JournalReader
    state: str
    reason: str | None = None
    detail: str = ""
    download: Download | None = None  # for a run that is read from its mirror
    scratch: object = None  # keeps that run's temporary copy from being deleted

    @property
    def mirror(self) -> dict[str, Any] | None:
        settings = self.folded.settings
        if self.download or not (settings and settings.remote):
            return None
        note = MirrorNote.of(self.run, settings.remote)
        behind_s = 0.0
        if (note.attempt, note.size) != locate(self.journal.end):
            last = self.folded.attempts[-1]
            until = time.time() if self.state == State.RUNNING else last.epoch + last.seconds
            behind_s = max(0.001, round(until - (note.epoch or self.folded.attempts[0].epoch), 3))
        return {"url": note.url, "behind_seconds": behind_s, "error": note.error}

    @property
    def damage(self) -> list[str]:
        return [found.describe(self.run) for found in summary.Loaded(self.folded, self.journal).damage]

    @property
    def next_step(self) -> str | None:
        if self.download:
            return f"Go on with it, once no attempt is alive, by: hpcrun resume DIR --remote {self.run}"
        if self.folded.attempts or self.state in (State.QUEUED, State.RUNNING):
            return sentences.next_step(self.run, self.folded, self.state)
        if BatchFolder(self.run).submission():
            return f"Submit it again with: hpcrun requeue {self.run} --force"
        return "No attempt had begun, and nothing is lost. Repeat the command that made the directory."

    @property
    def work_left_s(self) -> float | None:
        """Core-seconds that the unfinished evaluations need."""
        folded, counts = self.folded, self.folded.counts()
        if self.state == State.SUSPENDED and folded.attempts and folded.attempts[-1].work_left_s:
            return folded.attempts[-1].work_left_s
        if not folded.timings:
            return None
        mean_s = sum(seconds for _, seconds in folded.timings) / len(folded.timings)
        banked_s = sum(min(mean_s, begun.banked_s) for begun in folded.begun.values())
        return max(0.0, mean_s * (counts["pending"] + counts["running"] + counts["paused"]) - banked_s)

    def is_alive(self, attempt: AttemptSummary) -> bool:
        return self.state == State.RUNNING and attempt is self.folded.attempts[-1] and not attempt.state

    def as_json(self) -> dict[str, Any]:
        settings, attempts = self.folded.settings, self.folded.attempts
        return {
            "path": self.run.shown_as or str(self.run.root),
            "state": self.state,
            "reason": self.reason,
            "detail": self.detail,
            "seed": settings and settings.seed,
            "counts": self.folded.counts(),
            "work_left_seconds": self.work_left_s,
            "curve": [
                {"step": step, "metrics": {name: strict(value) for name, value in metrics.items()}}
                for step, metrics in self.folded.curve
            ],
            "warnings": self.folded.warnings,
            "mirror": self.mirror,
            "attempts": [_attempt_json(a, self.is_alive(a)) for a in attempts],
        }


def standing(run: RunDirectory, queue: Queue | None = None, jobs: Jobs | None = None) -> Standing:
    run.identity()
    jobs = jobs or Jobs(run)
    return Standing(run, *condition(jobs, queue or schedulers.find().queue(jobs.cluster)))


def standing_of(path: str) -> Standing:
    """`path` is a run's directory, or its mirror."""
    if not is_mirror(path):
        return standing(RunDirectory.at(path))
    remote = Remote(path)
    if (manifest := promptly(remote.newest, remote.url)) is None:
        raise HpcrunError(f"{remote.url} holds no run. Check the URL.")
    download = Download(remote, manifest, lambda text: print(f"hpcrun: {text}", file=sys.stderr))
    run, scratch = scratch_copy(download)
    folded, journal = summary.load(run)
    folded.abandon()
    last = folded.attempts[-1] if folded.attempts else AttemptSummary()
    age = format_duration(max(0.0, time.time() - manifest.epoch))
    detail = last.detail if last.state else f"At its last upload, {age} ago, it had not ended. It may still be running."
    return Standing(run, folded, journal, last.state or State.CRASHED, last.reason, detail, download, scratch)


def standings(paths: list[str], warn: Callable[[str], None] | None) -> list[Standing]:
    """A run that cannot be read is left out if there is a way to `warn`, unless none can be read."""
    mirrors = [standing_of(path) for path in paths if is_mirror(path)]
    runs = list(find_runs(path for path in paths if not is_mirror(path)))
    if not runs and not mirrors:
        RunDirectory.at(paths[0]).identity()  # says why not
        runs = [RunDirectory.at(paths[0])]
    unreadable: list[Exception] = []

    def of_each(read: Callable[[Any], T], some: Iterable[Any]) -> Iterator[T]:
        for one in some:
            try:
                yield read(one)
            except (HpcrunError, OSError) as error:
                unreadable.append(error)

    jobs = list(of_each(Jobs, runs))  # all of these before a queue is asked
    queue_of = functools.cache(schedulers.find().queue)
    found = [*of_each(lambda its: standing(its.run, queue_of(its.cluster), its), jobs), *mirrors]
    for error in unreadable:
        if not (found and warn):
            raise error
        warn(f"Warning: {error}")
    return found


def _attempt_json(attempt: AttemptSummary, alive: bool) -> dict[str, Any]:
    named = (
        "number",
        "host",
        "job",
        "workers",
        "reason",
        "seconds",
        "finished",
        "errored",
        "paused",
        "cut",
        "held_back",
    )
    return {name: getattr(attempt, name) for name in named} | {
        "started": datetime.fromtimestamp(attempt.epoch, timezone.utc).isoformat(timespec="seconds"),
        "state": attempt.state or (State.RUNNING if alive else State.CRASHED),
        "useful_share": sentences.useful_share(attempt),
    }
