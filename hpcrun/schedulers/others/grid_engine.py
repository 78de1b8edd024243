"""Grid Engine as an `Allocation`."""

import math
import os
from pathlib import Path
from xml.etree import ElementTree

from hpcrun.schedulers.base import Job, SchedulerError
from hpcrun.schedulers.others.base import (
    OtherAllocation,
    count_in,
    is_this_host,
    not_understood,
    seconds_in,
    share_of_this_host,
)

_LIMITS = ("s_rt", "h_rt")
_LATEST_EPOCH_S = 10**11  # a later time is in milliseconds, as the commercial versions print it


class GridEngine(OtherAllocation):
    """Asks `qstat` for the time limits of the job and of its queue.

    The job ends at the earliest of them, since a kill follows even a soft limit.
    """

    name = "Grid Engine"

    def this_job(self) -> Job | None:
        number = count_in(self._environment.get("JOB_ID"))
        if number is None:
            return None
        return Job(f"{number}_{self._task}" if self._task else str(number), 0)

    def is_on_this_node(self) -> bool:
        """Whether the job's spool folder exists, and is this host's.

        Its path ends in HOST/active_jobs/JOB.TASK. Other hosts may see it too, so HOST is checked.
        """
        spool = Path(self._environment["SGE_JOB_SPOOL_DIR"])
        return is_this_host(spool.parent.parent.name) and os.path.isdir(spool)

    def cpus(self) -> int | None:
        """The job's CPUs on this host: the lesser of two counts, since either may be too high.

        `NSLOTS` counts Grid Engine's slots on all hosts. `PE_HOSTFILE` may be left from the job
        that submitted this one.
        """
        rows = [line.split() for line in self._file("PE_HOSTFILE").splitlines()]
        rows = [row for row in rows if len(row) > 1]
        shares = [(host, count_in(slots) or 0) for host, slots, *_ in rows]
        counts = (share_of_this_host(shares), count_in(self._environment.get("NSLOTS")))
        return min((count for count in counts if count), default=None)

    def ask_for_end(self) -> float:
        described = self._qstat("-j", self._environment["JOB_ID"])
        started = _start_of_task(described, self._task or 1)
        limit_s = _limit_of_job(described)
        try:
            limit_s = min(limit_s, self._ask_for_limit_of_queue())
        except SchedulerError:
            if limit_s == math.inf:
                raise
        return started + limit_s

    @property
    def _task(self) -> int | None:
        return count_in(self._environment.get("SGE_TASK_ID"))  # "undefined" outside an array

    def _ask_for_limit_of_queue(self) -> float:
        host = Path(self._environment["SGE_JOB_SPOOL_DIR"]).parent.parent.name
        queue = self._environment.get("QUEUE", "")
        listed = self._qstat("-F", ",".join(_LIMITS), "-q", f"{queue}@{host}")
        resources = _section(listed, "Queue-List").iterfind("resource")
        limits = [
            seconds_in(resource.text or "")
            for resource in resources
            if resource.get("name") in _LIMITS
        ]
        if not limits:
            raise SchedulerError(f"qstat shows no time limits for the queue {queue}")
        return min(limits)

    def _qstat(self, *arguments: str) -> str:
        folder = self._environment.get("SGE_BINARY_PATH")
        return self._ask("qstat", "-xml", *arguments, folder=folder)


def _start_of_task(described: str, number: int) -> float:
    for task in _section(described, "JB_ja_tasks"):
        started = count_in(task.findtext("JAT_start_time"))
        if started and count_in(task.findtext("JAT_task_number")) == number:
            return started / 1000 if started > _LATEST_EPOCH_S else started
    raise SchedulerError("qstat does not show the job as running")


def _limit_of_job(described: str) -> float:
    limits = [math.inf]
    for request in _section(described, "JB_hard_resource_list"):
        if request.findtext("CE_name") in _LIMITS:
            limits.append(seconds_in(request.findtext("CE_stringval", "")))
    return min(limits)


def _section(text: str, tag: str) -> ElementTree.Element:
    """The first element of that name, or an empty one.

    The whole text may be no valid XML, since qstat copies control characters from the job's
    variables into it.
    """
    inside = text.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0]
    try:
        return ElementTree.fromstring(f"<{tag}>{inside}</{tag}>")
    except (ElementTree.ParseError, ValueError):
        raise not_understood(f"qstat's {tag}", inside) from None
