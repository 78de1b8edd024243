"""Submitting jobs."""

import contextlib
import os
import re
from pathlib import Path

from hpcrun.model.errors import HpcrunError
from hpcrun.schedulers.base import (
    JOB_FOR_VARIABLE,
    JOB_TAG_VARIABLE,
    AsksForMore,
    Environment,
    Receipt,
    SchedulerError,
    Submission,
)
from hpcrun.schedulers.slurm import description, options
from hpcrun.schedulers.slurm.commands import call, for_cluster, quick_call

# A new job would inherit these variables, and pose as an array task or ask for the old job's memory
# and devices.
_OF_THE_JOB = re.compile(
    r"(SLURM|SRUN_|PMIX?_).*|TMPDIR|HOSTNAME|ENVIRONMENT"
    r"|(CUDA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
)
# These match `_OF_THE_JOB` too, but are the user's own settings, so a new job keeps them.
_OF_THE_USER = re.compile(
    r"SLURM_(CONF|CONF_SERVER|CLUSTERS|JWT|MPI_TYPE|TIME_FORMAT|CPU_BIND|HINT)|PMIX_MCA_.*"
)
# A new job waits this long while its request is checked. It is not held, since a held job would
# stay so for ever if we were killed before releasing it.
_BEGIN_AFTER_CHECK = "now+60"


def clean_environment(environment: Environment) -> dict[str, str]:
    """The environment for a new job: all that is the user's own, and not this job's."""
    in_job = "SLURM_JOB_ID" in environment

    def is_users_own(name: str) -> bool:
        if name in (JOB_FOR_VARIABLE, JOB_TAG_VARIABLE):
            return False
        if in_job and _OF_THE_JOB.fullmatch(name):
            return bool(_OF_THE_USER.fullmatch(name))
        return True

    return {name: value for name, value in environment.items() if is_users_own(name)}


def from_arguments(words: list[str], environment: Environment) -> tuple[Submission, bytes | None]:
    """Splits `[SBATCH_OPTIONS] JOB_SCRIPT [ARGS]`. Also returns the script, if there is one."""

    def submission(
        path: str | None, given: list[str], args: list[str], script: bytes
    ) -> Submission:
        cluster = options.values(options.of_script(script) + given).get("clusters", "")
        given, secrets = options.without_secrets(given)
        variables = clean_environment(environment) | secrets
        return Submission(path, given, args, os.getcwd(), environment=variables, cluster=cluster)

    for at, word in enumerate(words):
        if options.is_label(words, at):
            continue
        if word.partition("=")[0] == "--wrap":
            return submission(None, words, [], b""), None
        if script := _job_script_in(word):
            return submission(os.path.abspath(word), words[:at], words[at + 1 :], script), script
    raise HpcrunError(
        f"There is no job script in `{' '.join(words)}`: it must be a file that begins with #!. "
        "Write: hpcrun submit DIR -- [SBATCH_OPTIONS] JOB_SCRIPT [ARGS]"
    )


def _job_script_in(word: str) -> bytes | None:
    """The contents of the file that `word` names, or None if that is no job script.

    sbatch insists on `#!`, which tells the script from a file that is an option's value.
    """
    if word.startswith("-") or not os.path.isfile(word):
        return None
    with open(word, "rb") as file:
        return b"#!" + file.read() if file.read(2) == b"#!" else None


def submit(
    submission: Submission, script: Path, tag: str, is_first: bool, environment: Environment
) -> Receipt:
    """Run sbatch.

    After a `SchedulerError` that is not `certain`, the job may exist all the same.
    """
    given = options.without(submission.options, "quiet", "wait")
    ours = ["--parsable", f"--comment={tag}"]
    if submission.array_task is not None:
        ours.append(f"--array={submission.array_task}")
    if submission.cluster:
        ours.append(f"--clusters={submission.cluster}")
    if submission.request:
        ours.append(f"--begin={_BEGIN_AFTER_CHECK}")
    words = options.with_more(given if is_first else options.for_another_job(given), ours)
    if submission.script:
        words += [str(script), *submission.args]
    folder = submission.submitted_in or submission.cwd
    output = call("sbatch", *words, environment=environment, cwd=folder)
    if not (match := re.search(r"^(\d+)(?:;(\S+))?$", output, re.MULTILINE)):
        raise SchedulerError(f"sbatch printed no job id: {output.strip()}", certain=False)
    id = match[1]
    cluster = match[2] or submission.cluster
    differences = []
    if submission.request:
        differences = _check(id, submission, for_cluster(environment, cluster))
    return Receipt(id, cluster, differences)


def _check(id: str, submission: Submission, environment: Environment) -> list[str]:
    """Lets the job start, unless it asks for more than the original did.

    Returns its other differences.
    """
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
        raise AsksForMore(
            f"job {id} asked for more than the first ({'; '.join(more)}), and was cancelled"
        )
    with contextlib.suppress(SchedulerError):  # then the job starts a minute late
        quick_call("scontrol", "update", f"JobId={id}", "StartTime=now", environment=environment)
    return other
