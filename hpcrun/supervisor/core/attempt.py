"""The core of one attempt: events in, instructions out. It has no clock, and does no I/O."""

import math
import shlex
from signal import SIGALRM, SIGHUP, Signals

from hpcrun.ipc import messages as m
from hpcrun.ipc.attaching import Attach, IsStopping
from hpcrun.ipc.wire import Item
from hpcrun.model import facts
from hpcrun.model import records as r
from hpcrun.model.endings import Reason, State
from hpcrun.model.errors import StorageError
from hpcrun.model.units import format_duration
from hpcrun.planning.allocator import Allocator
from hpcrun.planning.deadline import WARNING_GRACE_S
from hpcrun.planning.planner import Pace, Planner
from hpcrun.supervisor.core import events as e
from hpcrun.supervisor.core import instructions as i
from hpcrun.supervisor.core.announcer import Announcer
from hpcrun.supervisor.core.attached import Attachments
from hpcrun.supervisor.core.attribution import SignalAttribution
from hpcrun.supervisor.core.cluster import Cluster, WorkingJob
from hpcrun.supervisor.core.conclusion import Conclusion
from hpcrun.supervisor.core.dispatcher import Dispatcher
from hpcrun.supervisor.core.evaluations import Evaluations
from hpcrun.supervisor.core.job_watch import JobWatch
from hpcrun.supervisor.core.leader import Leader
from hpcrun.supervisor.core.long_job import LongJobStopPolicy
from hpcrun.supervisor.core.owners import ScriptOwner, TryOwner
from hpcrun.supervisor.core.phases import (
    ATTEMPT_TRANSITIONS,
    AttemptPhase,
    InFlight,
    InvalidState,
    Phase,
)
from hpcrun.supervisor.core.stop_state import (
    ScriptStatus,
    StopState,
)
from hpcrun.supervisor.core.terms import AttemptTerms

_STALL_S = 0.1  # a tick that is later than this shows that the supervisor could not run
# These messages mean the same from a worker as from the script.
_AS_FROM_THE_SCRIPT = frozenset(
    {m.Notice, m.Warn, m.StorageFailed, m.LimitReached, r.SearchCutShort}
)
# The script's records that go into the journal as they are.
_PLAIN_RECORDS = (
    r.Observed,
    r.Bound,
    r.Handled,
    r.StageBegan,
    r.Noted,
    r.Sighted,
    r.ScriptReported,
    r.SearchCutShort,
)


