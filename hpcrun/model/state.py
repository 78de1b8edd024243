"""The state of a run: a fold over its journal.

A finished evaluation costs 17 bytes here: its status, and where its two records lie. Only those
that began and did not finish have an object.
"""

import math
from array import array
from bisect import bisect_right
from collections import deque
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, TypeVar

from hpcrun.model import records as r
from hpcrun.model.checkpoints import outdated_by
from hpcrun.model.endings import State
from hpcrun.model.facts import MACHINE
from hpcrun.model.jobs import JobSummary
from hpcrun.model.metrics import is_trial, score
from hpcrun.model.settings import Settings

KEPT_SAVES = 2  # checkpoints for each stage of an evaluation, or of the script's attached processes
KEPT_TIMINGS = 512
KEPT_POINTS = 64  # reports in the script's `curve`

Save = TypeVar("Save", r.Saved, r.AttachedSaved)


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
    tries_before_reset: int = 0  # the tries from before its last restart with an empty folder
    memory: int = 0  # the bytes that it needs at least, if it has run out of memory
    failures: int = 0  # errors, which count against `--retries`
    spent_s: float = 0.0  # the time of all its tries that have ended
    banked_s: float = 0.0  # the work that its checkpoints hold
    at_least_s: float = 0.0  # the most work that it was seen to need
    started: float = 0.0  # when its latest try started, in that attempt's time
    banked_until: float = 0.0  # the time in that try up to which its work is in `banked_s`
    saves: list[r.Saved] = field(default_factory=list)
    cores: int = 1  # the cores of its latest try
    job: int = 0  # the job of its latest try
    highest_save: int = 0  # only a checkpoint beyond this one is progress
    metrics: dict[str, float] | None = None
    steps: int = 0
    failed_last: bool = False  # its latest try ended in an error
    handled: bool = False  # the script went on after that error, which makes it history
    stale_folder: bool = False  # it is to start afresh, so its folder must be emptied first


@dataclass(slots=True)
class AttemptSummary:
    """What the journal says of one attempt. Its counts are of evaluations."""

    number: int = 0
    epoch: float = 0.0
    host: str = ""
    workers: int = 0
    cores: int = 0  # the allocation's cores; 0 unless sizes were mixed
    job: str | None = None  # its Slurm job
    other_job: str | None = None  # its job under another scheduler
    ticket: int | None = None  # the ticket that asked for its job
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
    progressed: bool = False  # progress keeps a requeued run from being given up
    # The stages that did not go on from their checkpoints. Their own work is no progress.
    started_over: list[int] = field(default_factory=list)
    # Checkpoints that stopped counting in this attempt, and that no newer ones replace. Their files
    # stay.
    set_aside: list[r.Stored] = field(default_factory=list)
    search_cut_short: str | None = None  # why it may have saved work that was not found
    # The version of Python that ran its script. Until it records one, that of the attempt before.
    python: str = ""
    is_late: bool = False  # as in `Began`
    follows_study: bool = False  # as in `Began`
    jobs: dict[int, JobSummary] = field(default_factory=dict)  # by number, with `--join`

    @property
    def was_interrupted(self) -> bool:
        """Whether it has left work that another job could go on with."""
        return self.state in (None, State.SUSPENDED, State.CRASHED)

    @property
    def stalled(self) -> bool:
        """Whether it is known to have made no progress."""
        return not (self.progressed or self.search_cut_short)

    @property
    def capacity(self) -> int:
        """The attempt's size, in which its useful time is counted.

        That is its cores if sizes were mixed, and else its workers. With `--join` it is the sum
        over the jobs that have not left, or the size of the largest if all have.
        """
        if self.jobs:
            sizes = [job.size for job in self.jobs.values() if job.left is None]
            return sum(sizes) or max(job.size for job in self.jobs.values())
        return self.cores or self.workers

    @property
    def charged_s(self) -> float:
        """The core-seconds that it has held."""
        if self.jobs:
            return sum(job.charged_s(self.seconds) for job in self.jobs.values())
        return self.capacity * self.seconds


