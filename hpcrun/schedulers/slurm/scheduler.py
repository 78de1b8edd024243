"""Slurm as a `Scheduler`. docs/slurm.md lists the behaviour that this rests on."""

import contextlib
import math
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from signal import Signals

from hpcrun.model.endings import Reason
from hpcrun.model.resources import Grant
from hpcrun.schedulers.base import (
    Environment,
    Job,
    JobNews,
    Origin,
    Receipt,
    RequeueForbidden,
    SchedulerError,
    Submission,
)
from hpcrun.schedulers.slurm import arguments, description, options, recovery, sbatch, steps
from hpcrun.schedulers.slurm.commands import call, epoch, for_cluster, usable_here
from hpcrun.schedulers.slurm.queue import SlurmQueue, SqueueLine, look_up

_SPECIAL_STEPS = 0xFFFFFFF0  # the ids from here on, which Slurm 26.05 prints as negative numbers
_USUAL_LEAD_S = 60.0


class Slurm:
    """Reads a job's variables from its environment, and runs Slurm's commands in it."""

    launcher: str | None = "srun"

    def __init__(self, environment: Environment) -> None:
        self._environment = usable_here(environment)
        # Started by srun, not by the batch script or in the shell of salloc.
        self._in_step = 0 <= int(environment.get("SLURM_STEP_ID") or _SPECIAL_STEPS) < _SPECIAL_STEPS

    @staticmethod
    def is_in_reach(environment: Environment) -> bool:
        """A job in a container has the variables, and may lack the commands."""
        commands = (shutil.which(name, path=environment.get("PATH")) for name in ("squeue", "sbatch"))
        return any(name.startswith("SLURM") for name in environment) or any(commands)

    def this_job(self) -> Job | None:
        environment = self._environment
        if not (id := environment.get("SLURM_JOB_ID")):
            return None
        # The last task of an array has the array's own id, which commands take to mean every task.
        if "SLURM_ARRAY_JOB_ID" in environment and "SLURM_ARRAY_TASK_ID" in environment:
            id = f"{environment['SLURM_ARRAY_JOB_ID']}_{environment['SLURM_ARRAY_TASK_ID']}"
        return Job(id, int(environment.get("SLURM_RESTART_COUNT") or 0))

    def planned_end(self) -> float | None:
        return epoch(self._environment.get("SLURM_JOB_END_TIME", ""))  # set from Slurm 23.02 on

    def cpus(self) -> int | None:
        # A batch script owns all of the job's CPUs on its node; a task that srun started, only its own.
        names = ["SLURM_CPUS_PER_TASK"] * self._in_step + ["SLURM_CPUS_ON_NODE", "SLURM_CPUS_PER_TASK"]
        counts = (self._environment.get(name, "") for name in names)
        return next((int(count) for count in counts if count.isdecimal()), None)

    def nodes(self) -> int:
        return 1 if self._in_step else int(self._environment.get("SLURM_JOB_NUM_NODES") or 1)

    def cpus_of_nodes(self) -> list[int] | None:
        listed = self._environment.get("SLURM_JOB_CPUS_PER_NODE")
        return steps.cpus_of_nodes(listed) if listed and not self._in_step else None

    def launch_ranks(self, grant: Grant) -> tuple[list[str], dict[str, str]] | None:
        if self.cpus_of_nodes() is None:
            return None
        return steps.launch_ranks(grant, self._environment), steps.environment_for_step(self._environment)

    def launch_failure(self, errors: bytes) -> str | None:
        return steps.launch_failure(errors)

    def signal_tasks(self, launcher_pid: int, number: Signals) -> bool:
        return steps.signal_tasks(self._environment.get("SLURM_JOB_ID", ""), launcher_pid, number, self._environment)

    def this_node(self) -> tuple[str | None, int]:
        return self._environment.get("SLURMD_NODENAME"), int(self._environment.get("SLURM_NODEID", 0))

    def launch_on_each_node(self, command: list[str]) -> tuple[list[str], dict[str, str]]:
        nodes = self.nodes()
        step = ["srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", "--whole", "--overlap"]
        step += ["--export=ALL", "--cpu-bind=none", "--kill-on-bad-exit=0", "--wait=0", "--no-kill"]
        if nodes > 1 and (job := self.this_job()):
            step += steps.gpus_of_each_node(job.id, self._environment)
        return step * (nodes > 1) + command, steps.environment_for_step(self._environment)

    def signal_obstacles(self, script: bytes | None) -> Iterator[str]:
        if self._in_step:
            return
        if script is None and _is_behind_a_shell():
            yield "the job script's shell gets Slurm's signals, and hpcrun does not. Put exec before hpcrun."
        if script is not None and "B:" not in options.values(options.of_script(script)).get("signal", "B:").upper():
            yield "without B:, the job's --signal goes only to tasks of srun. Write --signal=B:USR1@300."

    def warning_lead_s(self, submission: Submission, script: bytes) -> float | None:
        if not (asked := options.values(options.of_script(script) + submission.options).get("signal")):
            return None
        return float(lead) if (lead := asked.partition("@")[2]).isdecimal() else _USUAL_LEAD_S

    def news(self, job: Job) -> JobNews:
        if (line := look_up(job.id, self._environment)) is None:
            return JobNews()
        is_this_start = line.State == "RUNNING" and line.restarts == job.restarts  # else it gives the next one's end
        end = epoch(line.EndTime) or math.inf if is_this_start else None
        return JobNews(_why_stopping(job, line), end, line.restarts > job.restarts)

    def kill_wait_s(self) -> float | None:
        config = call("scontrol", "show", "config", environment=self._environment)
        return float(match[1]) if (match := re.search(r"^KillWait\s*=\s*(\d+)", config, re.MULTILINE)) else None

    def origin(self, job: Job) -> Origin:
        fields = description.describe(job.id, self._environment)
        submitted = int(text) if (text := fields.get("SubmitTime", "")).isdecimal() else None
        return Origin(
            fields.get("Comment"), fields.get("BatchFlag", "0") != "0", submitted, fields.get("WorkDir"), fields
        )

    def recover_submission(self, job: Job, origin: Origin) -> tuple[Submission, bytes]:
        fields, environment = dict(origin.details), self._environment
        if "SubmitLine" not in fields and "Command" in fields:
            fields["SubmitLine"] = recovery.accounted_submit_line(job, environment) or ""
        script = recovery.batch_script(job, environment)
        return recovery.recover(job, fields, script, environment, sys.argv, arguments.of_batch_shell()), script

    def environment_for_new_job(self) -> dict[str, str]:
        return sbatch.clean_environment(self._environment)

    def requeue(self, job: Job) -> None:
        """A plain requeue would revive a cancelled job. `Incomplete` does not, but skips one that Slurm has ended."""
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

    def parse_submission(self, words: list[str]) -> tuple[Submission, bytes | None]:
        return sbatch.from_arguments(words, self._environment)

    def submit(self, submission: Submission, script: Path, tag: str, is_first: bool) -> Receipt:
        return sbatch.submit(submission, script, tag, is_first, self._environment)


def _is_behind_a_shell() -> bool:
    """Whether the job script started this process without `exec`, and has no trap that could pass signals on."""
    with contextlib.suppress(OSError):
        if shell := arguments.of_batch_shell():
            return not re.search(rb"^\s*trap\b", Path(shell[0]).read_bytes(), re.MULTILINE)
    return False


def _was_ended_by_slurm(line: SqueueLine) -> bool:
    """A preemption's kill stamps both times anew. A scancel during its grace time stamps only the end."""
    return line.Reason == "TimeLimit" or (line.PreemptTime.isdecimal() and line.PreemptTime == line.EndTime)


def _why_stopping(job: Job, line: SqueueLine) -> Reason | None:
    """Slurm's signals all look alike, and only this order of tests tells them apart."""
    if line.Reason == "TimeLimit":
        return Reason.WALLTIME
    if line.PreemptTime.isdecimal():
        return Reason.PREEMPTED
    if line.restarts > job.restarts:
        return Reason.REQUEUED
    return Reason.CANCELLED if line.State in ("COMPLETING", "CANCELLED") else None
