"""What a leader and the jobs that join it tell each other.

Each message holds all that there is to say, and is sent again every second, so any may be lost.
"""

from enum import Enum
from typing import NamedTuple

from hpcrun.model.endings import Reason
from hpcrun.model.resources import Node
from hpcrun.model.units import seconds_in_environment

# A job draws a key each time that it joins. Its workers find the key in this variable.
KEY_VARIABLE = "HPCRUN_JOB_KEY"
LEADERS_KEY = ""  # that of the leader's own job
LEADERS_TOPIC = "leader"  # Dask's topic for events to the leader; a job's topic is its key
REPORT_S = 1.0  # a job reports at each change, and otherwise this often


def idle_s() -> float:
    """For how long a job stays with nothing to do."""
    return seconds_in_environment("HPCRUN_IDLE_SECONDS", 180)


class Leave(str, Enum):
    """Why a job is told to leave."""

    OUT_OF_TIME = "walltime"
    UNFIT = "unfit"  # it has run nothing: the waiting evaluations need more time or more room
    STOPPED = "signal"  # it has had a stop signal, and has drained
    IDLE = "idle"
    LOST = "lost"  # it was silent for too long. It may join anew.


class JobReport(NamedTuple):
    """A lender's state, sent to the leader. Times are spans, since the clocks may differ."""

    key: str
    name: str  # for people, as in "job 17"
    has_workers: bool
    age_s: float  # since it began to look for this leader
    cut_in_s: float | None  # until its evaluations must have ended, if it has an end
    margin_s: float
    signals: int  # how many stop signals it has had
    stop_reason: Reason | None
    answered: int  # the latest `JobOrder.question` for which it has asked its scheduler
    is_stopped: bool  # its scheduler says that it is stopping the job


class JobOrder(NamedTuple):
    """From the leader to a lender, which must go if `leave` is set.

    A new number in `question` has the lender ask its scheduler whether the job is being stopped.
    """

    key: str
    question: int
    leave: Leave | None


class NodeSlots(NamedTuple):
    """The slots on one node of the job with that key."""

    key: str
    slots: list[int]
    node: Node


JoiningMessage = JobReport | JobOrder
