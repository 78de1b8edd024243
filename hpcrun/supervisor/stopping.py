"""What is known of an attempt's end, and the verdict that it comes to."""

import copy
import math
from dataclasses import dataclass, field
from signal import SIGINT, Signals
from typing import NamedTuple

from hpcrun.ipc.messages import Exiting
from hpcrun.ipc.signals import WARNINGS, describe_exit
from hpcrun.model.endings import Reason, State
from hpcrun.model.settings import Options
from hpcrun.model.units import plural
from hpcrun.planning.deadline import Deadline

# A scheduler may signal an evaluation's processes before it signals us. An end that a signal could explain is
# therefore held this long, and is an interruption if one comes. In a job it is also held until the scheduler has been
# asked: a preemption signals the job's steps a whole grace time before it signals us.
HOLD_S = 0.5
_LONGEST_LEAD = 0.7  # as a share of the time limit
_WARNED_EARLY_S = 90.0  # Slurm may warn a minute before the time that was asked for


@dataclass
class Stop:
    """The time that is left, and why the attempt is stopping if it is. Only the `Attempt` changes it."""

    deadline: Deadline
    reason: Reason | None = None  # the first that came up, unless `hpcrun stop` followed
    too_many_errors: bool = False  # `--max-errors` was reached before any reason came up
    pause_at_once: bool = False  # evaluations pause at their next checkpoint, not at the last that fits
    signalled_at: float | None = None  # of the latest signal
    signal: Signals | None = None  # the latest
    signal_reaches_until: float = -math.inf  # a program whose end we hear of by then may have been ended by it
    # In a job: the scheduler has said that it had signalled nothing by the first time, and something by the second.
    cleared_until: float = math.inf
    programs_signalled_by: float = -math.inf
    had_ctrl_c: bool = False  # so that a second one ends it at once
    broken: str | None = None  # what has happened to the backend
    backend_failed: bool = False  # it is of no use, so another attempt would fare no better

    @classmethod
    def under(cls, options: Options) -> "Stop":
        return cls(Deadline(options.walltime_s or math.inf, options.grace_s, options.margin_s))

    def allow_for(self, number: Signals, arrived_at: float) -> None:
        if number == SIGINT and self.had_ctrl_c:
            self.deadline.allow(arrived_at, 0.0)
        elif number in WARNINGS:
            self.deadline.warn(arrived_at)
        else:
            self.deadline.terminate(arrived_at)
        self.had_ctrl_c |= number == SIGINT


class HangPlan(NamedTuple):
    """What is to be done without the core, while the file system keeps the driver from running."""

    stop_programs_at: float
    leave_at: float


def plan_for_hang(stop: Stop, untold: list[tuple[Signals, float]]) -> HangPlan:
    """`untold` are the signals that the core has yet to hear of."""
    stop = copy.deepcopy(stop)
    for number, arrived_at in untold:
        stop.allow_for(number, arrived_at)
    deadline, is_signalled = stop.deadline, bool(untold) or stop.signalled_at is not None
    return HangPlan(0.0 if is_signalled else deadline.cut_at - deadline.margin_s, deadline.leave_at)


@dataclass
class ScriptStatus:
    briefed: bool = False  # it runs only from then on
    waits_after: int | None = None  # it can do nothing until it has more outcomes than this
    replayed: tuple[int, int] | None = None  # how many of how many submissions, during a replay
    has_callbacks: bool = False
    callbacks_due_since: float | None = None  # when they were first seen to wait for nothing but the script
    exiting: Exiting | None = None
    killed: bool = False  # by us
    left_on_signal: bool = False  # after a handler of its own had run
    code: int | None = None


@dataclass
class JobStatus:
    """Of the batch job that the attempt runs in."""

    sets_limit: bool  # there is no `--walltime`
    questions: list[float] = field(default_factory=list)  # when each was asked that has yet to be answered
    answered: bool = False  # at least once
    ask_at: float = 0.0
    stopping: Reason | None = None  # why, by the scheduler's word
    warning_lead_s: float | None = None  # as it has asked for, until that warning has come

    def is_early_warning(self, limit: float, now: float) -> bool:
        """Whether a warning that comes now is the scheduler's own, with most of the job's time still ahead."""
        lead_s = self.warning_lead_s or 0.0
        return self.sets_limit and lead_s > _LONGEST_LEAD * limit and now < limit - now <= lead_s + _WARNED_EARLY_S


class Verdict(NamedTuple):
    state: State
    reason: Reason | None = None
    detail: str = ""


def own_verdict(script: ScriptStatus, stop: Stop) -> Verdict:
    """How the script's end looks if no signal is behind it. A suspension gets its reason from `verdict`."""
    if script.left_on_signal and not (script.exiting and script.exiting.state == State.DIVERGED):
        return Verdict(State.SUSPENDED)
    if exiting := script.exiting:
        if exiting.state != State.COMPLETE:
            return Verdict(State(exiting.state), Reason(exiting.reason) if exiting.reason else None, exiting.detail)
    elif stop.broken:
        if stop.backend_failed:
            return Verdict(State.FAILED, Reason.BACKEND, stop.broken)
        return Verdict(State.CRASHED, None, stop.broken)
    if script.killed:
        return Verdict(State.SUSPENDED)
    if code := script.code:
        detail = f"The script {describe_exit(code)}."
        return Verdict(State.CRASHED, None, detail) if code < 0 else Verdict(State.FAILED, Reason.SCRIPT, detail)
    return Verdict(State.COMPLETE)


def may_be_signal(script: ScriptStatus, own: Verdict) -> bool:
    """Whether a stop signal that reached the script first could explain its end. A true failure will come again."""
    return own.state in (State.CRASHED, State.FAILED) or script.left_on_signal


def verdict(script: ScriptStatus, stop: Stop, job: JobStatus | None, errors: int) -> Verdict:
    own = own_verdict(script, stop)
    if own.state is not State.SUSPENDED and not (stop.signalled_at is not None and may_be_signal(script, own)):
        return own
    if stop.reason is Reason.USER:
        return Verdict(State.SUSPENDED, Reason.USER)
    if stop.too_many_errors:
        return Verdict(State.ERRORED, None, f"Stopped after {plural(errors, 'error')}, as --max-errors asks.")
    unasked = Reason.SIGNAL if script.left_on_signal else Reason.WALLTIME
    return Verdict(State.SUSPENDED, (job and job.stopping) or stop.reason or unasked)
