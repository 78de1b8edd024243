"""The core of one attempt: events in, instructions out. It has no clock, and does no I/O."""

import math
from signal import Signals
from typing import NamedTuple

from hpcrun.ipc import messages as m
from hpcrun.ipc.signals import WARNINGS
from hpcrun.ipc.wire import Item
from hpcrun.model import records as r
from hpcrun.model.endings import Reason, State
from hpcrun.model.errors import StorageError
from hpcrun.model.facts import SAVES_TO
from hpcrun.model.resources import Node
from hpcrun.model.settings import Options, Settings
from hpcrun.model.units import format_duration, plural
from hpcrun.planning.allocator import Allocator
from hpcrun.planning.deadline import WARNING_GRACE_S
from hpcrun.planning.drain import Pace, Planner
from hpcrun.supervisor import events as e
from hpcrun.supervisor import instructions as i
from hpcrun.supervisor.dispatcher import Dispatcher
from hpcrun.supervisor.evaluations import Evaluations
from hpcrun.supervisor.own_work import OwnWork
from hpcrun.supervisor.phases import ATTEMPT_TRANSITIONS, AttemptPhase, InvalidState, Phase
from hpcrun.supervisor.stopping import HOLD_S, JobStatus, ScriptStatus, Stop, may_be_signal, own_verdict, verdict

_FIRST_ANSWER_S = 3.0  # the job's end is worth a short wait, not a long one
_LEAST_BETWEEN_QUESTIONS_S = 2.0  # however many outcomes wait for the scheduler's word
_WORKERLESS_S = 30.0
_STALL_S = 0.1  # a tick that is later than this shows that we could not run
_NAMED = 5
_CALLBACKS_S = 10.0
_CALLBACKS_ARE_DUE = (
    "All evaluations have ended, and the script has not let their callbacks run. If it is waiting for those, it will "
    "wait for ever: callbacks run only inside calls such as get(), result(), wait() and join(). Call one first, or "
    "leave that pool out with --adopt-only."
)
_AS_FROM_THE_SCRIPT = frozenset({m.Notice, m.Warn, m.StorageFailed, m.LimitReached})


class Terms(NamedTuple):
    """All that is settled before an attempt begins."""

    briefing: m.Briefing
    settings: Settings
    options: Options
    to_skip: frozenset[int] = frozenset()  # by the resume policy
    in_job: bool = False
    planned_limit: float | None = None  # the job's end, as far as it is known without asking
    warning_lead_s: float | None = None  # how long before that end the job has asked to be warned
    round_trip_s: float = 0.0  # to a worker and back
    tick_s: float = 0.1  # how often clocks are checked


