"""The state of a run: a fold over its journal.

A finished evaluation costs 17 bytes here: its status, and where its two records lie. Only those that began
and did not finish have an object.
"""

import math
from array import array
from bisect import bisect_right
from collections import deque
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from hpcrun.model import records as r
from hpcrun.model.endings import State
from hpcrun.model.metrics import score
from hpcrun.model.settings import Settings

KEPT_SAVES = 2
KEPT_CHECKPOINTS = 4
KEPT_TIMINGS = 512
KEPT_POINTS = 64


class Status(IntEnum):
    PENDING = 0
    RUNNING = 1
    PAUSED = 2
    FINISHED = 3
    EARLY_STOPPED = 4
    ERRORED = 5
    CANCELLED = 6
    REMOVED = 7  # no evaluation has this id any more


DONE = (Status.FINISHED, Status.EARLY_STOPPED)


@dataclass(slots=True)
class Unfinished:
    """An evaluation that has started and has no result."""

    tries: int = 0
    failures: int = 0  # errors, which count against `--retries`
    spent_s: float = 0.0  # in all its tries that have ended
    banked_s: float = 0.0  # the work that its checkpoints hold
    at_least_s: float = 0.0  # the most work that it was seen to need
    started: float = 0.0  # its latest try, in that attempt's time
    banked_until: float = 0.0  # the time in that try up to which its work is in `banked_s`
    saves: list[r.Saved] = field(default_factory=list)
    cores: int = 1  # of its latest try
    highest_save: int = 0  # only a checkpoint beyond this one is progress
    metrics: dict[str, float] | None = None
    steps: int = 0
    failed_last: bool = False  # its latest try ended in an error
    handled: bool = False  # the script went on after that error, which makes it history
    stale_folder: bool = False  # it is to start afresh, so its folder must be emptied first


@dataclass
class AttemptSummary:
    """What the journal says of one attempt. Its counts are of evaluations."""

    number: int = 0
    epoch: float = 0.0
    host: str = ""
    workers: int = 0
    cores: int = 0  # where sizes were mixed
    job: str | None = None
    ticket: int | None = None  # that asked for its job
    automatic: bool = False  # no person started it
    seconds: float = 0.0  # up to its latest record
    state: str | None = None  # a `State`; None while it runs, or if it was killed
    reason: str | None = None
    detail: str = ""
    finished: int = 0
    errored: int = 0
    paused: int = 0
    cut: int = 0
    held_back: int = 0  # never started, for lack of time
    useful_s: float = 0.0  # core-seconds of work that finished or was checkpointed
    work_left_s: float | None = None
    progressed: bool = False  # which keeps a requeued run from being given up

    @property
    def capacity(self) -> int:
        """What its useful time is counted in."""
        return self.cores or self.workers


