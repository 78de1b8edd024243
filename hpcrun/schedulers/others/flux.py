"""Flux as an `Allocation`."""

import math
import os
import time

from hpcrun.schedulers.base import Job
from hpcrun.schedulers.others import in_ascii
from hpcrun.schedulers.others.base import OtherAllocation, count_in, not_understood

_NO_LIMIT_S = 2**32 - 1  # what `flux job timeleft` prints for a job that has none
_USUAL_KILL_TIMEOUT_S = 5.0


class Flux(OtherAllocation):
    """The job of a task of `flux run`, or of the script of `flux batch`.

    There is no `cpus` here, since Flux tells a job's CPUs only by its CPU affinity.
    """

    name = "Flux"
    may_be_nested = True

    def this_job(self) -> Job:
        id = self._environment.get("FLUX_JOB_ID") or self._environment["FLUX_ENCLOSING_ID"]
        return Job(in_ascii(id), 0)

    def is_on_this_node(self) -> bool:
        """Whether the socket through which the job reaches Flux is here. It is local to a node."""
        return os.path.exists(self._environment.get("FLUX_URI", "").removeprefix("local://"))

    def kill_wait_s(self) -> float:
        return _USUAL_KILL_TIMEOUT_S

    def ask_for_end(self) -> float:
        asked_at = time.time()
        answer = self._ask("flux", "job", "timeleft")
        left_s = count_in(answer.strip())
        if left_s is None:
            raise not_understood("the time left", answer)
        return math.inf if left_s >= _NO_LIMIT_S else asked_at + left_s
