"""What the variables of PBS, LSF and Grid Engine say. hpcrun runs none of their commands by itself."""

import os
import re
from collections.abc import Mapping

_CPUS = ("NCPUS", "LSB_DJOB_NUMPROC", "NSLOTS")  # often no cpuset enforces them
_JOB_IDS = ("PBS_JOBID", "LSB_JOBID", "JOB_ID")


def cpus(environment: Mapping[str, str] = os.environ) -> int | None:
    return next((int(count) for name in _CPUS if (count := environment.get(name, "")).isdecimal()), None)


def job_number(environment: Mapping[str, str] = os.environ) -> str | None:
    return next((number_in(environment[name]) for name in _JOB_IDS if name in environment), None)


def number_in(text: str) -> str | None:
    """Of a job id, or of what a submit command prints: `12.server`, `Job <12> is submitted`, `Your job 12 (...)`."""
    found = re.search(r"\bjob(?:-array)? <?(\d+)", text, re.IGNORECASE) or re.search(
        r"^(\d+)(?=[.\[;]|$)", text, re.MULTILINE
    )
    return found and found[1]


def users_own(environment: Mapping[str, str] = os.environ) -> Mapping[str, str]:
    """PBS sets OMP_NUM_THREADS to all of the job's CPUs, which would give that many threads to every worker."""
    in_pbs = any(name.startswith("PBS_") for name in environment)
    if in_pbs and environment.get("OMP_NUM_THREADS") == environment.get("NCPUS"):
        return {name: value for name, value in environment.items() if name != "OMP_NUM_THREADS"}
    return environment