@dataclass
class RunState:
    """All that the journal says of a run. `apply` is the only way in which it changes, apart from `abandon`."""

    attempts: list[AttemptSummary] = field(default_factory=list)
    settings: Settings | None = None
    earlier_settings: Settings | None = None  # from before the newest attempt, which come back if that diverges
    warnings: list[str] = field(default_factory=list)
    earlier_warnings: int = 0  # how many there were then
    facts: dict[str, Any] = field(default_factory=dict)  # from `Sighted` records
    checkpoints: dict[int, list[r.Checkpointed]] = field(default_factory=dict)  # the script's, by stage
    furthest: list[int] = field(default_factory=list)  # of those that hold its own work: stage, submitted, repeats
    curve: list[r.ScriptReported] = field(default_factory=list)  # its last report, and an even choice of the others
    begun: dict[int, Unfinished] = field(default_factory=dict)
    # Of finished evaluations: the submission, and the seconds from start to end without the work lost on the way.
    timings: deque[tuple[int, float]] = field(default_factory=lambda: deque(maxlen=KEPT_TIMINGS))
    rewinds: list[list[int]] = field(default_factory=list)  # each range of ids that was superseded
    repaired: list[list[int]] = field(default_factory=list)  # damage that was written off, as [attempt, offset]
    # The lowest and the highest score, each as [score, id]. None once a rewind or a new metric has outdated them.
    extremes: list[list[float]] | None = field(default_factory=list)
    # By evaluation id, then by observation number. Position 0 stands for no record.
    statuses: bytearray = field(default_factory=bytearray)
    submissions: "array[int]" = field(default_factory=lambda: array("q"))
    outcomes: "array[int]" = field(default_factory=lambda: array("q"))
    observations: "array[int]" = field(default_factory=lambda: array("q"))
    superseded: "array[int]" = field(default_factory=lambda: array("q"))  # submission, outcome, ...
    # Checkpoints that the journal has stopped naming. Whoever owns the run deletes them.
    garbage: list[r.Stored] = field(default_factory=list, compare=False)
    _edges: tuple[list[int], list[int]] = field(default=([], []), compare=False)  # the rewinds' starts and ends, sorted

    def counts(self) -> dict[str, int]:
        counts = {status.name.lower(): self.statuses.count(status) for status in Status if status != Status.REMOVED}
        return counts | {"superseded": len(self.superseded) // 2}

    def having(self, *statuses: Status) -> list[int]:
        found = []
        for status in statuses:
            id = -1
            while (id := self.statuses.find(status, id + 1)) >= 0:
                found.append(id)
        return sorted(found)

    def folder(self, id: int, era: int | None = None) -> str:
        """The name of an evaluation's folder. An id that is used again gets a new one."""
        if era is None:
            era = self._era(id) if self.rewinds else 0
        return f"{id}.{era}" if era else str(id)

    def _era(self, id: int) -> int:
        """How many of the rewinds hold it. An edited sweep may have thousands."""
        if len(self._edges[0]) != len(self.rewinds):
            self._edges = sorted(first for first, _ in self.rewinds), sorted(end for _, end in self.rewinds)
        return bisect_right(self._edges[0], id) - bisect_right(self._edges[1], id)

    def stored_checkpoints(self) -> list[r.Stored]:
        scripts = [checkpoint.state for kept in self.checkpoints.values() for checkpoint in kept]
        return scripts + [save.state for begun in self.begun.values() for save in begun.saves]

    def abandon(self) -> None:
        """The newest attempt is gone, and what it was running is cut."""
        for id in self.having(Status.RUNNING):
            self._interrupt(r.Interrupted(id, self._attempt.seconds, paused=False))

    def apply(self, record: r.Record, position: int) -> None:
        """Take in one record. Any earlier one may have been lost to damage."""
        match record:
            case r.Submitted():
                self._submit(record.id, position)
            case r.Started() if self._is_open(record.id):
                self._start(record)
            case r.Finished() if self._is_open(record.id, record.submission):
                self._finish(record, position)
            case r.Observed():
                while len(self.observations) <= record.number:
                    self.observations.append(0)
                self.observations[record.number] = position
            case r.Reported() if self._is_open(record.id, record.submission):
                begun = self.begun.setdefault(record.id, Unfinished())
                begun.metrics = (begun.metrics or {}) | record.metrics if record.number > 1 else record.metrics
                begun.steps = record.step
            case r.Saved() if self._is_open(record.id, record.submission):
                self._save(record)
            case r.Errored() if self._is_open(record.id, record.submission):
                self._fail(record, position)
            case r.Interrupted() if self._is_open(record.id):
                self._interrupt(record)
            case r.Cancelled() if self._is_open(record.id):
                self._cancel(record)
            case r.Checkpointed():
                self._checkpoint(record)
            case r.Reopened():
                self._reopen(record)
            case r.Handled():
                for id in self.begun.keys() & record.ids:
                    self.begun[id].handled = True
            case r.Recalled():
                self._recall(record.ids)
            case r.Rewound():
                self._rewind(record)
            case _:
                self._apply_to_run(record)

    def _apply_to_run(self, record: r.Record) -> None:
        match record:
            case r.Segment():
                self.abandon()
            case r.Repaired():
                self._write_off(record)
            case r.Began() if record.attempt != self._attempt.number:
                self.attempts.append(
                    AttemptSummary(
                        number=record.attempt,
                        epoch=record.epoch,
                        host=record.host,
                        workers=record.workers,
                        job=record.job,
                        ticket=record.ticket,
                        automatic=record.automatic,
                    )
                )
                if self.statuses and record.settings.get("metric") != self._metric:
                    self.extremes = None
                self.earlier_settings, self.settings = self.settings, Settings.from_stored(record.settings)
                self.earlier_warnings = len(self.warnings)
                if not record.automatic:  # a person may have had a reason to make the script start over
                    self.furthest = []
            case r.SavedItself():
                self._count_own_work(record.time - self._attempt.useful_s / max(1, self._attempt.capacity))
            case r.ScriptReported():
                self._extend_curve(record)
            case r.Resized():
                self._attempt.workers = max(self._attempt.workers, record.workers)
            case r.Packed():
                self._attempt.cores = record.cores
            case r.Replaced():
                self._replace(record.ids)
            case r.Signalled():
                self._attempt.seconds = record.time
            case r.Ended():
                attempt = self._attempt
                attempt.seconds, attempt.state, attempt.reason = record.time, record.state, record.reason
                attempt.detail, attempt.held_back = record.detail, record.held_back
                attempt.work_left_s = record.work_left_s
                self.abandon()
                if record.state == State.DIVERGED:  # the seed or arguments that caused it must not stick
                    if self.earlier_settings and self.earlier_settings.metric != self._metric:
                        self.extremes = None
                    self.settings = self.earlier_settings or self.settings
                    del self.warnings[self.earlier_warnings :]
            case r.Noted() if record.text not in self.warnings:
                self.warnings.append(record.text)
            case r.Sighted():
                self.facts.update(record.facts)

    @property
    def _attempt(self) -> AttemptSummary:
        return self.attempts[-1] if self.attempts else AttemptSummary()

    @property
    def _metric(self) -> str | None:
        return self.settings.metric if self.settings else None

    def _is_open(self, id: int, submission: int | None = None) -> bool:
        if id >= len(self.statuses) or self.statuses[id] in DONE:
            return False
        return submission in (None, self.submissions[id])

    def _submit(self, id: int, position: int) -> None:
        if id < len(self.statuses):
            self.statuses[id], self.outcomes[id] = Status.PENDING, 0
            self._forget(id)
        while len(self.statuses) <= id:
            self.statuses.append(0)
            self.submissions.append(0)
            self.outcomes.append(0)
        self.submissions[id] = position

    def _start(self, record: r.Started) -> None:
        begun = self.begun.setdefault(record.id, Unfinished())
        begun.tries += 1
        begun.started = begun.banked_until = self._attempt.seconds = record.time
        begun.stale_folder, begun.cores = False, record.cores
        self.statuses[record.id], self.outcomes[record.id] = Status.RUNNING, 0

    def _end_try(self, id: int, time: float) -> Unfinished:
        begun = self.begun.setdefault(id, Unfinished())
        self._attempt.seconds = max(self._attempt.seconds, time)
        if self.statuses[id] == Status.RUNNING:
            begun.spent_s += time - begun.started
        return begun

    def _bank(self, id: int, time: float) -> bool:
        """Count the work since the last checkpoint as kept. False if no try was seen to start."""
        if self.statuses[id] != Status.RUNNING:
            return False
        begun, attempt = self.begun[id], self._attempt
        work_s = time - begun.banked_until
        begun.banked_s += work_s
        attempt.useful_s += work_s * begun.cores
        begun.banked_until = attempt.seconds = time
        return True

    def _save(self, record: r.Saved) -> None:
        self._bank(record.id, record.time)
        begun = self.begun.setdefault(record.id, Unfinished())
        begun.saves.append(record)
        for old in [save for save in begun.saves if save.stage == record.stage][:-KEPT_SAVES]:
            begun.saves.remove(old)
            self.garbage.append(old.state)
        if record.number > begun.highest_save:
            begun.highest_save = record.number
            self._attempt.progressed = True

    def _finish(self, record: r.Finished, position: int) -> None:
        id, attempt = record.id, self._attempt
        if self._bank(id, record.time) and not record.stopped:
            self.timings.append((record.submission, self.begun[id].banked_s))
        self._forget(id)
        self.statuses[id], self.outcomes[id] = Status.EARLY_STOPPED if record.stopped else Status.FINISHED, position
        attempt.finished += 1
        attempt.progressed = True
        self._rank(record)

    def _rank(self, record: r.Finished) -> None:
        extremes = self.extremes
        if extremes is None or math.isnan(value := score(record, self._metric)):
            return
        if not extremes:
            extremes += [value, record.id], [value, record.id]
        (lowest, lowest_id), (highest, highest_id) = extremes
        # Of equals the lowest id wins, whichever ended first.
        if (value, record.id) < (lowest, lowest_id):
            extremes[0] = [value, record.id]
        if (value, -record.id) > (highest, -highest_id):
            extremes[1] = [value, record.id]

    def _fail(self, record: r.Errored, position: int) -> None:
        begun = self._end_try(record.id, record.time)
        begun.failures, begun.failed_last = begun.failures + 1, True
        if record.retry:
            self.statuses[record.id] = Status.PENDING
        else:
            self.statuses[record.id], self.outcomes[record.id] = Status.ERRORED, position
            self._attempt.errored += 1

    def _interrupt(self, record: r.Interrupted) -> None:
        if record.paused:
            if record.folder_changed and (begun := self.begun.get(record.id)):
                self._bank(record.id, max(begun.banked_until, record.time - record.unsaved_s))
            self._attempt.paused += 1
            self._attempt.progressed |= record.folder_changed
        else:
            self._attempt.cut += 1
        begun = self._end_try(record.id, record.time)
        begun.failed_last = False
        begun.at_least_s = max(begun.at_least_s, begun.banked_s + record.time - begun.banked_until)
        self.statuses[record.id] = Status.PAUSED if record.paused or begun.saves else Status.PENDING

    def _cancel(self, record: r.Cancelled) -> None:
        if record.id in self.begun:  # its count of tries stays, for `results`
            begun = self._end_try(record.id, record.time)
            self.garbage += [save.state for save in begun.saves]
            begun.saves, begun.banked_s = [], 0.0
        self.statuses[record.id] = Status.CANCELLED

    def _reopen(self, record: r.Reopened) -> None:
        for id in filter(self._is_open, record.ids):
            begun = self.begun.setdefault(id, Unfinished())
            begun.failures, begun.handled = 0, False
            if record.restart:
                self.garbage += [save.state for save in begun.saves]
                begun.saves, begun.banked_s, begun.stale_folder = [], 0.0, True
                begun.metrics, begun.steps = None, 0
            self.statuses[id], self.outcomes[id] = Status.PAUSED if begun.saves else Status.PENDING, 0

    def _forget(self, id: int) -> None:
        if (begun := self.begun.pop(id, None)) and begun.saves:
            self.garbage += [save.state for save in begun.saves]

    def _checkpoint(self, record: r.Checkpointed) -> None:
        kept = self.checkpoints.setdefault(record.stage, [])
        here = [old.state for old in kept if old.submitted == record.submitted]
        # Replay could not make up for a damaged checkpoint of the script's own work, so the one before it stays.
        self._drop(here[:-1] if record.own_s and record.repeats > 2 else here, record.stage)
        kept.append(record)
        self._drop([old.state for old in kept[:-KEPT_CHECKPOINTS]], record.stage)
        self._attempt.seconds = max(self._attempt.seconds, record.time)
        if record.own_s and (place := [record.stage, record.submitted, record.repeats]) > self.furthest:
            self.furthest = place
            self._count_own_work(record.own_s)

    def _count_own_work(self, seconds: float) -> None:
        """A script that works by itself has the whole allocation."""
        self._attempt.useful_s += max(0.0, seconds) * self._attempt.capacity
        self._attempt.progressed = True

    def _extend_curve(self, record: r.ScriptReported) -> None:
        curve = self.curve
        while curve and curve[-1].step >= record.step:
            if (old := curve.pop()).step == record.step:
                record = record._replace(metrics=old.metrics | record.metrics)
        if len(curve) >= KEPT_POINTS:  # drop the one that leaves the smallest gap
            del curve[min(range(1, len(curve) - 1), key=lambda n: curve[n + 1].step - curve[n - 1].step)]
        curve.append(record)

    def _drop(self, states: list[r.Stored], *stages: int) -> None:
        for stage in stages or self.checkpoints:
            kept = self.checkpoints[stage]
            self.garbage += [old.state for old in kept if old.state in states]
            kept[:] = [old for old in kept if old.state not in states]

    def _recall(self, ids: list[int]) -> None:
        handled = [id for id in ids if id in self.begun and self.begun[id].handled]
        for id in handled:
            self.begun[id].handled = False
        if handled:
            first = min(handled)
            self._drop([c.state for kept in self.checkpoints.values() for c in kept if c.submitted > first])

    def _write_off(self, record: r.Repaired) -> None:
        self.repaired += record.places
        if any(id in record.lost for _, id in self.extremes or ()):
            self.extremes = None
        for id in (id for id in record.lost if id < len(self.statuses)):
            self.statuses[id], self.outcomes[id] = Status.PENDING, 0
        for begun in self.begun.values():
            begun.saves = [save for save in begun.saves if save.state not in record.dropped]
        self._drop(record.dropped)

    def _replace(self, ids: list[int]) -> None:
        for id in (id for id in ids if id < len(self.statuses)):
            self.superseded.extend((self.submissions[id], self.outcomes[id]))
            self.rewinds.append([id, id + 1])
            self.statuses[id], self.submissions[id], self.outcomes[id] = Status.REMOVED, 0, 0
            self._forget(id)
        if any(self.statuses[int(id)] == Status.REMOVED for _, id in self.extremes or ()):
            self.extremes = None

    def _rewind(self, record: r.Rewound) -> None:
        first, end = record.submitted, len(self.statuses)
        for id in range(first, end):
            self.superseded.extend((self.submissions[id], self.outcomes[id]))
            self._forget(id)
        if first < end:
            self.rewinds.append([first, end])
            if any(id >= first for _, id in self.extremes or ()):
                self.extremes = None if first else []
        del self.statuses[first:], self.submissions[first:], self.outcomes[first:]
        del self.observations[record.observed :]
        self._drop(record.dropped)