@dataclass(slots=True)
class RunState:
    """All that the journal says of a run. Only `apply` and `abandon` change it."""

    attempts: list[AttemptSummary] = field(default_factory=list)
    settings: Settings | None = None
    # The settings from before the newest attempt, which come back if that diverges.
    earlier_settings: Settings | None = None
    warnings: list[str] = field(default_factory=list)
    earlier_warnings: int = 0  # how many there were before the newest attempt
    facts: dict[str, Any] = field(default_factory=dict)  # from `Sighted` records
    # The script's checkpoints, by stage.
    checkpoints: dict[int, list[r.Checkpointed]] = field(default_factory=dict)
    # Those of the processes that the script has started, the oldest first.
    attached: list[r.AttachedSaved] = field(default_factory=list)
    # How far the script's own work has ever got, as [stage, submitted, repeats].
    furthest: list[int] = field(default_factory=list)
    # The script's last report, and an evenly spaced sample of its earlier ones.
    curve: list[r.ScriptReported] = field(default_factory=list)
    begun: dict[int, Unfinished] = field(default_factory=dict)
    # The last checkpoints of finished evaluations, by id, for `--keep-checkpoints`.
    kept: dict[int, r.Stored] = field(default_factory=dict)
    # Under `--keep-checkpoints best`, the evaluation whose checkpoint is kept until a better one
    # finishes, as [score, id]. The score is negated in the mode `max`, so lower is always better.
    best_kept: list[float] = field(default_factory=list)
    best_kept_by_study: bool = False  # that score is negated because its Optuna study maximises
    # Of the latest finished evaluations: the position of the submission, and the seconds from start
    # to end, without the work that was lost on the way.
    timings: deque[tuple[int, float]] = field(default_factory=lambda: deque(maxlen=KEPT_TIMINGS))
    rewinds: list[list[int]] = field(default_factory=list)  # each range of ids that was superseded
    # The damage that was written off, each as [attempt, offset].
    repaired: list[list[int]] = field(default_factory=list)
    # The lowest and the highest score, each as [score, id]. None once a rewind or a new metric has
    # outdated them.
    extremes: list[list[float]] | None = field(default_factory=list)
    # The next three are indexed by evaluation id, and `observations` by observation number. The
    # arrays hold the positions of records in the journal, where 0 stands for no record.
    statuses: bytearray = field(default_factory=bytearray)
    submissions: "array[int]" = field(default_factory=lambda: array("q"))
    outcomes: "array[int]" = field(default_factory=lambda: array("q"))
    observations: "array[int]" = field(default_factory=lambda: array("q"))
    # Two positions for each superseded evaluation: those of its submission and of its outcome.
    superseded: "array[int]" = field(default_factory=lambda: array("q"))
    # Checkpoints that the journal has stopped naming. Whoever owns the run deletes them.
    garbage: list[r.Stored] = field(default_factory=list, compare=False)
    # The first ids of the rewinds and their ends, each sorted, as a cache for `_era`.
    _rewind_firsts: list[int] = field(default_factory=list, compare=False)
    _rewind_ends: list[int] = field(default_factory=list, compare=False)

    def counts(self) -> dict[str, int]:
        counts = {
            status.name.lower(): self.statuses.count(status)
            for status in Status
            if status != Status.REMOVED
        }
        return counts | {"superseded": len(self.superseded) // 2}

    def having(self, *statuses: Status) -> list[int]:
        """The ids of the evaluations with any of these statuses, in order."""
        found = []
        for status in statuses:
            id = self.statuses.find(status)
            while id >= 0:
                found.append(id)
                id = self.statuses.find(status, id + 1)
        return sorted(found)

    def folder(self, id: int, era: int | None = None) -> str:
        """The name of an evaluation's folder. An id that is used again gets a new one."""
        if era is None:
            era = self._era(id) if self.rewinds else 0
        return f"{id}.{era}" if era else str(id)

    def _era(self, id: int) -> int:
        """How often the id has been superseded. An edited sweep may have thousands of rewinds."""
        if len(self._rewind_firsts) != len(self.rewinds):
            self._rewind_firsts = sorted(first for first, _ in self.rewinds)
            self._rewind_ends = sorted(end for _, end in self.rewinds)
        return bisect_right(self._rewind_firsts, id) - bisect_right(self._rewind_ends, id)

    def python_of(self, attempt: int) -> str:
        """The version of Python that made that attempt's pickles. Empty if its record is lost."""
        return next((one.python for one in self.attempts if one.number == attempt), "")

    def stored_checkpoints(self) -> list[r.Stored]:
        """The checkpoints that count, of the script and of evaluations."""
        stored = [checkpoint.state for kept in self.checkpoints.values() for checkpoint in kept]
        stored += [*self.kept.values(), *(save.state for save in self.attached)]
        for begun in self.begun.values():
            stored += [save.state for save in begun.saves]
        return stored

    def set_aside(self) -> list[r.Stored]:
        """The checkpoints that any attempt has set aside. The user may have deleted their files."""
        return [stored for attempt in self.attempts for stored in attempt.set_aside]

    def has_saved_nothing(self) -> bool:
        has_progressed = any(attempt.progressed for attempt in self.attempts)
        return not (self.statuses or self.checkpoints or has_progressed)

    def abandon(self) -> None:
        """Count each running evaluation as cut, since the newest attempt is gone."""
        for id in self.having(Status.RUNNING):
            self._interrupt(r.Interrupted(id, self._attempt.seconds, paused=False))

    def apply(self, record: r.Record, position: int) -> None:
        """Take in one record. Any earlier one may have been lost to damage."""
        # These three records come for every evaluation, and a `match` is slower.
        if type(record) is r.Submitted:
            self._submit(record.id, position)
        elif type(record) is r.Started and self._is_open(record.id):
            self._start(record)
        elif type(record) is r.Finished and self._is_open(record.id, record.submission):
            self._finish(record, position)
        else:
            self._apply_to_evaluations(record, position)

    def _apply_to_evaluations(self, record: r.Record, position: int) -> None:
        """Take in any other record about evaluations, or about the script's course among them."""
        match record:
            case r.Observed():
                while len(self.observations) <= record.number:
                    self.observations.append(0)
                self.observations[record.number] = position
            case r.Reported() if self._is_open(record.id, record.submission):
                self._report(record)
            case r.Saved() if self._is_open(record.id, record.submission):
                self._save(record)
            case r.Errored() if self._is_open(record.id, record.submission):
                self._fail(record, position)
            case r.Interrupted() if self._is_open(record.id):
                self._interrupt(record)
            case r.Unstarted() if self._is_open(record.id):
                self._unstart(record.id)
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
        """Take in one of the rarer records, which are about the run or the attempt as a whole."""
        attempt = self._attempt
        match record:
            case r.Segment():
                self.abandon()
            case r.Repaired():
                self._write_off(record)
            case r.Began() if record.attempt != attempt.number:
                self._begin(record)
            case r.AttachedSaved():
                self._keep_save(self.attached, record)
                attempt.seconds = max(attempt.seconds, record.time)
                self._count_own_work(record.own_s)
            case r.StartedOver():
                self._start_over(record.set_aside)
            case r.SavedItself():
                counted_s = attempt.useful_s / max(1, attempt.capacity)
                self._count_own_work(record.time - counted_s)
            case r.SearchCutShort():
                attempt.search_cut_short = record.why
            case r.ScriptReported():
                self._extend_curve(record)
            case r.Resized():
                attempt.workers = max(attempt.workers, record.workers)
            case r.Joined():
                new = JobSummary(record.name, record.time, record.size)
                job = attempt.jobs.setdefault(record.job, new)
                job.size = max(job.size, record.size)
            case r.Left() if record.job in attempt.jobs:
                attempt.jobs[record.job].left = record.time
                attempt.jobs[record.job].reason = record.reason
                attempt.seconds = max(attempt.seconds, record.time)
            case r.Packed():
                attempt.cores = record.cores
            case r.Replaced():
                self._replace(record.ids)
            case r.Signalled():
                attempt.seconds = record.time
            case r.Ended():
                self._end(record)
            case r.Noted() if record.text not in self.warnings:
                self.warnings.append(record.text)
            case r.Sighted():
                self.facts.update(record.facts)
                if machine := MACHINE.read(record.facts):
                    attempt.python = machine.get("Python", "")

    def _begin(self, record: r.Began) -> None:
        attempt = AttemptSummary(
            number=record.attempt,
            epoch=record.epoch,
            host=record.host,
            workers=record.workers,
            job=record.job,
            other_job=record.other_job,
            ticket=record.ticket,
            automatic=record.automatic,
            python=self._attempt.python,
            is_late=record.is_late,
            follows_study=record.follows_study,
        )
        self.attempts.append(attempt)
        if self.statuses and record.settings.get("metric") != self._metric:
            self.extremes = None
        old = self.earlier_settings = self.settings
        new = self.settings = Settings.from_stored(record.settings)
        if old and (old.metric, old.mode) != (new.metric, new.mode):
            # Old and new scores cannot be compared, so the best checkpoint so far is kept for good.
            self.best_kept = []
        self.earlier_warnings = len(self.warnings)
        if not record.automatic:  # a person may have had a reason to make the script start over
            self.furthest = []

    def _end(self, record: r.Ended) -> None:
        attempt = self._attempt
        attempt.seconds = record.time
        attempt.state = record.state
        attempt.reason = record.reason
        attempt.detail = record.detail
        attempt.held_back = record.held_back
        attempt.work_left_s = record.work_left_s
        self.abandon()
        if record.state == State.DIVERGED:  # the seed or arguments that caused it must not stick
            if self.earlier_settings and self.earlier_settings.metric != self._metric:
                self.extremes = None
            self.settings = self.earlier_settings or self.settings
            del self.warnings[self.earlier_warnings :]

    def _report(self, record: r.Reported) -> None:
        begun = self.begun.setdefault(record.id, Unfinished())
        earlier = begun.metrics if record.number > 1 else None
        begun.metrics = (earlier or {}) | record.metrics
        begun.steps = record.step

    @property
    def _attempt(self) -> AttemptSummary:
        return self.attempts[-1] if self.attempts else AttemptSummary()

    @property
    def _metric(self) -> str | None:
        return self.settings.metric if self.settings else None

    def _is_open(self, id: int, submission: int | None = None) -> bool:
        """Whether the evaluation exists and has no result.

        If `submission` is given, its `Submitted` record must also be at that position.
        """
        if id >= len(self.statuses) or self.statuses[id] in DONE:
            return False
        return submission in (None, self.submissions[id])

    def _submit(self, id: int, position: int) -> None:
        if id < len(self.statuses):
            self._set_status(id, Status.PENDING)
            self._attempt.set_aside += self._forget(id)
        while len(self.statuses) <= id:
            self.statuses.append(0)
            self.submissions.append(0)
            self.outcomes.append(0)
        self.submissions[id] = position

    def _set_status(self, id: int, status: Status, outcome: int = 0) -> None:
        """Set the status, and the position of the record that ended the evaluation, if one did."""
        self.statuses[id] = status
        self.outcomes[id] = outcome

    def _start(self, record: r.Started) -> None:
        begun = self.begun.setdefault(record.id, Unfinished())
        begun.tries += 1
        begun.started = begun.banked_until = self._attempt.seconds = record.time
        begun.stale_folder = False
        begun.cores = record.cores
        begun.job = record.job
        self._set_status(record.id, Status.RUNNING)

    def _unstart(self, id: int) -> None:
        if self.statuses[id] != Status.RUNNING:  # its `Started` was lost to damage
            return
        begun = self.begun[id]
        begun.tries -= 1
        self.statuses[id] = Status.PAUSED if begun.saves else Status.PENDING
        if not (begun.tries or begun.saves):
            del self.begun[id]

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
        begun = self.begun[id]
        attempt = self._attempt
        work_s = time - begun.banked_until
        begun.banked_s += work_s
        attempt.useful_s += work_s * begun.cores
        if job := attempt.jobs.get(begun.job):
            job.useful_s += work_s * begun.cores
        begun.banked_until = attempt.seconds = time
        return True

    def _save(self, record: r.Saved) -> None:
        self._bank(record.id, record.time)
        begun = self.begun.setdefault(record.id, Unfinished())
        self._keep_save(begun.saves, record)
        if record.number > begun.highest_save:
            begun.highest_save = record.number
            self._attempt.progressed = True

    def _keep_save(self, saves: list[Save], new: Save) -> None:
        """Add a checkpoint to `saves`, and discard the oldest of its stage beyond `KEPT_SAVES`."""
        saves.append(new)
        of_this_stage = [save for save in saves if save.stage == new.stage]
        for old in of_this_stage[:-KEPT_SAVES]:
            saves.remove(old)
            self.garbage.append(old.state)

    def _finish(self, record: r.Finished, position: int) -> None:
        id = record.id
        attempt = self._attempt
        if self._bank(id, record.time) and not record.stopped:
            self.timings.append((record.submission, self.begun[id].banked_s))
        if attempt.jobs and id in self.begun and (job := attempt.jobs.get(self.begun[id].job)):
            job.finished += 1
        saves = self._forget(id)
        if saves and self._is_worth_keeping(record):
            self.kept[id] = saves.pop()
        self.garbage += saves
        self._set_status(id, Status.EARLY_STOPPED if record.stopped else Status.FINISHED, position)
        attempt.finished += 1
        attempt.progressed = True
        self._rank(record)

    def _is_worth_keeping(self, record: r.Finished) -> bool:
        """Whether `--keep-checkpoints` keeps this finished evaluation's last checkpoint.

        Under `best`, a new best also discards the checkpoint of the previous best. An evaluation
        that cannot be ranked keeps its checkpoint too, since it may be the best.
        """
        settings = self.settings
        if settings is None or settings.keep_checkpoints == "none":
            return False
        by_study = not settings.chosen_mode and self._is_maximised_by_study(record)
        value = score(record, self._metric) * (-1 if by_study or settings.mode == "max" else 1)
        if settings.keep_checkpoints == "all" or math.isnan(value):
            return True
        if by_study != self.best_kept_by_study:
            # The two scores cannot be compared, so the best checkpoint so far is kept for good.
            self.best_kept = []
            self.best_kept_by_study = by_study
        if self.best_kept and int(self.best_kept[1]) in self.kept:
            if self.best_kept < [value, record.id]:
                return False
            self.garbage.append(self.kept.pop(int(self.best_kept[1])))
        self.best_kept = [value, record.id]
        return True

    def _is_maximised_by_study(self, record: r.Finished) -> bool:
        result = record.preview
        return self._attempt.follows_study and is_trial(result) and result.get("mode") == "max"

    def _rank(self, record: r.Finished) -> None:
        """Update `extremes` with this evaluation's score."""
        extremes = self.extremes
        if extremes is None:
            return
        value = score(record, self._metric)
        if math.isnan(value):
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
        begun.failures += record.counts
        begun.memory = record.memory or begun.memory
        begun.failed_last = True
        if record.retry:
            self.statuses[record.id] = Status.PENDING
        else:
            self._set_status(record.id, Status.ERRORED, position)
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
            self._discard_saves(self._end_try(record.id, record.time))
        self.statuses[record.id] = Status.CANCELLED

    def _discard_saves(self, begun: Unfinished) -> None:
        self.garbage += [save.state for save in begun.saves]
        begun.saves = []
        begun.banked_s = 0.0

    def _reopen(self, record: r.Reopened) -> None:
        for id in filter(self._is_open, record.ids):
            begun = self.begun.setdefault(id, Unfinished())
            begun.failures = 0
            begun.handled = False
            if record.restart:
                self._discard_saves(begun)
                begun.stale_folder = True
                begun.tries_before_reset = begun.tries
                begun.metrics = None
                begun.steps = 0
            self._set_status(id, Status.PAUSED if begun.saves else Status.PENDING)

    def _forget(self, id: int) -> list[r.Stored]:
        """Drop what is known of an evaluation's tries, and return the checkpoints that it had."""
        if id in self.kept:
            return [self.kept.pop(id)]
        begun = self.begun.pop(id, None)
        if begun is None or not begun.saves:
            return []
        return [save.state for save in begun.saves]

    def _checkpoint(self, record: r.Checkpointed) -> None:
        kept = self.checkpoints.setdefault(record.stage, [])
        outdated = [old.state for old in outdated_by(record, kept)]
        self.garbage += self._take_out(outdated, record.stage)
        kept.append(record)
        attempt = self._attempt
        attempt.seconds = max(attempt.seconds, record.time)
        place = [record.stage, record.submitted, record.repeats]
        if record.own_s and place > self.furthest:
            self.furthest = place
            self._count_own_work(record.own_s, is_progress=record.stage not in attempt.started_over)

    def _start_over(self, states: list[r.Stored]) -> None:
        """Set these checkpoints of the script aside, and note that their stages begin again."""
        stages = [
            stage
            for stage, kept in self.checkpoints.items()
            if any(old.state in states for old in kept)
        ]
        self._attempt.started_over += stages
        self._attempt.set_aside += self._take_out(states)
        if self.furthest and self.furthest[0] in stages:
            # Otherwise no later attempt would count as progress until it had got that far again.
            self.furthest = []

    def _count_own_work(self, seconds: float, is_progress: bool = True) -> None:
        """Count own work as useful time. A script that works by itself has the whole allocation."""
        self._attempt.useful_s += max(0.0, seconds) * self._attempt.capacity
        self._attempt.progressed |= is_progress

    def _extend_curve(self, record: r.ScriptReported) -> None:
        """Add a report to `curve`. A full curve drops the point that leaves the smallest gap."""
        curve = self.curve
        while curve and curve[-1].step >= record.step:
            old = curve.pop()
            if old.step == record.step:
                record = record._replace(metrics=old.metrics | record.metrics)
        if len(curve) >= KEPT_POINTS:

            def gap_without(index: int) -> int:
                return curve[index + 1].step - curve[index - 1].step

            del curve[min(range(1, len(curve) - 1), key=gap_without)]
        curve.append(record)

    def _take_out(self, states: list[r.Stored], *stages: int) -> list[r.Stored]:
        """Remove these checkpoints from the stages, or from all. Returns those that were there."""
        taken = [save.state for save in self.attached if save.state in states]
        self.attached[:] = [save for save in self.attached if save.state not in states]
        for stage in stages or self.checkpoints:
            kept = self.checkpoints[stage]
            taken += [old.state for old in kept if old.state in states]
            kept[:] = [old for old in kept if old.state not in states]
        return taken

    def _recall(self, ids: list[int]) -> None:
        """Take back `Handled`, and set aside the checkpoints since the first one's submission."""
        handled = [id for id in ids if id in self.begun and self.begun[id].handled]
        for id in handled:
            self.begun[id].handled = False
        if handled:
            first = min(handled)
            later = [
                checkpoint.state
                for kept in self.checkpoints.values()
                for checkpoint in kept
                if checkpoint.submitted > first
            ]
            self._attempt.set_aside += self._take_out(later)

    def _write_off(self, record: r.Repaired) -> None:
        """Take in a repair: lost results become pending, and dropped checkpoints are discarded."""
        self.repaired += record.places
        if any(id in record.lost for _, id in self.extremes or ()):
            self.extremes = None
        for id in record.lost:
            if id < len(self.statuses):
                self._set_status(id, Status.PENDING)
        for begun in self.begun.values():
            begun.saves = [save for save in begun.saves if save.state not in record.dropped]
        self.kept = {id: one for id, one in self.kept.items() if one not in record.dropped}
        self.garbage += self._take_out(record.dropped)

    def _replace(self, ids: list[int]) -> None:
        for id in ids:
            if id >= len(self.statuses):
                continue
            self.superseded.extend((self.submissions[id], self.outcomes[id]))
            self.rewinds.append([id, id + 1])
            self.submissions[id] = 0
            self._set_status(id, Status.REMOVED)
            self._attempt.set_aside += self._forget(id)
        if any(self.statuses[int(id)] == Status.REMOVED for _, id in self.extremes or ()):
            self.extremes = None

    def _rewind(self, record: r.Rewound) -> None:
        first = record.submitted
        end = len(self.statuses)
        for id in range(first, end):
            self.superseded.extend((self.submissions[id], self.outcomes[id]))
            self._attempt.set_aside += self._forget(id)
        if first < end:
            self.rewinds.append([first, end])
            if any(id >= first for _, id in self.extremes or ()):
                self.extremes = None if first else []
        del self.statuses[first:], self.submissions[first:], self.outcomes[first:]
        del self.observations[record.observed :]
        self._attempt.set_aside += self._take_out(record.dropped)
