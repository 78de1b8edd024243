"""The driver: it turns sockets, signals and the clock into events, and carries out instructions."""

import contextlib
import math
import time
from collections.abc import Callable, Collection
from typing import TypeVar

from hpcrun import debug, schedulers
from hpcrun.ipc import joining
from hpcrun.ipc import messages as m
from hpcrun.ipc.attaching import Attach
from hpcrun.ipc.loop import Loop
from hpcrun.ipc.wire import Item
from hpcrun.model.errors import HpcrunError, StorageError
from hpcrun.model.view import Progress, View
from hpcrun.schedulers.base import Job, JobNews, SchedulerError
from hpcrun.store import files
from hpcrun.store.run_writer import RunWriter
from hpcrun.supervisor.core import events as e
from hpcrun.supervisor.core import instructions as i
from hpcrun.supervisor.core.attempt import Attempt
from hpcrun.supervisor.core.phases import AttemptPhase
from hpcrun.supervisor.core.terms import AttemptTerms
from hpcrun.supervisor.driver import recall
from hpcrun.supervisor.driver.backend_setup import open_backend
from hpcrun.supervisor.driver.inputs import DriverInputs
from hpcrun.supervisor.driver.listener import Listener
from hpcrun.supervisor.driver.long_job_files import LongJobFiles
from hpcrun.supervisor.driver.script_process import ScriptProcess
from hpcrun.supervisor.driver.trace import Tracer
from hpcrun.supervisor.driver.watchdog import Watchdog
from hpcrun.worker.tracebacks import one_line

T = TypeVar("T")

_DECIDE = e.Decide()
# While every worker has a batch, the driver sleeps this long between its turns. The times on record
# for those evaluations are off by up to as much.
_NAP_S = 0.004
_CHORES_S = 0.09  # just under the core's tick, so that each tick finds them due
_MARKER_S = 0.5  # between looks for the file that `hpcrun stop` leaves
_NOTE_S = 30.0  # between looks for the note of a process that could not attach
_LAST_SUBMISSION_S = 30.0  # the longest wait, at the end, for a job that is being submitted
# On a slow file system a clean-up takes as long as writing this many claims. It is left out if
# there is no time for that.
_CLEAN_UP_CLAIMS = 4


