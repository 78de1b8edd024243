"""From the script's end to the attempt's last record."""

import math
import shlex
from dataclasses import dataclass

from hpcrun.model import facts
from hpcrun.model import records as r
from hpcrun.model.endings import Reason, State
from hpcrun.model.text import first_few
from hpcrun.model.units import format_duration, plural
from hpcrun.supervisor.core.announcer import Announcer
from hpcrun.supervisor.core.attached import Attachments
from hpcrun.supervisor.core.attribution import HOLD_S, Case, Cause
from hpcrun.supervisor.core.cluster import WorkingJob
from hpcrun.supervisor.core.evaluations import Evaluations
from hpcrun.supervisor.core.instructions import Instruct, LookForOwnSaves, Recorder
from hpcrun.supervisor.core.leader import Leader
from hpcrun.supervisor.core.long_job import LongJobStopPolicy
from hpcrun.supervisor.core.stop_state import (
    Ending,
    JobStatus,
    ScriptStatus,
    attempts_ending,
    scripts_ending,
    suspect_in_exit,
)
from hpcrun.supervisor.core.terms import AttemptTerms

_MOST_NAMED = 5
_CHANGE_IS_COSTLY = (
    "Every job drains when the leader's time is up, and that has cost over a tenth of the "
    "core-time. To have a leader that lasts, run this in a login shell or in a small, long job: "
    "hpcrun resume {} --join --workers 0"
)


@dataclass(kw_only=True, eq=False)
class Conclusion:
    """Decides how the attempt has ended, and records that with what the next one needs to know."""

    terms: AttemptTerms
    recorder: Recorder
    instruct: Instruct
    announcer: Announcer
    script: ScriptStatus
    job: JobStatus | None
    own: WorkingJob  # it holds the attempt's planner, signals and stop
    long_job: LongJobStopPolicy
    evaluations: Evaluations
    attachments: Attachments
    leader: Leader

    _script_exited_at: float = math.inf
    _held_back: int = 0  # evaluations that never started
    _work_left_s: float | None = None  # in core-seconds

    def count_what_is_left(self, now: float) -> None:
        """Count the work that waits, for the last record, and name what may never fit the limit.

        Call it while the script's pools are open, and the planner still has their evaluations.
        """
        planner = self.own.planner
        stop = self.own.attempts_stop
        if planner.has_waiting:
            planner.learn(now)
        summary = self.recorder.state.attempts[-1]
        self._held_back = max(0, planner.waiting - summary.paused - summary.cut)
        self._work_left_s = planner.work_left_s()
        ran_out_of_time = stop.reason is Reason.WALLTIME and stop.signalled_at is None
        if ran_out_of_time and (too_long := planner.too_long(now)):
            ids = [evaluation.id for evaluation in too_long]
            self.announcer.say(_may_never_fit(ids, stop.deadline.limit, planner.mode))

    def on_script_exit(self, code: int, now: float) -> None:
        """Note the exit. Record how long a handler took to save, and look for unrecorded saves."""
        script = self.script
        script.code = code
        self._script_exited_at = now
        if self.long_job.handled_at is not None and now < self.long_job.stopping_until:
            script.left_on_signal = True
            save_s = now - self.long_job.handled_at
            if script.killed:  # it was still saving, and needs longer than it got
                save_s *= 2
            self.recorder.record(facts.HANDLER_SAVE_S.record(save_s))
        if self._may_have_saved_unseen():
            self.instruct(LookForOwnSaves())

    def _may_have_saved_unseen(self) -> bool:
        """Whether the script was cut short with no progress on record, and may save by itself."""
        state = self.recorder.state
        stop = self.own.attempts_stop
        ending = scripts_ending(self.script, stop)
        was_cut_short = ending.state in (State.SUSPENDED, State.CRASHED) or stop.signal
        if not was_cut_short or state.attempts[-1].progressed:
            return False
        uses_hpcruns_records = state.statuses or state.checkpoints or state.attached
        return self.script.left_on_signal or not uses_hpcruns_records

    def ending_so_far(self, now: float) -> tuple[Ending, float]:
        """The ending as it looks now, and until when to wait for news that could change it."""
        stop = self.own.attempts_stop
        exited_at = self._script_exited_at
        cause: Cause | None = Cause.OWN
        if suspect := suspect_in_exit(self.script, stop):
            cause = self.own.attribution.cause(Case(suspect, 0.0, exited_at), exited_at)
        ending = attempts_ending(self.script, cause, stop, self.job, self.evaluations.errors)

        scheduler_may_know_why = (
            ending.state is State.SUSPENDED and ending.reason is not Reason.USER
        )
        if cause is None:  # a signal may yet come
            wait_until = exited_at + HOLD_S
        elif scheduler_may_know_why and self.job and self.job.questions:
            wait_until = max(exited_at, stop.signalled_at or 0.0) + stop.deadline.margin_s / 2
        else:
            wait_until = now
        return ending, min(wait_until, stop.deadline.leave_at)

    def record(self, ending: Ending, now: float) -> None:
        """Write the attempt's last records, and give the warnings that its ending calls for."""
        self.announcer.keep_advice()
        has_started_over = self.recorder.state.attempts[-1].set_aside
        if ending.state is State.COMPLETE and self._is_long_job() and not has_started_over:
            self.recorder.record(r.SavedItself(r.stamp(now)))  # so that no time counts as lost
        if ending.state is State.COMPLETE and self.attachments.has_lost_scripts_process:
            self.announcer.warn(
                "A process of the script was killed before its end, and the script has gone on "
                "without it. A resume lets it go on from its checkpoint."
            )
        if ending.reason is Reason.WALLTIME and self.leader.is_change_costly(now):
            self.announcer.warn(_CHANGE_IS_COSTLY.format(shlex.quote(self.terms.config.root)))
        if paces := self.own.planner.paces:  # durations need no such fact: the journal has them
            self.recorder.record(facts.PACES.record(dict(paces)))
        self.recorder.record(r.Ended(r.stamp(now), *ending, self._held_back, self._work_left_s))

    def _is_long_job(self) -> bool:
        """Whether the script has ever saved work of its own, and has no evaluations."""
        state = self.recorder.state
        return not state.statuses and any(attempt.progressed for attempt in state.attempts)


def _may_never_fit(ids: list[int], limit_s: float, mode: str) -> str:
    named = first_few(ids, _MOST_NAMED)
    anyway = " --drain auto would try anyway." if mode == "strict" else ""
    return (
        f"{plural(len(ids), 'evaluation')} ({named}) may never fit {format_duration(limit_s)}. "
        f"Ask for more time, or have them save as they go (in Python, with hpcrun.loop).{anyway}"
    )
