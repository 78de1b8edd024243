"""LSF as an `Allocation`."""

import math
import re
import time

from hpcrun.schedulers.base import Job
from hpcrun.schedulers.others.base import (
    OtherAllocation,
    count_in,
    is_this_host,
    not_understood,
    share_of_this_host,
)

# The hours and minutes left, where L marks a limit. Another letter marks an estimate of the job's
# run time, which is no limit.
_TIME_LEFT = re.compile(r"(\d{1,9}):(\d{1,2}) L")
_USUAL_TERMINATE_INTERVAL_S = 10.0


class Lsf(OtherAllocation):
    """Asks `bjobs` for the time left, which LSF has already adjusted for the host's speed."""

    name = "LSF"

    def this_job(self) -> Job | None:
        number = count_in(self._environment["LSB_JOBID"])
        if number is None:
            return None
        return Job(f"{number}_{self._task}" if self._task else str(number), 0)

    def is_on_this_node(self) -> bool:
        return any(is_this_host(host) for host, _ in self._slots_of_hosts())

    def cpus(self) -> int | None:
        on_all_hosts = count_in(self._environment.get("LSB_DJOB_NUMPROC"))
        return share_of_this_host(self._slots_of_hosts()) or on_all_hosts

    def kill_wait_s(self) -> float:
        return _USUAL_TERMINATE_INTERVAL_S

    def ask_for_end(self) -> float:
        job = self._environment["LSB_JOBID"]
        if self._task:
            job += f"[{self._task}]"
        folder = self._environment.get("LSF_BINDIR")
        left = self._ask("bjobs", "-noheader", "-o", "time_left", job, folder=folder).strip()
        if left == "-":
            return math.inf
        found = _TIME_LEFT.fullmatch(left)
        if not found:
            raise not_understood("the time left", left)
        hours, minutes = found.groups()
        return time.time() + 3600 * int(hours) + 60 * int(minutes)

    @property
    def _task(self) -> int | None:
        return count_in(self._environment.get("LSB_JOBINDEX"))  # 0 outside an array

    def _slots_of_hosts(self) -> list[tuple[str, int]]:
        words = self._environment.get("LSB_MCPU_HOSTS", "").split()  # HOST SLOTS HOST SLOTS ...
        pairs = zip(words[::2], words[1::2], strict=False)
        return [(host, count_in(slots) or 0) for host, slots in pairs]
