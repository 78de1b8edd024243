"""OpenPBS and PBS Professional as an `Allocation`."""

import calendar
import contextlib
import functools
import math
import os
import re
import time

from hpcrun.schedulers.base import Job, SchedulerError
from hpcrun.schedulers.others.base import (
    OtherAllocation,
    count_in,
    not_understood,
    seconds_in,
    share_of_this_host,
)

_JOB_ID = re.compile(r"(\d+)(?:\[(\d+)\])?")
_CHUNK = re.compile(r"([^/]+)/\d+(?:\*(\d{1,9}))?")  # HOST/INDEX*CPUS
_USUAL_KILL_DELAY_S = 10.0


class Pbs(OtherAllocation):
    """Asks `qstat -f`. Its plain form is read, since old versions have no JSON."""

    name = "PBS"

    def this_job(self) -> Job | None:
        found = _JOB_ID.match(self._environment["PBS_JOBID"])
        if not found:
            return None
        number, task = found.groups()
        return Job(f"{number}_{task}" if task else number, restarts=0)

    def is_on_this_node(self) -> bool:
        """Whether the job's file of nodes is here, and is named after the job.

        Slurm sites that imitate PBS have such a file too, but under another name.
        """
        path = self._environment.get("PBS_NODEFILE", "")
        return os.path.basename(path) == self._environment["PBS_JOBID"] and os.path.exists(path)

    def cpus(self) -> int | None:
        """What qstat shows for this host, or else this host's MPI ranks times their threads.

        `NCPUS` alone is the threads of one rank, so it is 1 on a node of 128 ranks.
        """
        threads = count_in(self._environment.get("NCPUS"))
        is_one_of_several_tasks = self._environment.get("PBS_TASKNUM", "1") != "1"
        if is_one_of_several_tasks:  # pbsdsh or mpiexec has started this process
            return threads
        if cpus := _ask_for_cpus(tuple(self._environment.items())):
            return cpus
        if not threads:
            return None
        ranks = share_of_this_host([(host, 1) for host in self._file("PBS_NODEFILE").split()])
        return threads * (ranks or 1)

    def kill_wait_s(self) -> float:
        return _USUAL_KILL_DELAY_S

    def thread_variables(self) -> list[str]:
        """PBS sets `OMP_NUM_THREADS` to `NCPUS`, so any other value is the user's."""
        if self._environment.get("OMP_NUM_THREADS") == self._environment.get("NCPUS"):
            return ["OMP_NUM_THREADS"]
        return []

    def ask_for_end(self) -> float:
        attributes = self.attributes()
        if attributes.get("job_state") != "R":
            raise SchedulerError("qstat does not show the job as running")
        if "Resource_List.walltime" not in attributes:
            return math.inf
        started = attributes.get("stime", "")
        try:
            started_at = calendar.timegm(time.strptime(started))
        except ValueError:
            raise not_understood("the job's stime", started) from None
        return started_at + seconds_in(attributes["Resource_List.walltime"])

    def attributes(self) -> dict[str, str]:
        """What `qstat -f` says of the job.

        `TZ` is set because qstat prints times in its local time zone. It wraps a long value onto a
        next line that begins with a tab.
        """
        described = self._ask("qstat", "-f", self._environment["PBS_JOBID"], TZ="UTC0")
        attributes: dict[str, str] = {}
        for line in described.replace("\n\t", "").splitlines():
            name, _, value = line.strip().partition(" = ")
            # The first line of a name counts: the job's variables come later, and may hold any
            # text.
            attributes.setdefault(name, value)
        return attributes


@functools.cache
def _ask_for_cpus(environment: tuple[tuple[str, str], ...]) -> int | None:
    """The job's CPUs on this host, as qstat shows them. None if it cannot tell.

    The answer is cached, so that a server that hangs delays the attempt's start only once.
    """
    with contextlib.suppress(SchedulerError):
        return _cpus_on_this_host(Pbs(dict(environment)).attributes().get("exec_host", ""))
    return None


def _cpus_on_this_host(exec_host: str) -> int | None:
    shares = []
    for chunk in exec_host.split("+"):
        found = _CHUNK.fullmatch(chunk)
        if not found:
            raise not_understood("the job's exec_host", exec_host)
        host, cpus = found.groups()
        shares.append((host, int(cpus or 1)))
    return share_of_this_host(shares)