class Attempt:
    """Decides when work may start and when the attempt stops, and passes each event to its part.

    Calls run one way: from here to the `Dispatcher`, from there to `Evaluations` and `Slots`, and
    on to the `Planner`.
    """

    def __init__(self, terms: AttemptTerms, recorder: i.Recorder, planner: Planner) -> None:
        """The `planner` knows the durations of earlier attempts."""
        settings = terms.settings
        known = recorder.state.facts
        self._terms = terms
        self.recorder = recorder
        self._instructions: list[i.Instruction] = []  # what the event at hand has led to
        self._instruct = self._instructions.append
        self._announcer = Announcer(terms, recorder, self._instruct)

        self.phase = AttemptPhase.STARTING
        self.decide_at = 0.0  # the latest time for the next `Decide`
        self.stop = StopState.under(terms.options)
        self.script = ScriptStatus()

        self.planner = planner
        planner.allocator = Allocator(terms.config.nodes or ())
        for kind, pace in (facts.PACES.read(known) or {}).items():
            planner.paces[kind] = Pace(*pace)
        self.long_job = LongJobStopPolicy(facts.HANDLER_SAVE_S.read(known) or 0.0)
        self.attribution = SignalAttribution(terms.signals_are_explained)
        self._job_watch = JobWatch(terms, self.stop, self.attribution, self._instruct)
        self.job = self._job_watch.job
        self.cluster = Cluster(
            WorkingJob(0, planner, self.attribution, self.stop), terms.options.join
        )
        self.evaluations = Evaluations(
            recorder,
            self.cluster,
            settings,
            self._instruct,
            self._announcer.warn,
            shlex.quote(terms.config.root),
        )
        self.dispatcher = Dispatcher(self.evaluations, self.cluster, settings, self._instruct)
        self.leader = Leader(
            self.cluster,
            self.dispatcher,
            self.evaluations,
            recorder,
            self._instruct,
            self._announcer.warn,
            terms.job_name,
            terms.idle_s,
            settings.max_stalls,
        )

        script_owner = ScriptOwner(
            self.script,
            recorder,
            self._instruct,
            terms.config.from_top,
            self._may_pause,
            self._kill_script,
        )
        self.attachments = Attachments(
            terms.config,
            self.dispatcher,
            self.evaluations,
            script_owner,
            self._owner_of,
            self._instruct,
            self._announcer.warn,
        )

        self._conclusion = Conclusion(
            terms=terms,
            recorder=recorder,
            instruct=self._instruct,
            announcer=self._announcer,
            script=self.script,
            job=self.job,
            own=self.cluster.own,
            long_job=self.long_job,
            evaluations=self.evaluations,
            attachments=self.attachments,
            leader=self.leader,
        )

        self._workers = planner.workers  # how many the journal and the script know of
        self._ticked_at = 0.0  # when clocks were last checked
        self._tick_at = 0.0  # when they are to be checked next
        if settings.metric or settings.stop_rules:
            from hpcrun.stop_rules import metric_names

            recorder.listeners.append(metric_names.watcher(settings, self._announcer.warn))
        # The resume policy may have set checkpoints aside before the attempt began.
        self._announcer.say_what_was_set_aside()

    def handle(self, event: e.Event, now: float) -> list[i.Instruction]:
        """Take in one event, and return the instructions that follow from it.

        Raises `StorageError` if the script or a worker could not write to the run.
        """
        if self.phase is AttemptPhase.ENDED and type(event) not in (e.SignalArrived, e.EndingTakes):
            return []  # a signal and `EndingTakes` still change the time left for the mirror
        # These three events come for every evaluation, and a `match` is slower.
        if type(event) is e.Decide:
            self._decide(now)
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
            case e.SignalArrived():
                self._on_signal(event.number, event.at, now)
            case e.FromAttached():
                for message in event.messages:
                    self._on_attached(event.link, message, now)
            case e.AttachedClosed():
                self.attachments.on_closed(event.link, now)
            case e.EndingTakes():
                self.stop.deadline.ending_s = event.seconds
            case e.ReadAll():
                self.dispatcher.on_read_all(event.slot, event.as_of)
                self.decide_at = now
            case e.SlotsChanged():
                self._on_slots(event, now)
            case e.FromJob():
                self.leader.on_report(event.report, now)
                self._follow_slots(now)
            case e.ScriptExited():
                # Nothing is cut before the next `Decide`: outcomes may be among what has arrived.
                self.decide_at = now
                self._conclusion.on_script_exit(event.code, now)
            case e.OwnSavesFound():
                self.recorder.record(r.SavedItself(r.stamp(event.at)))
            case e.BackendBroke():
                self._on_backend_broken(event.why, event.is_failure)
            case e.StopAsked():
                self._on_stop_asked(now)
            case e.JobAnswered():
                self._job_watch.on_answer(event, now)
            case e.KillWaitKnown():
                self.stop.deadline.kill_wait_s = event.seconds
            case e.CurvesRead():
                self.evaluations.judge = event.judge
                self.recorder.listeners.append(event.judge.apply)
            case e.WritingFailed():
                # Drop what is left from the event that the failure has cut short.
                self._instructions.clear()
                self.planner.closed = True
                self._move(AttemptPhase.ENDED)

    def _on_backend_broken(self, why: str, is_failure: bool) -> None:
        script = self.script
        if script.killed or script.exiting or script.code is not None:
            return  # the script's end has taken the workers with it
        # The script is killed at the next `Decide`, and not here, since its own end may be the
        # cause, and about to be told.
        self.stop.broken = self.stop.broken or why
        if is_failure or not script.has_config:
            self.stop.backend_failed = True

    def _on_stop_asked(self, now: float) -> None:
        stop = self.stop
        if stop.reason is Reason.USER or self.phase is AttemptPhase.ENDING:
            return
        stop.reason = Reason.USER
        stop.pause_at_once = True
        stop.deadline.allow(now, stop.deadline.grace_s, WARNING_GRACE_S)
        self._announce_drain("hpcrun stop", now)

    def _on_worker(self, event: e.FromWorker, now: float) -> None:
        for message in event.messages:
            if type(message) in _AS_FROM_THE_SCRIPT:
                self._on_script(message, now)
            else:
                self.dispatcher.on_message(event.slot, message, now)

    def _on_attached(self, link: int, message: Item, now: float) -> None:
        if type(message) is Attach:
            self.attachments.attach(link, message)
        elif type(message) is IsStopping:
            self._instruct(i.ToAttached(link, m.Answer(self.stop.pause_at_once)))
        elif type(message) in _AS_FROM_THE_SCRIPT or type(message) in (r.ScriptReported, r.Sighted):
            self._on_script(message, now)
        elif self.attachments.is_member(link):
            self.attachments.on_message(link, message, now)
            self._announcer.say_what_was_set_aside()

    def _owner_of(self, evaluation: InFlight) -> TryOwner:
        return TryOwner(evaluation, self.dispatcher, self.evaluations, self.recorder)

    def _may_pause(self, offer: m.MayPause, now: float) -> bool:
        """Whether a long job is to stop at the checkpoint that it has come to."""
        pauses = self.long_job.should_pause(offer, self.stop, now)
        if pauses:
            self._drain(None if self.stop.pause_at_once else Reason.WALLTIME)
        return pauses

    def _on_script(self, message: Item, now: float) -> None:
        match message:
            case m.Submit():
                self.script.waits_after = None
                if message.need and not self.evaluations.usual_need:
                    self._mix_sizes()
                self.evaluations.submit(message, self._terms.to_skip)
                if message.starts_without_order:
                    call = self.evaluations.by_id[message.submitted.id]
                    self.dispatcher.start_in_script(call, now)
            case _ if isinstance(message, _PLAIN_RECORDS):
                self.recorder.record(message)
            case r.Recalled() | r.Rewound() | r.Replaced() | r.StartedOver():
                self.recorder.record(message)
                self._announcer.say_what_was_set_aside()
            case m.Waiting():
                self.script.waits_after = message.received
            case m.OpenPool():
                self.dispatcher.slots.open_pool(message)
            case m.ClosePool():
                self.dispatcher.close_pool(message.pool, now)
            case m.Cancel():
                self.script.waits_after = None
                cancelled = [id for id in message.ids if self._cancel(id, message.running, now)]
                self._instruct(i.ToScript(m.Answer(cancelled)))
            case m.IsRunning():
                self._start_work(now)
                self._instruct(i.ToScript(m.Answer(message.id in self.planner.tries)))
            case m.AwaitJournal():
                self._instruct(i.ToScript(m.Answer(None)))
            case m.Reply():
                self.dispatcher.on_reply(message)
            case m.HasCallbacks():
                self.script.has_callbacks = message.any
                self._announcer.check_callbacks(are_due=False, now=now)
            case m.Advice():
                self._announcer.take_advice(message)
                self._announcer.give_advice_if_due(now, self.stop.deadline.limit)
            case m.Notice():
                self._announcer.say(message.text)
            case m.Warn():
                self._announcer.warn(message.text)
            case m.Replaying():
                self._on_replay(message, now)
            case m.SavesIn():
                self.stop.deadline.save_s = message.seconds
            case r.Checkpointed():
                self.recorder.record(message._replace(time=r.stamp(now)))
                self._instruct(i.SyncJournal())
            case m.MayPause():
                self._instruct(i.ToScript(m.Answer(self._may_pause(message, now))))
            case m.Handling():
                self._on_handling(Signals[message.signal], now)
            case m.SavesTo():
                self.recorder.record(facts.SAVES_TO.record(message.folders))
            case m.StorageFailed():
                raise StorageError(message.text)
            case m.LimitReached():
                self._on_backend_broken(message.text, is_failure=False)
            case m.Exiting():
                self._on_exiting(message, now)
            case _:  # the script speaks as the worker of a recorded call
                self.dispatcher.on_message(m.SCRIPT_SLOT, message, now)

    def _mix_sizes(self) -> None:
        """Pack tries by cores from here on, since an evaluation has a need of its own."""
        self.dispatcher.mix_sizes()
        if self.cluster.takes_jobs:
            cores = max(1, self.leader.count_cores())
        else:
            cores = self.planner.workers = self.planner.allocator.cores
            slots = self._terms.options.workers or max(cores, len(self.dispatcher.slots.numbers))
            self.dispatcher.set_slots(list(range(slots)))
        self.recorder.record(r.Packed(cores))

    def _decide(self, now: float) -> None:
        """Handle `Decide`: check clocks, start work, and move the attempt to its next phase."""
        if self.script.code is not None:
            self._end_when_sure(now)
            return
        planner = self.planner
        ticking = now >= self._tick_at
        if ticking or self.job:
            planner.cut_at = self.stop.deadline.cut_at
        if planner.cut_at < math.inf or self.cluster.takes_jobs:
            planner.learn(now)
        if ticking:
            self._tick(now)
        self.decide_at = self._tick_at
        if (
            self.phase is AttemptPhase.STARTING
            and self.script.has_config
            and self._job_watch.knows_limit(now)
        ):
            self._move(AttemptPhase.RUNNING)
        self._start_work(now)
        # The script is waiting, and has received every outcome that was sent to it.
        script_waits = self.script.waits_after == self.evaluations.delivered
        if script_waits and self.phase in (AttemptPhase.RUNNING, AttemptPhase.DRAINING):
            self._drain_if_stuck(now)
        if self.phase is AttemptPhase.DRAINING and not self.dispatcher.busy:
            self._move(AttemptPhase.STOPPING)
            if self.script.has_config:
                self._instruct(i.ToScript(m.NoMoreOutcomes()))
            else:
                self._kill_script()
        if self.stop.broken or self.dispatcher.slots.has_cut_script:
            self._kill_script()

    def _tick(self, now: float) -> None:
        """Do all that the clock calls for."""
        self._notice_stall(now)
        self._ticked_at = now
        self._tick_at = now + self._terms.tick_s
        self.dispatcher.check_clocks(now)
        self.attachments.check_clocks(now)
        if self.cluster.own.has_stopped_a_program:
            self._drain()
        self.leader.check_clocks(now)
        self._job_watch.ask_if_due(now)
        if not self.dispatcher.slots.numbers:
            self._announcer.on_having_no_workers(now)
        script = self.script
        has_nothing_to_await = not (self.evaluations.by_id or script.replayed)
        self._announcer.check_callbacks(script.has_callbacks and has_nothing_to_await, now)
        self._check_long_job(now)
        deadline = self.stop.deadline
        self._announcer.give_advice_if_due(now, deadline.limit)
        if now >= deadline.cut_at or self._should_give_up(now):
            self._drain(Reason.WALLTIME)
            self.dispatcher.cut_all(now, let_programs_save=now < deadline.cut_at)
        # The script has had half of the margin after the cut to end by itself.
        if now >= deadline.kill_at - deadline.margin_s / 2:
            self._kill_script()

    def _should_give_up(self, now: float) -> bool:
        """Whether to cut the tries early, since no job's planner finds them worth waiting for."""
        working = [job for job in self.cluster.jobs if job.planner.tries_here]
        return bool(working) and all(
            job.ends_with_attempt and job.planner.should_give_up(now) for job in working
        )

    def _notice_stall(self, now: float) -> None:
        """Allow for the time by which this tick is late, in which the supervisor could not run."""
        late_s = now - self._ticked_at - self._terms.tick_s
        if late_s > _STALL_S:
            self.dispatcher.credit_stall(late_s, now)
            self.leader.credit_stall(late_s)
        if late_s > self._terms.tick_s / 5:
            for job in self.cluster.jobs:
                job.attribution.on_stall(self._ticked_at, now)

    def _check_long_job(self, now: float) -> None:
        """Have the signal handler of a script that works by itself run, if it is time to save."""
        script = self.script
        if not script.has_config or self.evaluations.by_id or script.exiting or script.replayed:
            return
        if not script.attached_savers and self.long_job.should_tell(self.stop, now):
            number = self.stop.signal or Signals[self._terms.settings.stop_signal]
            self._instruct(i.SignalScript(number))

    def _on_handling(self, number: Signals, now: float) -> None:
        """The script's own handler of this signal is about to run."""
        self.long_job.on_handling(number, now)
        if self.long_job.tell_at and not self.stop.pause_at_once:
            self._drain(Reason.WALLTIME)  # the supervisor asked for it, as the deadline is near

    def _start_work(self, now: float) -> None:
        self._count_errors()
        if self.phase is AttemptPhase.RUNNING:
            self.dispatcher.start_work(now, self._terms.round_trip_s)

    def _count_errors(self) -> None:
        """Stop the attempt if it has had `--max-errors`."""
        most_errors = self._terms.settings.max_errors
        if most_errors is not None and self.evaluations.errors >= max(1, most_errors):
            if self.stop.reason is None:
                self.stop.too_many_errors = True
            self.stop.pause_at_once = True
            self._drain()

    def _drain_if_stuck(self, now: float) -> None:
        """Drain if the waiting script can get nothing: nothing runs, and nothing will start."""
        delayed = self.evaluations.delayed
        if any(due_at < self.planner.cut_at for due_at in delayed.values()):
            return
        if self.dispatcher.busy or not self.evaluations.by_id:
            return
        if self.cluster.takes_jobs and self.planner.has_waiting and not self.planner.closed:
            if not self.leader.is_stuck(now):
                return
        elif not (self.dispatcher.slots.numbers or self.cluster.takes_jobs):
            return
        self._drain(Reason.WALLTIME if self.planner.has_waiting or delayed else Reason.SKIPPED)

    def _cancel(self, id: int, even_if_started: bool, now: float) -> bool:
        """Cancel an evaluation. Returns whether that was in time."""
        evaluation = self.evaluations.by_id.get(id)
        if evaluation is None:
            return False
        if not even_if_started and evaluation.phase not in (Phase.WAITING, Phase.SKIPPED):
            return False
        self.dispatcher.withdraw(evaluation, now)
        self.recorder.record(r.Cancelled(id, r.stamp(now)))
        return True

    def _on_slots(self, event: e.SlotsChanged, now: float) -> None:
        if self.cluster.takes_jobs:
            self.leader.on_slots(event.by_node or [])
        else:
            self.dispatcher.set_slots(event.slots)
            self.planner.workers = len(event.slots) or self.planner.workers
        self._announcer.on_slots_changed(now)
        self._follow_slots(now)

    def _follow_slots(self, now: float) -> None:
        """Start the script at the first slots, and tell it and the journal of a new count."""
        numbers = self.dispatcher.slots.numbers
        # The script waits for the first slots, since its loop may be sized by the workers. A leader
        # with no workers does not wait: it must learn of the work before it can submit jobs for it.
        if (numbers or self._terms.options.workers == 0) and not self.script.has_config:
            self.script.has_config = True
            self._announcer.on_script_start(now)
            self._instruct(i.ToScript(self._terms.config._replace(workers=len(numbers) or 1)))
        if numbers and len(numbers) != self._workers:
            self._workers = len(numbers)
            self.recorder.record(r.Resized(len(numbers)))
            self._instruct(i.ToScript(m.Seats(numbers)))

    def _on_signal(self, number: Signals, arrived_at: float, now: float) -> None:
        stop = self.stop
        if self._job_watch.pass_over_early_warning(number, now):
            return
        stop.allow_for(number, arrived_at)
        if self.phase is AttemptPhase.ENDED:  # the signal only shortens the last upload
            return
        self.recorder.record(r.Signalled(r.stamp(now), number.name))
        self._job_watch.ask_about_signal(now)
        self._count_errors()  # `--max-errors` may have been reached before the signal came
        if number == SIGALRM and stop.signal == SIGHUP and stop.reason is Reason.SIGNAL:
            stop.reason = Reason.WALLTIME  # at its limit a Flux job gets both, in either order
        self._drain(Reason.WALLTIME if self._job_watch.says_time_is_up(number) else Reason.SIGNAL)
        self._tick_at = now
        stop.signalled_at = now
        stop.pause_at_once = True
        stop.signal = number
        self.attribution.on_signal(now)
        self._announce_drain(number.name, now)

    def _on_replay(self, progress: m.Replaying, now: float) -> None:
        """Note how far replay has come. At its end, tell the user if it was slow."""
        if progress.done < progress.total:
            self.script.replayed = progress.done, progress.total
            return
        if self.script.replayed and now > self.stop.deadline.limit / 10:
            self._announcer.say(
                f"Replay took {format_duration(now)}, over a tenth of the time limit. "
                "With hpcrun.loop, or restore and checkpoint, it would start near the end."
            )
        self.script.replayed = None

    def _on_exiting(self, message: m.Exiting, now: float) -> None:
        """The script has said that it is ending, so cut all tries and count the work left."""
        self.script.exiting = message
        self._drain()
        self.dispatcher.cut_all(now)
        if message.state in (State.SUSPENDED, State.DIVERGED):
            # The script may swallow the exception that is to end it, so it gets a deadline.
            self.stop.deadline.allow(now, WARNING_GRACE_S)
        self._conclusion.count_what_is_left(now)
        if message.state is State.SUSPENDED and self.stop.reason is not Reason.USER:
            self.leader.on_suspending(now)

    def _end_when_sure(self, now: float) -> None:
        """The script is gone. Record how the attempt has ended, once no news can change that."""
        if self.phase is not AttemptPhase.ENDING:
            self._drain()
            self.dispatcher.cut_all(now)
            self._move(AttemptPhase.ENDING)
        ending, self.decide_at = self._conclusion.ending_so_far(now)
        if now >= self.decide_at:
            self._conclusion.record(ending, now)
            self._move(AttemptPhase.ENDED)

    def _drain(self, reason: Reason | None = None) -> None:
        """Begin the drain, after which nothing starts."""
        self.stop.reason = self.stop.reason or reason
        if self.phase < AttemptPhase.DRAINING:
            self.planner.closed = True
            self._move(AttemptPhase.DRAINING)

    def _announce_drain(self, cause: str, now: float) -> None:
        self._drain()
        left = format_duration(max(0.0, self.stop.deadline.cut_at - now))
        again = " Press Ctrl-C again to stop at once." if cause == "SIGINT" and left != "0s" else ""
        running = len(self.planner.tries)
        self._announcer.say(
            f"{cause}: nothing new starts. {running} running, up to {left} for them.{again}"
        )

    def _kill_script(self) -> None:
        if not self.script.killed:
            self.script.killed = True
            self._instruct(i.KillScript())

    def _move(self, phase: AttemptPhase) -> None:
        if phase not in ATTEMPT_TRANSITIONS[self.phase]:
            raise InvalidState(f"An attempt cannot go from {self.phase.name} to {phase.name}")
        self.phase = phase
