"""The job script that `--sbatch` writes."""

import os
import shlex

from hpcrun.model.errors import HpcrunError
from hpcrun.model.units import parse_walltime
from hpcrun.schedulers.base import JobScript
from hpcrun.schedulers.slurm import options

_LEAD_S = 300  # how long before its end the job asks for a warning signal
_MOST_LEAD = 0.2  # the largest fraction of the time limit that this lead may be
_SLURM_WARNS_EARLY_S = 60  # Slurm may send the warning up to this much earlier than it was asked to


def write(given: str, command: list[str], name: str, has_many_jobs: bool) -> JobScript:
    """The job script that runs `command`, and the options to submit it with.

    `given` holds the user's options for sbatch, as one text. They go on the command line as well as
    in the script, since variables such as SBATCH_PARTITION override a script's options. The script
    lacks those that say when the first job may start.
    """
    words = _split(given)
    asked = options.values(words)
    if "array" in asked and not has_many_jobs:
        raise HpcrunError(
            "Every task of --array would be the same run. Add --join, or leave --array out."
        )
    if "B:" not in asked.get("signal", "B:").upper():
        raise HpcrunError(
            f"--signal={asked['signal']} would not reach hpcrun. Leave it out, or write "
            f"--signal=B:{asked['signal']}"
        )
    _, secrets = options.without_secrets(words)
    for variable in secrets:  # the error names the first, if there is any
        raise HpcrunError(
            f"--export would write the value of {variable} into the run. Set it in this shell, "
            "whose variables the job gets."
        )
    ours = [f"--job-name={name}", "--open-mode=append"]
    if "no-requeue" not in asked:
        ours.append("--requeue")
    if "signal" not in asked and (lead_s := _lead_s(asked.get("time"))):
        ours.append(f"--signal=B:USR1@{lead_s}")
    lasting = options.for_another_job(words)
    lines = [
        "#!/bin/bash",
        f"#SBATCH {shlex.join(ours)}",
        # The user's options, if there are any, come after ours, so that they override them.
        *[f"#SBATCH {shlex.join(lasting)}"] * bool(lasting),
        f"cd {shlex.quote(os.getcwd())} || exit",
        f"exec {shlex.join(command)}",
    ]
    return JobScript(os.fsencode("\n".join(lines) + "\n"), words)


def _split(given: str) -> list[str]:
    example = "as in --sbatch '--time=4:00:00 --cpus-per-task=8'"
    try:
        words = shlex.split(given)
    except ValueError as error:
        raise HpcrunError(f"--sbatch {given!r} cannot be split into words: {error}.") from None
    if words and not words[0].startswith("-"):
        raise HpcrunError(f"--sbatch takes sbatch's options, {example}, and {words[0]!r} is none.")
    for word in words:
        if not word.isprintable():  # a line end would let the rest of it run as a command
            raise HpcrunError(f"--sbatch has a control character in {word!r}. Leave that out.")
    return words


def _lead_s(limit: str | None) -> int | None:
    """How long before its end a job with this time limit is to be warned.

    None for a job so short that a warning could take most of it. hpcrun knows when the job ends
    even without one.
    """
    if limit is None:
        return _LEAD_S
    lead_s = int(min(_LEAD_S, _MOST_LEAD * parse_walltime(limit)))
    return lead_s if lead_s >= _SLURM_WARNS_EARLY_S else None
