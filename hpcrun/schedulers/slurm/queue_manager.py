"""Slurm as a `QueueManager`. docs/reference/slurm.md lists the behaviour that this rests on."""

import contextlib
import itertools
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from hpcrun.schedulers.base import (
    Environment,
    Job,
    JobNews,
    JobScript,
    Origin,
    Receipt,
    RequeueForbidden,
    SchedulerError,
    Submission,
    array_of,
)
from hpcrun.schedulers.slurm import arguments, description, job_script, options, recovery, sbatch
from hpcrun.schedulers.slurm.allocation import SlurmAllocation, is_in_step
from hpcrun.schedulers.slurm.commands import call, for_cluster, usable_here
from hpcrun.schedulers.slurm.queue import SlurmQueue, SqueueLine, look_up

_USUAL_LEAD_S = 60.0  # how long before the end Slurm sends a --signal that names no time


class SlurmQueueManager:
    """Runs Slurm's commands for submitting, listing and requeueing, in one environment."""

    def __init__(self, environment: Environment) -> None:
        self._environment = usable_here(environment)
        self._allocation = SlurmAllocation(environment)
        self._in_step = is_in_step(environment)

    def this_job(self) -> Job | None:
        return self._allocation.this_job()

    def news(self, job: Job) -> JobNews:
        return self._allocation.news(job)

    def origin(self, job: Job) -> Origin:
        fields = description.describe(job.id, self._environment)
        submitted = fields.get("SubmitTime", "")
        return Origin(
            tag=fields.get("Comment"),
            has_script=fields.get("BatchFlag", "0") != "0",
            submitted=int(submitted) if submitted.isdecimal() else None,
            cwd=fields.get("WorkDir"),
            details=fields,
        )

    def recover_submission(self, job: Job, origin: Origin) -> tuple[Submission, bytes]:
        environment = self._environment
        fields = dict(origin.details)
        if "SubmitLine" not in fields and "Command" in fields:
            fields["SubmitLine"] = recovery.accounted_submit_line(job, environment) or ""
        script = recovery.batch_script(job, environment)
        shell = arguments.of_batch_shell()
        return recovery.recover(job, fields, script, environment, sys.argv, shell), script

    def is_for_same_run(self, id: str, script: bytes, shares_array: bool) -> bool:
        if b"--join" not in script or not _names_one_directory(script):
            return False
        if shares_array:
            return b"ARRAY_TASK" not in script
        return recovery.batch_script(Job(array_of(id), 0), self._environment) == script

    def as_one_job(self, submission: Submission, script: bytes) -> Submission:
        asked = options.values(options.of_script(script) + submission.options)
        if submission.array_task is None and "array" in asked:
            return replace(submission, array_task="0")
        return submission

    def signal_obstacles(self, script: bytes | None) -> Iterator[str]:
        if self._in_step:
            return
        if script is None:
            if _is_behind_a_shell():
                yield (
                    "the job script's shell gets Slurm's signals, and hpcrun does not. "
                    "Put exec before hpcrun."
                )
            return
        asked = options.values(options.of_script(script)).get("signal")
        if asked is not None and "B:" not in asked.upper():
            yield (
                "without B:, the job's --signal goes only to tasks of srun, and before any "
                "--stop-command could stop them. "
                "Write --signal=B:USR1@300."
            )

    def warning_lead_s(self, submission: Submission, script: bytes) -> float | None:
        asked = options.values(options.of_script(script) + submission.options).get("signal")
        if not asked:
            return None
        lead = asked.partition("@")[2]
        return float(lead) if lead.isdecimal() else _USUAL_LEAD_S

    def requeue(self, job: Job) -> None:
        """Requeue the job, unless it was cancelled.

        A plain requeue would revive a cancelled job. `requeue Incomplete` does not, but it also
        skips a job that a time limit or a preemption has ended, so only such a job gets the plain
        one.
        """
        try:
            call("scontrol", "requeue", "Incomplete", job.id, environment=self._environment)
            line = look_up(job.id, self._environment)
            if line and line.restarts == job.restarts and _was_ended_by_slurm(line):
                call("scontrol", "requeue", job.id, environment=self._environment)
        except SchedulerError as error:
            if "disabled" in str(error):
                raise RequeueForbidden(str(error)) from None
            raise

    def cluster(self) -> object:
        settings = (self._environment.get(name) for name in ("SLURM_CONF", "SLURM_CLUSTERS"))
        return shutil.which("squeue", path=self._environment.get("PATH")), *settings

    def queue(self, cluster: str = "") -> SlurmQueue:
        return SlurmQueue(for_cluster(self._environment, cluster))

    def write_job_script(
        self, options: str, command: list[str], name: str, has_many_jobs: bool
    ) -> JobScript:
        return job_script.write(options, command, name, has_many_jobs)

    def check_submission(self, words: list[str]) -> None:
        environment = sbatch.clean_environment(self._environment)
        call("sbatch", "--test-only", *words, environment=environment)

    def parse_submission(self, words: list[str]) -> tuple[Submission, bytes | None]:
        return sbatch.from_arguments(words, self._environment)

    def submit(self, submission: Submission, script: Path, tag: str, is_first: bool) -> Receipt:
        return sbatch.submit(submission, script, tag, is_first, self._environment)


def _names_one_directory(script: bytes) -> bool:
    """Whether no argument or variable of its job can change the run that a job script is for."""
    words = script.split()
    leading = (b"--dir", b"cd", b"pushd")
    places = [after for word, after in itertools.pairwise(words) if word.lstrip(b"(") in leading]
    is_literal = not any(sign in place for place in places for sign in b"$`")
    return is_literal and words.count(b"--dir") == 1


def _is_behind_a_shell() -> bool:
    """Whether the job script started this process with no `exec`, and no trap for signals."""
    with contextlib.suppress(OSError):
        if shell := arguments.of_batch_shell():
            return not re.search(rb"^[ \t]*trap\b", Path(shell[0]).read_bytes(), re.MULTILINE)
    return False


def _was_ended_by_slurm(line: SqueueLine) -> bool:
    """Whether the time limit or a preemption ended the job, and not the user.

    A preemption's kill sets both `PreemptTime` and `EndTime` anew, so they are equal. A scancel
    during the preemption's grace time sets only `EndTime`.
    """
    return line.Reason == "TimeLimit" or (
        line.PreemptTime.isdecimal() and line.PreemptTime == line.EndTime
    )
