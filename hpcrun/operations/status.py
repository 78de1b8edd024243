"""How a run stands. Takes no lock, and runs none of the user's code."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from hpcrun.cluster import slurm
from hpcrun.model.errors import HpcrunError
from hpcrun.model.state import Attempt, RunState
from hpcrun.operations import wording
from hpcrun.operations.jobs import Jobs
from hpcrun.policy.requeue import Fate
from hpcrun.store import claim, summary
from hpcrun.store.journal import JournalReader
from hpcrun.store.layout import IDENTITY, RunDirectory


@dataclass
class Standing:
    run: RunDirectory
    folded: RunState
    journal: JournalReader
    state: str
    reason: str | None = None
    detail: str = ""

    @property
    def next_step(self) -> str | None:
        return wording.next_step(self.run, self.folded, self.state)

    @property
    def work_left_s(self) -> float | None:
        """Core-seconds that the unfinished evaluations need."""
        folded, counts = self.folded, self.folded.counts()
        if self.state == "suspended" and folded.attempts and folded.attempts[-1].work_left_s:
            return folded.attempts[-1].work_left_s
        if not folded.timings:
            return None
        mean_s = sum(timing.seconds for timing in folded.timings) / len(folded.timings)
        banked_s = sum(min(mean_s, begun.banked_s) for begun in folded.begun.values())
        return max(0.0, mean_s * (counts["pending"] + counts["running"] + counts["paused"]) - banked_s)

    def as_json(self) -> dict[str, Any]:
        settings, attempts = self.folded.settings, self.folded.attempts
        return {
            "path": str(self.run.root),
            "state": self.state,
            "reason": self.reason,
            "detail": self.detail,
            "seed": settings and settings.seed,
            "counts": self.folded.counts(),
            "work_left_seconds": self.work_left_s,
            "warnings": self.folded.warnings,
            "attempts": [_attempt_json(a, self.state == "running" and a is attempts[-1]) for a in attempts],
        }


def standing(run: RunDirectory, queue: slurm.Queue | None = None, jobs: Jobs | None = None) -> Standing:
    run.identity()
    queue, jobs = queue or slurm.Queue(), jobs or Jobs(run)
    # In this order: an owner that ends between the two must not look like one that crashed.
    owner = claim.owner(run)
    alive = owner is not None and claim.looks_alive(run, owner, queue.alive)
    folded, journal = summary.load(run)
    last = folded.attempts[-1] if folded.attempts else Attempt()
    if alive or (last.state is None and claim.owner(run) not in (None, owner)):
        return Standing(run, folded, journal, "running")
    folded.abandon()
    return Standing(run, folded, journal, *_at_rest(run, folded, last, jobs, queue))


def _at_rest(
    run: RunDirectory, folded: RunState, last: Attempt, jobs: Jobs, queue: slurm.Queue
) -> tuple[str, str | None, str]:
    resumable = last.state in (None, "suspended", "crashed")
    if run.stop_marker.exists() and resumable:
        return "suspended", "user", ""
    if jobs.verdict and (resumable or jobs.verdict.reason == "no_progress"):
        return "suspended", jobs.verdict.reason, jobs.verdict.detail
    if jobs.unused or (resumable and last.job):
        fate = jobs.fate(folded, queue)
        # A job that is still ending, after its attempt has, is not waiting for the run.
        waiting = fate is Fate.ACTIVE and (jobs.unused or any(j.state == "PENDING" for j in jobs.active(folded, queue)))
        if waiting or (jobs.unused and fate in (Fate.SUBMITTING, Fate.UNKNOWN)):
            return "queued", None, "" if waiting else f"As far as is known: {fate.value}."
        if resumable and fate in (Fate.CANCELLED, Fate.VANISHED):
            return "suspended", "cancelled", f"It is left alone: {fate.value}."
        if resumable and jobs.unused:
            return "crashed", None, jobs.unused.refused or "Its job ended before hpcrun began. See the job's output."
    if claim.storage_failed(run):
        return "failed", "storage", ""
    if last.state is None:
        return "crashed", None, "The last attempt was killed."
    return last.state, last.reason, last.detail


def standing_of(path: str) -> Standing:
    return standing(RunDirectory.at(path))


def find_runs(paths: Iterable[str]) -> Iterator[RunDirectory]:
    """Each path that is a run, and the runs below each one that is not."""
    seen = set()
    for path in paths:
        top = RunDirectory.at(path)
        if not top.root.is_dir():
            raise HpcrunError(f"{top} is not a directory. Give a run's directory, or one with runs below it.")
        for folder, below, names in os.walk(top.root):
            is_run = IDENTITY in names and "journal" in below  # other tools write a run.json too
            below[:] = [] if is_run else sorted(name for name in below if not name.startswith("."))
            if is_run and folder not in seen:
                seen.add(folder)
                yield RunDirectory.at(folder)


def standings(paths: list[str]) -> list[Standing]:
    runs = list(find_runs(paths))
    if not runs:
        RunDirectory.at(paths[0]).identity()  # says why not
    queue = slurm.Queue()
    return [standing(jobs.run, queue, jobs) for jobs in list(map(Jobs, runs))]


def _attempt_json(attempt: Attempt, alive: bool) -> dict[str, Any]:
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
        "state": attempt.state or ("running" if alive else "crashed"),
        "useful_share": wording.useful_share(attempt),
    }