class Attempt:
    """Decides when work may start, when the attempt stops, and how it has ended.

    Calls run one way: from here to the `Dispatcher`, from there to `Evaluations` and `Slots`, and on to the `Planner`.
    """

    def __init__(self, terms: Terms, recorder: i.Recorder, planner: Planner) -> None:
        """The `planner` knows the durations of earlier attempts."""
        options, settings = terms.options, terms.settings
        self.phase = AttemptPhase.STARTING
        self.step_at = 0.0  # the latest time for the next `Step`
        self.stop = Stop.under(options)
        self.script = ScriptStatus()
        self.own_work = OwnWork(recorder.state.facts.get("own save_s", 0.0))
        self.job = JobStatus(options.walltime_s is None, warning_lead_s=terms.warning_lead_s) if terms.in_job else None
        self.planner = planner
        self._instructions: list[i.Instruction] = []  # for the event at hand
        self._instruct = self._instructions.append
        self.evaluations = Evaluations(recorder, planner, settings, self._instruct)
        self.dispatcher = Dispatcher(self.evaluations, planner, settings, self.stop, self._instruct)
        self._terms, self._recorder = terms, recorder
        self._ticked_at = self._tick_at = 0.0  # when clocks were last checked, and are to be next
        self._complain_at = _WORKERLESS_S  # of having no workers
        self._exited_at = math.inf  # of the script
        self._left: tuple[int, float | None] = (0, None)  # evaluations held back, and core-seconds of work
        self.stop.cleared_until = -math.inf if self.job else math.inf
        self._set_limit(terms.planned_limit)
        planner.paces.update({kind: Pace(*pace) for kind, pace in recorder.state.facts.get("paces", {}).items()})
        if settings.metric or settings.stop_rules:
            from hpcrun.stop_rules import metric_names

            recorder.listeners.append(metric_names.watcher(settings, self._warn))

    def handle(self, event: e.Event, now: float) -> list[i.Instruction]:
        """Raises `StorageError` if the script or a worker could not write to the run."""
        if self.phase is AttemptPhase.ENDED and not isinstance(event, (e.Signalled, e.EndingTakes)):
            return []
        # These three come for every evaluation, and a `match` is slower.
        if type(event) is e.Step:
            self._step(now)
        elif type(event) is e.FromWorker:
            self._on_worker(event, now)
        elif type(event) is e.FromScript:
            for message in event.messages:
                self._on_script(message, now)
        else:
            self._on_rarer_event(event, now)
        instructions = self._instructions.copy()
        self._instructions.clear()
        return instructions

    def _on_rarer_event(self, event: e.Event, now: float) -> None:
        match event:
            case e.Signalled():
                self._on_signal(event.number, event.at, now)
            case e.EndingTakes():
                self.stop.deadline.ending_s = event.seconds
            case e.ReadAll():
                self.dispatcher.on_read_all(event.slot, event.as_of)
                self.step_at = now
            case e.SlotsChanged():
                self._on_slots(event.slots, now)
            case e.ScriptExited():
                # Nothing is cut before the next step, since outcomes may still be among what has arrived.
                self.script.code, self._exited_at, self.step_at = event.code, now, now
                self._on_script_exit(now)
            case e.OwnSavesFound():
                self._recorder.record(r.SavedItself(r.stamp(event.at)))
            case e.BackendBroke() if not (self.script.killed or self.script.exiting or self.script.code is not None):
                # The script is killed at the next step, and not here: its own end may be the cause, and about to come.
                self.stop.broken = self.stop.broken or event.why
                self.stop.backend_failed |= event.is_failure or not self.script.briefed
            case e.StopAsked() if self.stop.reason is not Reason.USER and self.phase is not AttemptPhase.ENDING:
                self.stop.reason, self.stop.pause_at_once = Reason.USER, True
                self.stop.deadline.allow(now, self.stop.deadline.grace_s, WARNING_GRACE_S)
                self._announce_drain("hpcrun stop", now)
            case e.JobAnswered() if job := self.job:
                self._on_job_answer(job, event, now)
            case e.KillWaitKnown():
                self.stop.deadline.kill_wait_s = event.seconds
            case e.CurvesRead():
                self.evaluations.judge = event.judge
                self._recorder.listeners.append(event.judge.apply)
            case e.WritingFailed():
                self._instructions.clear()  # of the event that it cut short
                self.planner.closed = True
                self._move(AttemptPhase.ENDED)

    def _on_worker(self, event: e.FromWorker, now: float) -> None:
        for message in event.messages:
            kind = type(message)
            if kind in _AS_FROM_THE_SCRIPT:
                self._on_script(message, now)
            else:
                self.dispatcher.on_message(event.slot, message, now)

    def _on_script(self, message: Item, now: float) -> None:
        match message:
            case m.Submit():
                self.script.waits_after = None
                if message.need and not self.planner.allocator:
                    self._mix_sizes()
                self.evaluations.submit(message, self._terms.to_skip)
            case (
                r.Observed()
                | r.Bound()
                | r.Handled()
                | r.Recalled()
                | r.Rewound()
                | r.Replaced()
                | r.Noted()
                | r.Sighted()
                | r.ScriptReported()
            ):
                self._recorder.record(message)
            case m.Waiting():
                self.script.waits_after = message.received
            case m.OpenPool():
                self.dispatcher.slots.open_pool(message)
            case m.ClosePool():
                self.dispatcher.close_pool(message.pool, now)
            case m.Cancel():
                self.script.waits_after = None
                self._instruct(
                    i.ToScript(m.Answer([id for id in message.ids if self._cancel(id, message.running, now)]))
                )
            case m.IsRunning():
                self._start_work(now)
                self._instruct(i.ToScript(m.Answer(message.id in self.planner.tries)))
            case m.AwaitJournal():
                self._instruct(i.ToScript(m.Answer(None)))
            case m.Reply():
                self.dispatcher.on_reply(message)
            case m.HasCallbacks():
                self.script.has_callbacks, self.script.callbacks_due_since = message.any, None
            case m.Notice():
                self._instruct(i.Say(message.text))
            case m.Warn():
                self._warn(message.text)
            case m.Replaying():
                self._on_replay(message, now)
            case m.SavesIn():
                self.stop.deadline.save_s = message.seconds
            case r.Checkpointed():
                self._recorder.record(message._replace(time=r.stamp(now)))
                self._instruct(i.SyncJournal())
            case m.MayPause():
                if pauses := self.own_work.should_pause(message, self.stop, now):
                    self._drain(None if self.stop.pause_at_once else Reason.WALLTIME)
                self._instruct(i.ToScript(m.Answer(pauses)))
            case m.Handling():
                self._on_handling(Signals[message.signal], now)
            case m.SavesTo():
                self._recorder.record(r.Sighted({SAVES_TO: message.folders}))
            case m.StorageFailed():
                raise StorageError(message.text)
            case m.LimitReached():
                self._on_rarer_event(e.BackendBroke(message.text), now)
            case m.Exiting():
                self._on_exiting(message, now)

    def _mix_sizes(self) -> None:
        allocator = Allocator([Node(*fields) for fields in self._terms.briefing.nodes])
        self.dispatcher.mix_sizes(allocator, self._terms.options.workers)
        self._recorder.record(r.Packed(allocator.cores))

    def _step(self, now: float) -> None:
        if self.script.code is not None:
            self._end_when_sure(now)
            return
        planner, ticking = self.planner, now >= self._tick_at
        if ticking or self.job:
            planner.cut_at = self.stop.deadline.cut_at
        if planner.cut_at < math.inf:
            planner.learn(now)
        if ticking:
            self._tick(now)
        self.step_at = self._tick_at
        if self.phase is AttemptPhase.STARTING and self.script.briefed and self._knows_limit(now):
            self._move(AttemptPhase.RUNNING)
        self._start_work(now)
        if (
            self.phase in (AttemptPhase.RUNNING, AttemptPhase.DRAINING)
            and self.script.waits_after == self.evaluations.delivered
        ):
            self._drain_if_stuck()
        if self.phase is AttemptPhase.DRAINING and not self.dispatcher.busy:
            self._move(AttemptPhase.STOPPING)
            if self.script.briefed:
                self._instruct(i.ToScript(m.Stop()))
            else:
                self._kill_script()
        if self.stop.broken:
            self._kill_script()

    def _tick(self, now: float) -> None:
        if (late_s := now - self._ticked_at - self._terms.tick_s) > _STALL_S:
            self.dispatcher.excuse(late_s, now)
        if late_s > self._terms.tick_s / 5 and self._ticked_at < self.stop.signal_reaches_until:
            self.stop.signal_reaches_until += now - self._ticked_at  # we hear late of what has ended meanwhile
        self._ticked_at = now
        self._tick_at, deadline = now + self._terms.tick_s, self.stop.deadline
        self.dispatcher.check_clocks(now)
        if self.dispatcher.has_stopped_a_program:
            self._drain()
        if (job := self.job) and not job.questions:
            held, cleared = self.evaluations.held, self.stop.cleared_until
            if now >= job.ask_at or (
                held and held[-1].ended_at > cleared and now >= cleared + _LEAST_BETWEEN_QUESTIONS_S
            ):
                self._ask_scheduler(job, now)
        if not self.dispatcher.slots.numbers and now > self._complain_at:
            self._complain_at = now + max(_WORKERLESS_S, now)
            backend = self._terms.settings.backend
            self._instruct(i.Say(f"Warning: the {backend} cluster has no workers for this run. Waiting."))
        self._mind_callbacks(now)
        if self.script.briefed and not (self.evaluations.by_id or self.script.exiting or self.script.replayed):
            self._tell_script_to_save(now)
        if now >= deadline.cut_at or self.planner.should_give_up(now):
            self._drain(Reason.WALLTIME)
            self.dispatcher.cut_all(now, let_programs_save=now < deadline.cut_at)
        if now >= deadline.kill_at - deadline.margin_s / 2:
            self._kill_script()

    def _tell_script_to_save(self, now: float) -> None:
        if self.own_work.should_tell(self.stop, now):
            self._instruct(i.SignalScript(self.stop.signal or Signals[self._terms.settings.stop_signal]))

    def _on_handling(self, number: Signals, now: float) -> None:
        self.own_work.on_handling(number, now)
        if self.own_work.tell_at and not self.stop.pause_at_once:  # we have told it, since the deadline is near
            self._drain(Reason.WALLTIME)

    def _on_script_exit(self, now: float) -> None:
        script, own_work, state = self.script, self.own_work, self._recorder.state
        if own_work.handled_at is not None and now < own_work.stopping_until:
            script.left_on_signal = True
            # One that we had to kill was still saving, and needs longer than it got.
            self._recorder.record(r.Sighted({"own save_s": (now - own_work.handled_at) * (1 + script.killed)}))
        if own_verdict(script, self.stop).state in (State.SUSPENDED, State.CRASHED) or self.stop.signal:
            has_no_other_means = not (state.statuses or state.checkpoints)
            if not state.attempts[-1].progressed and (script.left_on_signal or has_no_other_means):
                self._instruct(i.LookForOwnSaves())

    def _mind_callbacks(self, now: float) -> None:
        script = self.script
        if not script.has_callbacks or self.evaluations.by_id or script.replayed:
            script.callbacks_due_since = None
        elif script.callbacks_due_since is None:
            script.callbacks_due_since = now
        elif now > script.callbacks_due_since + _CALLBACKS_S:
            script.callbacks_due_since = math.inf
            self._instruct(i.Say(_CALLBACKS_ARE_DUE))

    def _start_work(self, now: float) -> None:
        self._count_errors()
        if self.phase is AttemptPhase.RUNNING:
            self.dispatcher.start_work(now, self._terms.round_trip_s)

    def _count_errors(self) -> None:
        most_errors, stop = self._terms.settings.max_errors, self.stop
        if most_errors is not None and self.evaluations.errors >= max(1, most_errors):
            stop.too_many_errors |= stop.reason is None
            stop.pause_at_once = True
            self._drain()

    def _drain_if_stuck(self) -> None:
        """The script waits. If nothing runs although there are workers, it waits for what this attempt will not do."""
        if self.dispatcher.slots.numbers and not self.dispatcher.busy and self.evaluations.by_id:
            self._drain(Reason.WALLTIME if self.planner.has_waiting else Reason.SKIPPED)

    def _cancel(self, id: int, even_if_started: bool, now: float) -> bool:
        evaluation = self.evaluations.by_id.get(id)
        if evaluation is None or not (even_if_started or evaluation.phase in (Phase.WAITING, Phase.SKIPPED)):
            return False
        self.dispatcher.withdraw(evaluation, now)
        self._recorder.record(r.Cancelled(id, r.stamp(now)))
        return True

    def _on_slots(self, numbers: list[int], now: float) -> None:
        self.dispatcher.slots.numbers, self._complain_at = numbers, now + _WORKERLESS_S
        if numbers and not self.script.briefed:  # it starts only now, since its loop may be sized by the workers
            self.script.briefed = True
            self._instruct(i.ToScript(self._terms.briefing._replace(workers=len(numbers))))
        if numbers and len(numbers) != self.planner.workers:
            self.planner.workers = len(numbers)
            self._recorder.record(r.Resized(len(numbers)))
            self._instruct(i.ToScript(m.Seats(numbers)))

    def _on_job_answer(self, job: JobStatus, answer: e.JobAnswered, now: float) -> None:
        # Answers can overtake each other, and each is at least as new as the oldest question. Where the scheduler
        # could not be reached, results are taken as they are: they cannot wait for ever.
        self.stop.cleared_until = job.questions.pop(0)
        if answer.stopping:  # the first such answer tells of a signal, as does any after one to us
            signalled_by = self.stop.signalled_at if job.stopping else now
            self.stop.programs_signalled_by = max(self.stop.programs_signalled_by, signalled_by or 0.0)
        job.answered, job.stopping = True, answer.stopping or job.stopping
        self._set_limit(answer.limit)
        # Soon at first and near the end, and every five minutes in between.
        job.ask_at = now + min(300.0, max(10.0, min(now, self.stop.deadline.limit - now) / 2))

    def _on_signal(self, number: Signals, arrived_at: float, now: float) -> None:
        stop, deadline = self.stop, self.stop.deadline
        if self.job and number in WARNINGS and self.job.is_early_warning(deadline.limit, now):
            self._pass_over_warning(self.job, number, now)
            return
        stop.allow_for(number, arrived_at)
        if self.phase is AttemptPhase.ENDED:  # it can still shorten the last upload
            return
        self._recorder.record(r.Signalled(r.stamp(now), number.name))
        if self.job:
            self._ask_scheduler(self.job, now)
        self._count_errors()  # those that came before the signal
        has_limit = deadline.limit < math.inf if self.job else self._terms.settings.requeue_with
        self._drain(Reason.WALLTIME if has_limit and number in WARNINGS else Reason.SIGNAL)
        stop.signalled_at, stop.pause_at_once, self._tick_at = now, True, now
        stop.signal, stop.signal_reaches_until = number, now + HOLD_S
        self._announce_drain(number.name, now)

    def _pass_over_warning(self, job: JobStatus, number: Signals, now: float) -> None:
        job.warning_lead_s = None
        self._ask_scheduler(job, now)  # a site may send the same signal at a preemption
        left = format_duration(self.stop.deadline.limit - now)
        self._instruct(i.Say(f"{number.name} came with {left} left, which is most of the job's time, so work goes on."))

    def _on_replay(self, progress: m.Replaying, now: float) -> None:
        if progress.done >= progress.total and self.script.replayed and now > self.stop.deadline.limit / 10:
            text = (
                f"Replay took {format_duration(now)}, over a tenth of the time limit. "
                "With hpcrun.restore and hpcrun.checkpoint it would start near the end."
            )
            self._instruct(i.Say(text))
        self.script.replayed = (progress.done, progress.total) if progress.done < progress.total else None

    def _on_exiting(self, message: m.Exiting, now: float) -> None:
        self.script.exiting, planner, deadline = message, self.planner, self.stop.deadline
        self._drain()
        self.dispatcher.cut_all(now)
        if message.state in (State.SUSPENDED, State.DIVERGED):  # the script may swallow that, and never end
            deadline.allow(now, WARNING_GRACE_S)
        # What is left is counted now, while the script's pools are open and the planner still has their evaluations.
        if planner.has_waiting:
            planner.learn(now)
        summary = self._recorder.state.attempts[-1]
        self._left = max(0, planner.waiting - summary.paused - summary.cut), planner.work_left_s()
        ran_out_of_time = self.stop.reason is Reason.WALLTIME and self.stop.signalled_at is None
        if ran_out_of_time and (ids := [evaluation.id for evaluation in planner.too_long(now)]):
            self._instruct(i.Say(_may_never_fit(ids, deadline.limit, planner.mode)))

    def _end_when_sure(self, now: float) -> None:
        if self.phase is not AttemptPhase.ENDING:
            self._drain()
            self.dispatcher.cut_all(now)
            self._move(AttemptPhase.ENDING)
        stop, job, deadline = self.stop, self.job, self.stop.deadline
        own, final = own_verdict(self.script, stop), verdict(self.script, stop, job, self.evaluations.errors)
        wait_until = now
        may_get_signal = stop.signalled_at is None and not (self.script.left_on_signal and stop.reason)
        if may_get_signal and own.state is not State.FAILED and may_be_signal(self.script, own):
            wait_until = self._exited_at + HOLD_S
        elif job and job.questions and final.state is State.SUSPENDED and final.reason is not Reason.USER:
            wait_until = max(self._exited_at, stop.signalled_at or 0.0) + deadline.margin_s / 2
        self.step_at = min(wait_until, deadline.leave_at)
        if now >= self.step_at:
            if paces := self.planner.paces:  # durations are in the journal already
                self._recorder.record(r.Sighted({"paces": {kind: list(pace) for kind, pace in paces.items()}}))
            held_back, work_left_s = self._left
            self._recorder.record(
                r.Ended(r.stamp(now), final.state, final.reason, final.detail, held_back, work_left_s)
            )
            self._move(AttemptPhase.ENDED)

    def _drain(self, reason: Reason | None = None) -> None:
        """From here on nothing starts."""
        self.stop.reason = self.stop.reason or reason
        if self.phase < AttemptPhase.DRAINING:
            self.planner.closed = True
            self._move(AttemptPhase.DRAINING)

    def _announce_drain(self, cause: str, now: float) -> None:
        self._drain()
        left = format_duration(max(0.0, self.stop.deadline.cut_at - now))
        again = " Press Ctrl-C again to stop at once." if cause == "SIGINT" and left != "0s" else ""
        running = len(self.planner.tries)
        self._instruct(i.Say(f"{cause}: nothing new starts. {running} running, up to {left} for them.{again}"))

    def _knows_limit(self, now: float) -> bool:
        return not self.job or self.job.answered or not self.job.sets_limit or now > _FIRST_ANSWER_S

    def _set_limit(self, limit: float | None) -> None:
        if self.job and self.job.sets_limit and limit is not None:
            self.stop.deadline.limit = limit

    def _ask_scheduler(self, job: JobStatus, now: float) -> None:
        job.questions.append(now)
        self._instruct(i.AskScheduler())

    def _kill_script(self) -> None:
        if not self.script.killed:
            self.script.killed = True
            self._instruct(i.KillScript())

    def _warn(self, text: str) -> None:
        if text not in self._recorder.state.warnings:
            self._recorder.record(r.Noted(text))
            self._instruct(i.Say(f"Warning: {text}"))

    def _move(self, phase: AttemptPhase) -> None:
        if phase not in ATTEMPT_TRANSITIONS[self.phase]:
            raise InvalidState(f"An attempt cannot go from {self.phase.name} to {phase.name}")
        self.phase = phase


def _may_never_fit(ids: list[int], limit_s: float, mode: str) -> str:
    named = ", ".join(map(str, ids[:_NAMED])) + ", ..." * (len(ids) > _NAMED)
    anyway = " --drain auto would try anyway." if mode == "strict" else ""
    return (
        f"{plural(len(ids), 'evaluation')} ({named}) may never fit {format_duration(limit_s)}. "
        f"Ask for more time, or call hpcrun.checkpoint inside the function.{anyway}"
    )
