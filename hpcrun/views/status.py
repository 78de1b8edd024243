"""How a run stands. Takes no lock, and runs none of the user's code."""

import functools
import math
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
from hpcrun.model.endings import Reason, State
from hpcrun.model.errors import HpcrunError
from hpcrun.model.facts import OWN_WORK_LEFT_S
from hpcrun.model.metrics import strict
from hpcrun.model.state import AttemptSummary, RunState
from hpcrun.model.text import inert
from hpcrun.model.units import format_duration
from hpcrun.requeue.condition import read_condition
from hpcrun.requeue.job_files import JobFiles
from hpcrun.requeue.jobs import Jobs
from hpcrun.schedulers.base import Queue
from hpcrun.store import files, summary
from hpcrun.store.journal import JournalReader, locate
from hpcrun.store.layout import RunDirectory, find_runs
from hpcrun.store.locations import is_mirror
from hpcrun.views import sentences
from hpcrun.views.jobs import JobRow, job_rows

T = TypeVar("T")

_MOST_COUNTED_FILES = 20_000  # each is a request to the file system


@dataclass
class InspectedRun:
    """A run as it is now: its folded journal, and the state and reason that `status` gives."""

    run: RunDirectory
    folded: RunState
    journal: JournalReader
    state: str
    reason: str | None = None
    detail: str = ""
    download: Download | None = None  # set if the run is read from its mirror
    scratch: object = None  # keeps the temporary copy of a mirror from being deleted

    @property
    def mirror(self) -> dict[str, Any] | None:
        """The mirror's URL, how far it is behind the journal, and its last error.

        None if the run has no mirror, or is itself read from one.
        """
        settings = self.folded.settings
        if self.download or not (settings and settings.remote):
            return None
        note = MirrorNote.of(self.run, settings.remote)
        behind_s = 0.0
        if (note.attempt, note.size) != locate(self.journal.end):
            last = self.folded.attempts[-1]
            until = time.time() if self.state == State.RUNNING else last.epoch + last.seconds
            since = note.epoch or self.folded.attempts[0].epoch
            behind_s = max(0.001, round(until - since, 3))
        return {"url": note.url, "behind_seconds": behind_s, "error": note.error}

    @property
    def damage(self) -> list[str]:
        loaded = summary.LoadedRun(self.folded, self.journal)
        return [found.describe(self.run) for found in loaded.damage]

    @property
    def next_step(self) -> str | None:
        if self.download:
            command = f"hpcrun resume DIR --remote {self.run}"
            return f"Go on with it, once no attempt is alive, by: {command}"
        if self.folded.attempts or self.state in (State.QUEUED, State.RUNNING):
            return sentences.next_step(self.run, self.folded, self.state)
        if JobFiles(self.run).submission():
            return f"Submit it again with: hpcrun requeue {self.run} --force"
        return (
            "No attempt had begun, and nothing is lost. Repeat the command that made the directory."
        )

    @property
    def work_left_s(self) -> float | None:
        """Core-seconds that the unfinished evaluations need."""
        folded = self.folded
        if self.state == State.SUSPENDED and folded.attempts and folded.attempts[-1].work_left_s:
            return folded.attempts[-1].work_left_s
        if not folded.timings:
            return None
        mean_s = sum(seconds for _, seconds in folded.timings) / len(folded.timings)
        banked_s = sum(min(mean_s, begun.banked_s) for begun in folded.begun.values())
        counts = folded.counts()
        unfinished = counts["pending"] + counts["running"] + counts["paused"]
        return max(0.0, mean_s * unfinished - banked_s)

    @property
    def own_work_left_s(self) -> float | None:
        """The seconds that a long job needs after its last checkpoint, if its loop has a length."""
        if self.state == State.COMPLETE:
            return None
        return OWN_WORK_LEFT_S.read(self.folded.facts)

    @property
    def jobs_left(self) -> int | None:
        """How many more attempts `own_work_left_s` takes, each like the last to run out of time."""
        full = [
            one for one in self.folded.attempts if one.reason == Reason.WALLTIME and one.useful_s
        ]
        if not (self.own_work_left_s and full):
            return None
        return math.ceil(self.own_work_left_s * full[-1].capacity / full[-1].useful_s)

    @functools.cached_property
    def disk_bytes(self) -> int | None:
        """The size of the run's files. None for a mirror, or if there are too many to count."""
        return None if self.download else files.size_of(self.run.root, _MOST_COUNTED_FILES)

    @property
    def jobs(self) -> list[JobRow]:
        return job_rows(self.folded, self.state == State.RUNNING)

    def is_alive(self, attempt: AttemptSummary) -> bool:
        is_last = attempt is self.folded.attempts[-1]
        return is_last and self.state == State.RUNNING and not attempt.state

    def as_json(self) -> dict[str, Any]:
        settings = self.folded.settings
        attempts = self.folded.attempts
        return {
            "path": self.run.shown_as or str(self.run.root),
            "state": self.state,
            "reason": self.reason,
            "detail": self.detail,
            "seed": settings and settings.seed,
            "counts": self.folded.counts(),
            "work_left_seconds": self.work_left_s,
            "own_work_left_seconds": self.own_work_left_s,
            "jobs_left": self.jobs_left,
            "disk_bytes": self.disk_bytes,
            "curve": [
                {"step": step, "metrics": {name: strict(value) for name, value in metrics.items()}}
                for step, metrics in self.folded.curve
            ],
            "warnings": sentences.warnings(self.folded),
            "mirror": self.mirror,
            "attempts": [_attempt_json(attempt, self.is_alive(attempt)) for attempt in attempts],
            "jobs": [job.as_json() for job in self.jobs],
        }


