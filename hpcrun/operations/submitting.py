"""`--sbatch`: write the job script for a command, and submit it."""

import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hpcrun import schedulers
from hpcrun.model.errors import HpcrunError
from hpcrun.model.settings import Options, Settings
from hpcrun.model.text import Say
from hpcrun.operations import attempt_settings, setup
from hpcrun.planning import resume as policy
from hpcrun.requeue import replacing
from hpcrun.runner import script_code
from hpcrun.schedulers.base import SchedulerError
from hpcrun.store import files
from hpcrun.store.layout import RunDirectory
from hpcrun.store.locations import normalise

# These typed options are for one attempt, so the job script drops them and has `--resume AUTO`. The
# first job gets the user's `--resume` with its ticket, and later ones do not.
_FOR_FIRST_JOB = ("--sbatch", "--resume")


def submit(
    run: RunDirectory,
    old: Settings | None,
    given: dict[str, Any],
    options: Options,
    check: Callable[[Settings | None, Options], None],
    say: Say,
) -> int:
    """Write the job script and submit it. Returns the exit code.

    Whatever a job of any size would refuse is refused here, before it waits in the queue.
    """
    assert options.job_request
    _refuse_what_must_not_repeat(options)
    policy.parse(options.resume, options.errored, options.unfinished)  # only to refuse a bad one
    if given.get("remote"):
        normalise(given["remote"])  # it refuses a password, which the job script would hold
    setup.check_directory(run, options)
    settings = attempt_settings.merge(old, given)
    if old or not given.get("remote"):  # else the job may find the run in its mirror
        check(old, options._replace(resume="AUTO"))
    setup.check_settings(run, settings, options)
    if settings.script and not settings.sweep and Path(settings.script).is_file():
        script_code.check_syntax(Path(settings.script))
        script_code.check(Path(settings.script), settings.record)

    scheduler = schedulers.find_queue_manager()
    command = _command_for_job(options.job_request.command_line, settings)
    name = re.sub(r"[^\w.-]", "_", run.root.name)
    script = scheduler.write_job_script(options.job_request.options, command, name, options.join)
    with tempfile.NamedTemporaryFile(prefix="hpcrun-", suffix=".sbatch") as trial:
        Path(trial.name).write_bytes(script.text)
        try:
            scheduler.check_submission([*script.options, trial.name])
        except SchedulerError as error:
            raise HpcrunError(f"{error}. Fix --sbatch, and give the command again.") from None

    run.create()
    path = run.root / "slurm" / ("leader.sbatch" if options.workers == 0 else "job.sbatch")
    files.make_folder(path.parent)
    files.replace(path, script.text)
    resume = None if options.resume in (None, "AUTO") else options.resume
    words = [*script.options, str(path)]
    try:
        if options.workers == 0:
            done = replacing.submit_leader(run, words)
        else:
            done = replacing.submit_or_replace(run, words, resume, say)
    except SchedulerError as error:
        raise HpcrunError(
            f"A request to Slurm has failed ({error}). See `hpcrun status {run}`, and try again."
        ) from None
    print(path)
    say(done)
    return 0


def _refuse_what_must_not_repeat(options: Options) -> None:
    repeated = {
        "--from-top": options.from_top,
        "--unfinished": options.unfinished,
        "--errored": options.errored,
        f"--resume {options.resume} in a leader's job": options.workers == 0
        and options.resume not in (None, "AUTO"),
        "--resume PROMPT": "PROMPT" in (options.resume or "").upper(),
    }
    for flag, is_given in repeated.items():
        if is_given:
            raise HpcrunError(
                f"{flag} is for one attempt that a person watches, and --sbatch would give it to "
                "every job. Leave one of them out. A policy of --resume is for the first job alone."
            )


def _command_for_job(typed: list[str], settings: Settings) -> list[str]:
    """The command that every job runs: the one that was typed, made to resume and requeue."""
    end = typed.index("--") if "--" in typed else len(typed)
    ours = []
    words = iter(typed[:end])
    for word in words:
        if word in _FOR_FIRST_JOB:
            next(words)  # its value
        elif word.partition("=")[0] not in _FOR_FIRST_JOB:
            ours.append(word)
    ours += ["--resume", "AUTO"]
    if "--requeue" not in ours and not settings.requeue_with:
        ours.append("--requeue")
    return [sys.executable, "-m", "hpcrun", *ours, *typed[end:]]
