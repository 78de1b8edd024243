"""What is known of an attempt's end, and the ending that is recorded for it."""

import copy
import math
from dataclasses import dataclass, field
from signal import SIGINT, Signals
from typing import NamedTuple

from hpcrun.ipc.messages import Exiting
from hpcrun.model.endings import Reason, State
from hpcrun.model.settings import Options
from hpcrun.model.units import plural
from hpcrun.planning.deadline import Deadline
from hpcrun.supervisor.core.attribution import Cause, Suspect
from hpcrun.system.signals import WARNINGS, describe_exit

# A warning is too early if the job has asked for it over this share of its limit before the end.
_LONGEST_LEAD = 0.7
_WARNED_EARLY_S = 90.0  # Slurm may warn a minute before the time that was asked for


@dataclass
class StopState:
    """The time that is left, and why the attempt is stopping. Only its owner changes it."""

    deadline: Deadline
    reason: Reason | None = None  # the first that came up, unless `hpcrun stop` followed
    too_many_errors: bool = False  # `--max-errors` was reached before any reason came up
    pause_at_once: bool = False  # pause at the next checkpoint, not the last that fits
    signalled_at: float | None = None  # when the latest signal came
    signal: Signals | None = None  # the latest
    had_ctrl_c: bool = False  # a second Ctrl-C ends the attempt at once
    broken: str | None = None  # what has happened to the backend
    backend_failed: bool = False  # it is of no use, so another attempt would fare no better

    @classmethod
    def under(cls, options: Options) -> "StopState":
        return cls(Deadline(options.walltime_s or math.inf, options.grace_s, options.margin_s))

    def take_limit(self, job: "JobStatus | None", limit: float | None) -> None:
        """Take the job's end as the deadline's limit, unless the user has given `--walltime`."""
        if job and job.sets_limit and limit is not None:
            self.deadline.limit = limit

    def allow_for(self, number: Signals, arrived_at: float) -> None:
        """Bring the deadline forward as this signal demands."""
        if number == SIGINT and self.had_ctrl_c:
            self.deadline.allow(arrived_at, 0.0)
        elif number in WARNINGS:
            self.deadline.warn(arrived_at)
        else:
            self.deadline.terminate(arrived_at)
        self.had_ctrl_c |= number == SIGINT


class HangPlan(NamedTuple):
    """What to do without the core, while the file system keeps the driver from running."""

    stop_programs_at: float
    leave_at: float


def plan_for_hang(stop: StopState, untold: list[tuple[Signals, float]]) -> HangPlan:
    """When the watchdog is to stop programs and to end the process, if the hang lasts.

    `untold` are the signals that the core has yet to hear of. After any signal, programs are
    stopped at once.
    """
    stop = copy.deepcopy(stop)
    for number, arrived_at in untold:
        stop.allow_for(number, arrived_at)
    deadline = stop.deadline
    if untold or stop.signalled_at is not None:
        return HangPlan(0.0, deadline.leave_at)
    return HangPlan(deadline.cut_at - deadline.margin_s, deadline.leave_at)


@dataclass
class ScriptStatus:
    """What the supervisor knows of the script's process."""

    has_config: bool = False  # it runs the user's code only from then on
    waits_after: int | None = None  # it can do nothing until it has more outcomes than this
    replayed: tuple[int, int] | None = None  # how many of how many submissions, during a replay
    has_callbacks: bool = False
    exiting: Exiting | None = None
    killed: bool = False  # by the supervisor
    left_on_signal: bool = False  # the script ended after its own handler had run
    attached_savers: int = 0  # the groups of attached processes that can pause at a checkpoint
    has_paused_ranks: bool = False  # its attached processes have been told to pause
    code: int | None = None  # its exit code, once it has exited


@dataclass
class JobStatus:
    """What the supervisor knows of the batch job that the attempt runs in."""

    sets_limit: bool  # the job's end is the deadline, since there is no `--walltime`
    questions: list[float] = field(default_factory=list)  # when each unanswered one was asked
    answered: bool = False  # the scheduler has answered at least once
    ask_at: float = 0.0  # when the scheduler is to be asked next
    stop_reason: Reason | None = None  # why the job is being stopped, as the scheduler says
    # How long before its end the job asked to be warned. None once an early warning has come.
    warning_lead_s: float | None = None

    def next_question_at(self, limit: float, now: float) -> float:
        """When to ask the scheduler again: soon at the start and near the end, else in 5 min."""
        return now + min(300.0, max(10.0, min(now, limit - now) / 2))

    def is_early_warning(self, limit: float, now: float) -> bool:
        """Whether a warning signal now is the one that the job asked for, and far too early."""
        lead_s = self.warning_lead_s or 0.0
        if not self.sets_limit or lead_s <= _LONGEST_LEAD * limit:
            return False
        left_s = limit - now
        return now < left_s <= lead_s + _WARNED_EARLY_S


class Ending(NamedTuple):
    state: State
    reason: Reason | None = None
    detail: str = ""


def scripts_ending(script: ScriptStatus, stop: StopState) -> Ending:
    """How the script's end looks if no signal is behind it.

    A suspension gets its reason from `attempts_ending`.
    """
    exiting = script.exiting
    has_diverged = exiting is not None and exiting.state is State.DIVERGED
    if (script.left_on_signal or script.has_paused_ranks) and not has_diverged:
        return Ending(State.SUSPENDED)
    if exiting and exiting.state is not State.COMPLETE:
        return Ending(exiting.state, exiting.reason, exiting.detail)
    if stop.broken and not exiting:
        if stop.backend_failed:
            return Ending(State.FAILED, Reason.BACKEND, stop.broken)
        return Ending(State.CRASHED, None, stop.broken)
    if script.killed:
        return Ending(State.SUSPENDED)
    if not script.code:
        return Ending(State.COMPLETE)
    detail = f"The script {describe_exit(script.code)}."
    if script.code < 0:
        return Ending(State.CRASHED, None, detail)
    return Ending(State.FAILED, Reason.SCRIPT, detail)


def suspect_in_exit(script: ScriptStatus, stop: StopState) -> Suspect | None:
    """How a stop signal that reached the script first could explain its end."""
    state = scripts_ending(script, stop).state
    if state is State.CRASHED or (script.left_on_signal and not stop.reason):
        return Suspect.SUDDEN_SCRIPT_EXIT
    if state is State.FAILED or script.left_on_signal:
        return Suspect.ORDINARY_SCRIPT_EXIT
    return None


def attempts_ending(
    script: ScriptStatus, cause: Cause | None, stop: StopState, job: JobStatus | None, errors: int
) -> Ending:
    """The ending for the journal. `cause` is that of the script's end."""
    own = scripts_ending(script, stop)
    if own.state is not State.SUSPENDED and cause is not Cause.STOP_SIGNAL:
        return own
    if stop.reason is Reason.USER:
        return Ending(State.SUSPENDED, Reason.USER)
    if stop.too_many_errors:
        return Ending(
            State.ERRORED, None, f"Stopped after {plural(errors, 'error')}, as --max-errors asks."
        )
    if job and job.stop_reason:
        return Ending(State.SUSPENDED, job.stop_reason)
    if stop.reason:
        return Ending(State.SUSPENDED, stop.reason)
    return Ending(State.SUSPENDED, Reason.SIGNAL if script.left_on_signal else Reason.WALLTIME)