def inspect_run(
    run: RunDirectory, queue: Queue | None = None, jobs: Jobs | None = None
) -> InspectedRun:
    run.identity()  # raises if the directory holds no run
    jobs = jobs or Jobs(run)
    queue = queue or schedulers.find_queue_manager().queue(jobs.cluster)
    return InspectedRun(run, *read_condition(jobs, queue))


def inspect_path(path: str) -> InspectedRun:
    """`path` is a run's directory, or its mirror."""
    if is_mirror(path):
        return _inspect_mirror(Remote(path))
    return inspect_run(RunDirectory.at(path))


def _inspect_mirror(remote: Remote) -> InspectedRun:
    def say(text: str) -> None:
        print(f"hpcrun: {inert(text)}", file=sys.stderr)

    manifest = promptly(remote.newest, remote.url)
    if manifest is None:
        raise HpcrunError(f"{remote.url} holds no run. Check the URL.")
    download = Download(remote, manifest, say)
    run, scratch = scratch_copy(download)
    folded, journal = summary.load(run)
    folded.abandon()
    last = folded.attempts[-1] if folded.attempts else AttemptSummary()
    detail = last.detail
    if not last.state:
        age = format_duration(max(0.0, time.time() - manifest.epoch))
        detail = f"At its last upload, {age} ago, it had not ended. It may still be running."
    state = last.state or State.CRASHED
    return InspectedRun(run, folded, journal, state, last.reason, detail, download, scratch)


def inspect_all(paths: list[str], warn: Callable[[str], None] | None) -> list[InspectedRun]:
    """The runs at or below each path.

    One that cannot be read is left out if there is a way to `warn`, unless none can be read.
    """
    mirrors = [inspect_path(path) for path in paths if is_mirror(path)]
    runs = list(find_runs(path for path in paths if not is_mirror(path)))
    if not runs and not mirrors:
        RunDirectory.at(paths[0]).identity()  # raises, and says why the path holds no run
        runs = [RunDirectory.at(paths[0])]
    unreadable: list[Exception] = []

    def of_each(read: Callable[[Any], T], some: Iterable[Any]) -> Iterator[T]:
        for one in some:
            try:
                yield read(one)
            except (HpcrunError, OSError) as error:
                unreadable.append(error)

    # Every run's jobs are read before the queue is asked. Otherwise a job that was submitted in
    # between would be missing from the queue's list, and look as if it had vanished.
    jobs_of_runs = list(of_each(Jobs, runs))
    queue_of = functools.cache(schedulers.find_queue_manager().queue)

    def inspect(jobs: Jobs) -> InspectedRun:
        return inspect_run(jobs.run, queue_of(jobs.cluster), jobs)

    found = [*of_each(inspect, jobs_of_runs), *mirrors]
    for error in unreadable:
        if not (found and warn):
            raise error
        warn(f"Warning: {error}")
    return found


def _attempt_json(attempt: AttemptSummary, alive: bool) -> dict[str, Any]:
    started = datetime.fromtimestamp(attempt.epoch, timezone.utc)
    return {
        "number": attempt.number,
        "host": attempt.host,
        "workers": attempt.workers,
        "reason": attempt.reason,
        "seconds": attempt.seconds,
        "finished": attempt.finished,
        "errored": attempt.errored,
        "paused": attempt.paused,
        "cut": attempt.cut,
        "held_back": attempt.held_back,
        "job": attempt.job or attempt.other_job,
        "started": started.isoformat(timespec="seconds"),
        "state": attempt.state or (State.RUNNING if alive else State.CRASHED),
        "useful_share": sentences.useful_share(attempt),
    }
