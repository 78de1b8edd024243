"""A run's batch jobs: what became of the latest, and asking for another."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from hpcrun import schedulers
from hpcrun.model.endings import Reason, State
from hpcrun.model.settings import Settings
from hpcrun.model.state import RunState
from hpcrun.requeue.folder import BatchFolder
from hpcrun.requeue.policy import Fate, Limits
from hpcrun.requeue.tickets import Ticket, Verdict
from hpcrun.schedulers.base import (
    AsksForMore,
    JobState,
    ListedJob,
    Queue,
    SchedulerError,
    Submission,
    array_of,
    task_of,
)
from hpcrun.store.layout import RunDirectory

# A request that timed out may still be waiting at the controller, and its sender may still be at work.
SUBMITTING_S = 120.0
_HOOK_S = 60.0


class Jobs:
    """Read this before asking the scheduler: a job that is submitted in between must not look as if it had vanished."""

    def __init__(self, run: RunDirectory) -> None:
        self.run = run
        self.folder = BatchFolder(run)
        self.tickets = self.folder.tickets()
        self.attempt = max(run.numbers("journal", ".log"), default=0)
        self.ticket = self.tickets[-1].number if self.tickets else 0
        self.verdict = self.folder.verdict(self.attempt, self.ticket)
        self.cluster = self.folder.cluster()
        self.accounting_error: SchedulerError | None = None  # behind `Fate.UNACCOUNTED`

    @property
    def unused(self) -> Ticket | None:
        """The latest ticket that the scheduler may have honoured, if no attempt has begun since."""
        later = [t for t in self.tickets if t.after_attempt >= self.attempt and not t.undelivered]
        return later[-1] if later else None

    def has_had_job(self, state: RunState) -> bool:
        """One that the scheduler can be asked about."""
        return any(not ticket.command for ticket in self.tickets) or any(one.job for one in state.attempts[-1:])

    def active(self, state: RunState, queue: Queue) -> list[ListedJob]:
        ids = {attempt.job for attempt in state.attempts[-1:]} | {ticket.job for ticket in self.tickets}
        tags = {ticket.tag for ticket in self.tickets}
        return [job for job in self._ours(state, queue, ids, tags) if not job.is_over]

    def fate(self, state: RunState, queue: Queue) -> Fate:
        ticket = self.unused
        if not self.has_had_job(state):
            if ticket and not ticket.refused:
                return Fate.BY_COMMAND
            return Fate.ENDED if self.folder.submission() else Fate.NONE
        id = ticket.job if ticket else state.attempts[-1].job if state.attempts else None
        try:
            if self.active(state, queue):
                return Fate.ACTIVE
            endings = [job.state for job in self._ours(state, queue, {id}, {ticket.tag} if ticket else set())]
        except SchedulerError:
            return Fate.UNKNOWN
        if ticket and ticket.refused:  # by the scheduler, or by us after it had made the job
            return Fate.ENDED
        try:
            if ending := (endings[0] if endings else id and queue.ending_of_forgotten(id)):
                return Fate.CANCELLED if ending is JobState.CANCELLED else Fate.ENDED
        except SchedulerError as error:
            self.accounting_error = error
            return Fate.UNACCOUNTED
        if ticket is None:
            return Fate.ENDED
        if ticket.job:
            return Fate.VANISHED
        return Fate.SUBMITTING if time.time() - ticket.epoch < SUBMITTING_S else Fate.ENDED

    def issue(
        self,
        by_person: bool = False,
        resume: str | None = None,
        job: str | None = None,
        command: str | None = None,
        issued_by: str | None = None,
    ) -> Ticket | None:
        """None if a rival was first."""
        number = self.ticket + 1
        tag = f"hpcrun:{self.run.identity()[:8]}:{number}:{os.urandom(4).hex()}"
        ticket = Ticket(
            number, tag, time.time(), self.attempt, by_person, resume, job, command=command, issued_by=issued_by
        )
        return ticket if self.folder.issue(ticket) else None

    def submit(
        self, ticket: Ticket, submission: Submission, warn: Callable[[str], None], is_first: bool = False
    ) -> str:
        scheduler = schedulers.find(submission.environment | {"HPCRUN_JOB_FOR": str(self.run.root)})
        try:
            receipt = scheduler.submit(submission, self.folder.script(submission), ticket.tag, is_first)
        except SchedulerError as error:
            if error.certain:
                self.folder.amend(replace(ticket, refused=str(error), undelivered=error.unreachable, job=None))
            if isinstance(error, AsksForMore):  # trying again would do the same
                Jobs(self.run).leave_alone(Reason.NOT_SUBMITTED, f"Its {error}. {submit_anew(self.run)}")
            raise
        if receipt.cluster != submission.cluster:
            self.folder.save(replace(submission, cluster=receipt.cluster), None)
        self.folder.amend(replace(ticket, job=receipt.id))
        if receipt.differences:
            warn(f"Warning: job {receipt.id} for {self.run} is not like the first: {'; '.join(receipt.differences)}.")
        return receipt.id

    def leave_alone(self, reason: str, detail: str) -> None:
        self.folder.pass_verdict(Verdict(self.attempt, self.ticket, reason, detail))

    def give_up(self, why: str, hook: str | None, say: Callable[[str], None]) -> None:
        reason, submission = Reason.NO_PROGRESS, self.folder.submission()
        if self.unused and self.unused.refused:
            reason, why = Reason.NOT_SUBMITTED, f"its job was refused ({self.unused.refused})"
        self.leave_alone(reason, detail := f"Given up: {why}.")
        cure = f"hpcrun requeue {self.run} --force" if submission else "submit its job again"
        say(f"Giving up on {self.run}: {why}. After fixing the cause: {cure}")
        run_hook(hook, self.run, State.SUSPENDED, reason, detail, say, submission.environment if submission else None)

    @staticmethod
    def _ours(state: RunState, queue: Queue, ids: set[str | None], tags: set[str]) -> list[ListedJob]:
        # Once an attempt has told us which task of an array is this run's, its siblings are other runs.
        tasks = {attempt.job for attempt in state.attempts}
        arrays = {array_of(job) for job in tasks if job and task_of(job)}
        return [
            job
            for job in queue.jobs()
            if (job.id in ids or array_of(job.id) in ids or job.tag in tags)
            and (job.id in tasks or array_of(job.id) not in arrays)
        ]


def submit_anew(run: RunDirectory) -> str:
    return f"Submit it once with: hpcrun submit {run} -- [SBATCH_OPTIONS] JOB_SCRIPT [ARGS]"


def limits(settings: Settings | None, stalls: int | None = None, attempts: int | None = None) -> Limits:
    settings = settings or Settings()
    return Limits(stalls or settings.max_stalls, attempts or settings.max_attempts)


def run_hook(
    command: str | None,
    run: RunDirectory,
    state: str,
    reason: str | None,
    text: str,
    say: Callable[[str], None],
    environment: Mapping[str, str] | None = None,
) -> None:
    """The run's facts go by variables and standard input, so none of them is ever read as shell code."""
    if not command:
        return
    facts = {"HPCRUN_DIR": str(run.root), "HPCRUN_STATE": state, "HPCRUN_REASON": reason or ""}
    code = None
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        variables = {**(environment or os.environ), **facts}
        message = f"{run.root}: {text}\n".encode(errors="replace")
        code = subprocess.run(command, shell=True, input=message, env=variables, stdout=2, timeout=_HOOK_S).returncode
    if code != 0:
        say(f"Warning: the --on-end command {'did not finish' if code is None else f'exited with code {code}'}.")
