"""How an attempt or a run stands, and why. The journal and `status --json` hold these values."""

from enum import Enum


class _Spelled(str, Enum):
    """Equal to its value and printed as it, so that a record's text needs no conversion."""

    __str__ = str.__str__
    __format__ = str.__format__  # type: ignore[assignment]


class State(_Spelled):
    COMPLETE = "complete"
    SUSPENDED = "suspended"
    ERRORED = "errored"
    DIVERGED = "diverged"
    FAILED = "failed"
    CRASHED = "crashed"
    # No attempt ends in these.
    RUNNING = "running"
    QUEUED = "queued"


class Reason(_Spelled):
    # Why it is suspended.
    WALLTIME = "walltime"
    SIGNAL = "signal"
    PREEMPTED = "preempted"
    REQUEUED = "requeued"
    CANCELLED = "cancelled"
    USER = "user"
    SKIPPED = "skipped"
    NO_PROGRESS = "no_progress"
    NOT_SUBMITTED = "not_submitted"
    # Why it has failed.
    SCRIPT = "script"
    STORAGE = "storage"
    BACKEND = "backend"