class Driver:
    """Owns the loop, the journal's file, the backend, the script's process and the mirror.

    It decides nothing: the core does.
    """

    def __init__(
        self,
        loop: Loop,
        writer: RunWriter,
        view: View,
        inputs: DriverInputs,
        script: ScriptProcess,
        watchdog: Watchdog,
    ) -> None:
        settings = inputs.settings
        joins = inputs.options.join
        self._loop = loop
        self._writer = writer
        self._view = view
        self._inputs = inputs
        self._script = script
        self._slots: Collection[int] = ()  # the backend's slots, as the core was last told
        self._chores_at = 0.0
        self._look_for_marker_at = 0.0
        self._look_for_note_at = _NOTE_S
        self._reported_failures: set[str] = set()  # the errors of background checks that were shown
        self._has_heard_of_end = False  # the scheduler has been asked for the job's end

        planner = recall.planner(writer, settings, inputs.config.workers)
        self._allocation = schedulers.find_allocation()
        self._job = self._allocation.this_job()
        self._backend = open_backend(
            loop, writer.run, inputs, self._on_worker, self._on_broken, view.say, self._on_report
        )
        self._listener = Listener(loop, self._on_attached, self._on_attached_closed, joins)
        self._core = Attempt(self._terms(), writer, planner)
        self._tracer = Tracer(self._core, writer, writer.journal.end)
        watchdog.stop = self._core.stop
        watchdog.kill_script = script.kill
        watchdog.stop_programs = self._backend.stop_programs
        self._long_job_files = LongJobFiles(writer, inputs)
        self._submitter = None
        if joins and settings.max_jobs:
            from hpcrun.requeue.many_jobs import JobSubmitter

            self._submitter = JobSubmitter(writer.run, settings)
        self._mirror = None
        if settings.remote:
            from hpcrun.mirror.following import Mirroring

            self._mirror = Mirroring(loop, writer, settings.remote, settings.mirror_lag_s, view.say)
        writer.claim.share_lease(script.renew_lease)
        writer.claim.share_lease(self._backend.renew_lease)
        script.listen(self._on_script, self._on_script_exit)
        if self._job:
            self._ask(self._allocation.kill_wait_s, self._on_kill_wait)

    def _terms(self) -> AttemptTerms:
        inputs = self._inputs
        in_slurm_job = inputs.job is not None
        # The other schedulers tell nothing but the job's end, which is not needed with --walltime.
        asks_for_end = self._job is not None and inputs.options.walltime_s is None
        return AttemptTerms(
            config=inputs.config._replace(attach_address=str(self._listener.address or "")),
            settings=inputs.settings,
            options=inputs.options,
            to_skip=inputs.skipped,
            in_job=in_slurm_job or asks_for_end,
            job_explains_signals=in_slurm_job,
            planned_limit=self._loop.from_epoch(self._allocation.planned_end()),
            warning_lead_s=inputs.warning_lead_s,
            round_trip_s=self._backend.round_trip_s,
            job_name=schedulers.name_of_this_job() if inputs.options.join else "",
            idle_s=joining.idle_s(),
        )

    def run(self) -> None:
        """Supervise the attempt to its end.

        On return, that end is in the journal, and the mirror is as fresh as time has allowed.
        """
        try:
            self._supervise()
            self._writer.sync()
        except StorageError:
            self._tell(e.WritingFailed())
            with contextlib.suppress(StorageError):
                self._writer.journal.salvage()
            self._wind_up()
            raise
        except Exception as error:
            if not isinstance(error, HpcrunError):
                debug.log.exception("The supervisor has failed.")
                self._write_trace()
            raise
        self._wind_up()
        if debug.is_on():
            self._write_trace()
        if _CLEAN_UP_CLAIMS * self._writer.claim.took_s < max(1.0, self._time_left_s()):
            self._writer.clean_up()

    def _write_trace(self) -> None:
        path = self._writer.run.trace(self._inputs.config.attempt)
        try:
            files.replace(path, self._tracer.as_file())
        except Exception:  # it must not hide the failure that it was to explain
            debug.log.exception("The trace could not be written.")
        else:
            self._view.say(f"The supervisor's last events are in {path}, with none of your values.")

    def _time_left_s(self) -> float:
        return self._core.stop.deadline.leave_at - self._loop.now()

    def _supervise(self) -> None:
        """Run the loop until the core has ended, and then close the script and the workers."""
        loop = self._loop
        core = self._core
        woke_at = 0.0
        try:
            while True:
                self._pass_on_slots()
                if (now := loop.now()) >= self._chores_at:
                    self._do_chores(now)
                # Signals come last, since a chore can stall, and `Decide` records each outcome that
                # has waited for a signal and seen none.
                self._pass_on_signals()
                self._tell(_DECIDE)
                self._writer.flush()
                if core.phase is AttemptPhase.ENDED:
                    return
                loop.flush()
                if core.dispatcher.is_stocked_for(_NAP_S):
                    # Being woken for each outcome would cost more than the outcome does.
                    time.sleep(max(0.0, woke_at + _NAP_S - loop.now()))
                woke_at = loop.now()
                loop.wait(core.decide_at - woke_at)
        finally:
            self._listener.close()
            self._script.close(self._time_left_s())
            self._backend.close()

    def _wind_up(self) -> None:
        """In the time left, await the mirror's upload, the backend's end and a job's submission."""

        def time_left_s() -> float:
            self._pass_on_signals()
            return self._time_left_s()

        # If the claim is gone, the folder may hold another run's files, which must not be uploaded.
        if self._mirror and self._writer.claim.is_there():
            self._loop.drop_all()
            self._mirror.flush(time_left_s)
        self._backend.wait_closed(time_left_s())
        if self._submitter:
            self._submitter.close(min(_LAST_SUBMISSION_S, time_left_s()))

    def _do_chores(self, now: float) -> None:
        """Do the periodic work: the trace, the mirror, marker files, new jobs and the display."""
        core = self._core
        self._chores_at = now + _CHORES_S
        self._tracer.renew(self._writer.journal.end)
        ending_s = self._writer.claim.took_s  # a release is about as slow as a claim
        if self._mirror:
            self._mirror.tick()
            ending_s += self._mirror.took_s
        self._tell(e.EndingTakes(ending_s))
        if now >= self._look_for_marker_at:
            self._look_for_marker_at = math.inf  # the answer sets the next time
            self._ask(lambda: files.exists(self._writer.run.stop_marker), self._on_marker)
        if now >= self._look_for_note_at:
            self._look_for_note_at = now + _NOTE_S
            self._ask(self._take_unattached_note, self._on_unattached_note)
        submitter = self._submitter
        if submitter and core.phase is AttemptPhase.RUNNING and submitter.take_turn():
            demand = core.leader.demand(now)
            self._ask(lambda: submitter.top_up(demand), self._on_submission)
        left_s = core.stop.deadline.kill_at - now
        draining = core.phase >= AttemptPhase.DRAINING
        self._view.show(Progress(self._writer.state, now, left_s, draining, core.script.replayed))

    def _pass_on_signals(self) -> None:
        while self._loop.signals:
            self._tell(e.SignalArrived(*self._loop.signals.popleft()))

    def _pass_on_slots(self) -> None:
        if self._backend.slots is not self._slots:
            self._slots = self._backend.slots
            self._tell(e.SlotsChanged(list(self._slots), self._backend.slots_by_node))

    def _on_script(self, messages: list[Item]) -> None:
        self._pass_on_slots()  # a message can start work, which must not go to a slot just lost
        self._read_curves_for(messages)
        self._tell(e.FromScript(messages))

    def _on_worker(self, slot: int, messages: list[Item]) -> None:
        # A worker that has exited may have printed more than it has said, so measure its log.
        if isinstance(messages[-1], m.Exited):
            log = self._writer.run.log(self._inputs.config.attempt, slot)
            messages.insert(-1, m.Printed(log.stat().st_size if log.exists() else 0))
        self._read_curves_for(messages)
        self._tell(e.FromWorker(slot, messages))

    def _on_report(self, report: joining.JobReport) -> None:
        self._tell(e.FromJob(report))

    def _on_submission(self, news: m.Notice | m.Warn | None) -> None:
        """Show what came of submitting a job, by the same way as the script's notices."""
        if news:
            self._tell(e.FromScript([news]))

    def _on_attached(self, link: int, messages: list[Item]) -> None:
        first = messages[0]
        # A process that attaches belongs to the try that has started it. So first read what the
        # script or worker has sent, or the core might not have heard of that try.
        if isinstance(first, Attach) and first.slot == m.SCRIPT_SLOT:
            while said := self._script.channel.arrived():
                self._on_script(said)
        elif isinstance(first, Attach) and first.slot is not None:
            self._backend.read_all(first.slot)
        self._read_curves_for(messages)
        self._tell(e.FromAttached(link, messages))

    def _on_attached_closed(self, link: int) -> None:
        self._tell(e.AttachedClosed(link))

    def _on_script_exit(self, code: int) -> None:
        self._on_unattached_note(self._take_unattached_note())
        self._tell(e.ScriptExited(code))

    def _take_unattached_note(self) -> str | None:
        """Read and delete the note that a process leaves if it cannot reach the supervisor."""
        path = self._writer.run.unattached_note
        with contextlib.suppress(OSError):
            text = path.read_text(errors="replace")
            path.unlink()
            return text
        return None

    def _on_unattached_note(self, text: str | None) -> None:
        if text:
            self._tell(e.FromScript([m.Warn(text)]))

    def _read_curves_for(self, messages: list[Item]) -> None:
        """Give the core its judge of stop rules, if the first report is among these messages."""
        if self._core.evaluations.judge is None and m.Report in map(type, messages):
            self._tell(e.CurvesRead(recall.judge(self._writer, self._inputs.settings)))

    def _on_broken(self, why: str, is_failure: bool = False) -> None:
        self._tell(e.BackendBroke(why, is_failure))

    def _tell(self, event: e.Event) -> None:
        """Give the core an event, and carry out the instructions that it returns."""
        now = self._loop.now()
        self._tracer.events.append((now, event))
        for instruction in self._core.handle(event, now):
            self._carry_out(instruction)

    def _carry_out(self, instruction: i.Instruction) -> None:
        match instruction:
            case i.ToScript():
                self._script.send(instruction.message)
            case i.ToWorker(slot=slot, message=message):
                if type(message) is m.Batch:
                    message = message._replace(until=self._loop.monotonic(message.until))
                self._backend.send(slot, message)
            case i.StartWorker():
                self._backend.spawn(instruction.pool, instruction.slot)
            case i.KillWorker():
                self._backend.kill(instruction.slot)
            case i.ReadWorker():
                as_of = self._loop.now()
                if self._backend.read_all(instruction.slot):
                    self._tell(e.ReadAll(instruction.slot, as_of))
            case i.ToAttached():
                self._listener.send(instruction.link, instruction.message)
            case i.EndAttached():
                self._listener.end(instruction.link)
            case i.DeleteFiles():
                self._writer.state.garbage.append(instruction.checkpoint)
            case m.OpenPool():
                self._backend.open_pool(instruction, self._script.channel.take_socket)
            case m.ClosePool():
                self._backend.close_pool(instruction.pool)
            case joining.JobOrder():
                self._backend.tell_job(instruction)
            case i.KillScript():
                self._script.kill()
            case i.SignalScript():
                self._script.run_handler(instruction.signal)
            case i.LookForOwnSaves():
                saved_at = self._loop.from_epoch(self._long_job_files.saved_at())
                if saved_at is not None:
                    self._tell(e.OwnSavesFound(saved_at))
            case i.SyncJournal():
                self._writer.sync()
            case i.AskScheduler() if job := self._job:
                self._ask(lambda: self._news_or_error(job), self._on_news)
            case i.Say():
                self._view.say(instruction.text)

    def _ask(self, question: Callable[[], T], on_answer: Callable[[T | None], None]) -> None:
        """Ask on another thread, so that a slow scheduler or disk does not hold up the loop."""

        def failed(error: Exception) -> None:
            text = one_line(error)
            if not isinstance(error, SchedulerError) and text not in self._reported_failures:
                self._reported_failures.add(text)
                self._view.say(
                    f"Warning: a check in the background failed ({text}). The run goes on."
                )
            on_answer(None)

        self._loop.in_background(question, on_answer, failed)

    def _on_marker(self, is_there: bool | None) -> None:
        self._look_for_marker_at = self._loop.now() + _MARKER_S
        if is_there:
            self._tell(e.StopAsked())

    def _news_or_error(self, job: Job) -> JobNews | SchedulerError:
        try:
            return self._allocation.news(job)
        except SchedulerError as error:
            return error

    def _on_news(self, answer: JobNews | SchedulerError | None) -> None:
        if not (self._has_heard_of_end or self._inputs.job):
            self._warn_if_end_is_unknown(answer)
        self._has_heard_of_end = True
        news = answer if isinstance(answer, JobNews) else JobNews()
        self._tell(e.JobAnswered(news.stopping, self._loop.from_epoch(news.end)))

    def _warn_if_end_is_unknown(self, answer: JobNews | SchedulerError | None) -> None:
        name = self._allocation.name
        if isinstance(answer, SchedulerError):
            self._view.say(
                f"Warning: {name} did not tell when this job ends ({answer}). Add --walltime."
            )
        elif answer and answer.end == math.inf and self._inputs.settings.requeue_with:
            self._view.say(
                f"Warning: {name} shows no time limit for this job. "
                "If it has one, add --walltime, or hpcrun may not get to requeue it."
            )

    def _on_kill_wait(self, seconds: float | None) -> None:
        if seconds is not None:
            self._tell(e.KillWaitKnown(seconds))
