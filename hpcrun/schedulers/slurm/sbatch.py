"""Submitting jobs."""

import contextlib
import os
import re
from pathlib import Path

from hpcrun.model.errors import HpcrunError
from hpcrun.schedulers.base import AsksForMore, Environment, Receipt, SchedulerError, Submission
from hpcrun.schedulers.slurm import description, options
from hpcrun.schedulers.slurm.commands import call, for_cluster

# A new job would inherit these, and pose as an array task or ask for the old job's memory and devices.
_OF_THE_JOB = re.compile(
    r"(SLURM|SRUN_|PMIX?_).*|(CUDA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK|TMPDIR|HOSTNAME|ENVIRONMENT"
)
_OF_THE_USER = re.compile(r"SLURM_(CONF|CONF_SERVER|CLUSTERS|JWT|MPI_TYPE|TIME_FORMAT|CPU_BIND|HINT)|PMIX_MCA_.*")
_CHECKED_BY = "now+60"  # a job that is held would stay so for ever if we were killed before releasing it


def clean_environment(environment: Environment) -> dict[str, str]:
    """For a new job. Outside a job, all of it is the user's own."""
    in_job = "SLURM_JOB_ID" in environment
    return {
        name: value
        for name, value in environment.items()
        if name != "HPCRUN_JOB_FOR"
        and not (in_job and _OF_THE_JOB.fullmatch(name) and not _OF_THE_USER.fullmatch(name))
    }


def from_arguments(words: list[str], environment: Environment) -> tuple[Submission, bytes | None]:
    """Split `[SBATCH_OPTIONS] JOB_SCRIPT [ARGS]`. sbatch insists on `#!`, which tells the script from a value."""

    def submission(path: str | None, given: list[str], args: list[str], script: bytes = b"") -> Submission:
        cluster = options.values(options.of_script(script) + given).get("clusters", "")
        given, secrets = options.without_secrets(given)
        return Submission(
            path, given, args, os.getcwd(), None, clean_environment(environment) | secrets, cluster=cluster
        )

    for at, word in enumerate(words):
        if word.partition("=")[0] == "--wrap":
            return submission(None, words, []), None
        if not word.startswith("-") and os.path.isfile(word):
            with open(word, "rb") as file:
                if file.read(2) == b"#!":
                    script = b"#!" + file.read()
                    return submission(os.path.abspath(word), words[:at], words[at + 1 :], script), script
    raise HpcrunError(
        f"There is no job script in `{' '.join(words)}`: it must be a file that begins with #!. "
        "Write: hpcrun submit DIR -- [SBATCH_OPTIONS] JOB_SCRIPT [ARGS]"
    )


def submit(submission: Submission, script: Path, tag: str, is_first: bool, environment: Environment) -> Receipt:
    """After a `SchedulerError` that is not `certain`, the job may exist all the same."""
    given = options.without(submission.options, "quiet", "wait")
    ours = ["--parsable", f"--comment={tag}"]
    if submission.array_task is not None:
        ours.append(f"--array={submission.array_task}")
    if submission.cluster:
        ours.append(f"--clusters={submission.cluster}")
    if submission.request:
        ours.append(f"--begin={_CHECKED_BY}")
    words = options.with_more(given if is_first else options.for_another_job(given), ours)
    if submission.script:
        words += [str(script), *submission.args]
    output = call("sbatch", *words, environment=environment, cwd=submission.submitted_in or submission.cwd)
    if not (match := re.search(r"^(\d+)(?:;(\S+))?$", output, re.MULTILINE)):
        raise SchedulerError(f"sbatch printed no job id: {output.strip()}", certain=False)
    id, cluster = match[1], match[2] or submission.cluster
    differences = _check(id, submission, for_cluster(environment, cluster)) if submission.request else []
    return Receipt(id, cluster, differences)


def _check(id: str, submission: Submission, environment: Environment) -> list[str]:
    """Lets the job start, unless it asks for more than the original did. Returns its other differences."""
    try:
        more, other = description.compare(submission.request, description.describe(id, environment))
    except SchedulerError as error:
        return [f"what it asks for could not be read ({error})"]
    if more:
        try:
            call("scancel", id, environment=environment)
        except SchedulerError as error:
            raise SchedulerError(
                f"job {id} asks for more than the first, so cancel it ({error})", certain=False
            ) from None
        raise AsksForMore(f"job {id} asked for more than the first ({'; '.join(more)}), and was cancelled")
    with contextlib.suppress(SchedulerError):  # then it starts a minute late
        call("scontrol", "update", f"JobId={id}", "StartTime=now", environment=environment, timeout_s=10)
    return other
