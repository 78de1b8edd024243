"""HTCondor as an `Allocation`."""

import functools
import math

from hpcrun.model.settings import THREAD_VARIABLES
from hpcrun.schedulers.base import Job
from hpcrun.schedulers.others.base import OtherAllocation, count_in, not_understood

# HTCondor counts `AllowedExecuteDuration` from when the job's input files have arrived, and the
# job's attributes lack that time. So both limits are counted from the job's start, which can only
# put the end too early.
_LIMITS = ("AllowedJobDuration", "AllowedExecuteDuration")


class HTCondor(OtherAllocation):
    """Reads the job's attributes from the file that HTCondor writes as the job starts.

    It runs no command.
    """

    name = "HTCondor"
    may_be_nested = True

    def this_job(self) -> Job | None:
        cluster = self._count("ClusterId")
        process = self._count("ProcId")
        if cluster is None or process is None:
            return None
        return Job(f"{cluster}_{process}", 0)

    def is_on_this_node(self) -> bool:
        return bool(self._attributes)

    def cpus(self) -> int | None:
        return self._count("CpusProvisioned") or self._count("RequestCpus")

    def thread_variables(self) -> list[str]:
        """HTCondor sets these to the job's count of CPUs, so any other value is the user's."""
        return [
            name for name in THREAD_VARIABLES if self._environment.get(name) == str(self.cpus())
        ]

    def ask_for_end(self) -> float:
        limits = [self._needed_count(name) for name in _LIMITS if name.lower() in self._attributes]
        if not limits:
            return math.inf
        return self._needed_count("JobCurrentStartDate") + min(limits)

    @functools.cached_property
    def _attributes(self) -> dict[str, str]:
        """The job's attributes by lower-case name. HTCondor keeps the case that the user wrote."""
        lines = [line.partition(" = ") for line in self._file("_CONDOR_JOB_AD").splitlines()]
        return {name.lower(): value for name, _, value in lines}

    def _count(self, name: str) -> int | None:
        return count_in(self._attributes.get(name.lower()))

    def _needed_count(self, name: str) -> int:
        """An attribute that must be a plain number.

        Raises `SchedulerError` if it is missing or is an expression, which only HTCondor can work
        out.
        """
        count = self._count(name)
        if count is None:
            raise not_understood(name, self._attributes.get(name.lower(), ""))
        return count
