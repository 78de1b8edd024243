"""The driver: it turns sockets, signals and the clock into the core's events, and carries out its instructions."""

import contextlib
import math
import time
from collections.abc import Callable, Collection
from typing import TypeVar

from hpcrun import schedulers
from hpcrun.ipc import messages as m
from hpcrun.ipc.loop import Loop
from hpcrun.ipc.wire import Item
from hpcrun.model.errors import StorageError
from hpcrun.model.view import Progress, View
from hpcrun.schedulers.base import JobNews, SchedulerError
from hpcrun.store import files
from hpcrun.store.run_writer import RunWriter
from hpcrun.supervisor import events as e
from hpcrun.supervisor import instructions as i
from hpcrun.supervisor import recall
from hpcrun.supervisor.attempt import Attempt, Terms
from hpcrun.supervisor.backend_setup import open_backend
from hpcrun.supervisor.launch import Launch
from hpcrun.supervisor.phases import AttemptPhase
from hpcrun.supervisor.script_files import ScriptFiles
from hpcrun.supervisor.script_process import ScriptProcess
from hpcrun.supervisor.watchdog import Watchdog
from hpcrun.worker.tracebacks import one_line

T = TypeVar("T")

_STEP = e.Step()
_NAP_S = 0.004  # while every worker has a batch; the times on record for its evaluations are off by up to this
_CHORES_S = 0.09  # just under the core's tick, so that each tick finds them due
_MARKER_S = 0.5
_CLEAN_UP_CLAIMS = 4  # a clean-up costs a slow file system about as much as writing this many claims


class Driver:
    """Owns the loop, the journal's file, the backend, the script's process and the mirror. It decides nothing."""

    def __init__(
        self, loop: Loop, writer: RunWriter, view: View, launch: Launch, script: ScriptProcess, watchdog: Watchdog
    ) -> None:
        self._loop, self._writer, self._view, self._launch, self._script = loop, writer, view, launch, script
        settings, planner = launch.settings, recall.planner(writer, launch.settings, launch.briefing.workers)
        self._scheduler = schedulers.find()
        self._backend = open_backend(loop, writer.run, launch, self._on_worker, self._on_broken, view.say)
        terms = Terms(
            briefing=launch.briefing,
            settings=settings,
            options=launch.options,
            to_skip=launch.skipped,
            in_job=launch.job is not None,
            planned_limit=self._in_attempts_time(self._scheduler.planned_end()),
            warning_lead_s=launch.warning_lead_s,
            round_trip_s=self._backend.round_trip_s,
        )
        self._core = Attempt(terms, writer, planner)
        watchdog.stop, watchdog.kill_script = self._core.stop, script.kill
        watchdog.stop_programs = self._backend.stop_programs
        self._script_files = ScriptFiles(writer, launch)
        self._slots: Collection[int] = ()  # as the core was last told
        self._chores_at = self._marker_at = 0.0
        self._failures: set[str] = set()  # in the background, as they were reported
        self._mirror = None
        if settings.remote:
            from hpcrun.mirror.following import Mirroring

            self._mirror = Mirroring(loop, writer, settings.remote, settings.mirror_lag_s, view.say)
        writer.claim.share_lease(script.renew_lease)
        writer.claim.share_lease(self._backend.renew_lease)
        script.listen(self._on_script, lambda code: self._tell(e.ScriptExited(code)))
        if launch.job:
            self._ask(self._scheduler.kill_wait_s, self._on_kill_wait)

    def run(self) -> None:
        """Returns with the attempt's end in the journal, and the mirror as fresh as time allowed."""
        try:
            self._supervise()
            self._writer.sync()
        except StorageError:
            self._tell(e.WritingFailed())
            with contextlib.suppress(StorageError):
                self._writer.journal.salvage()
            self._wind_up()
            raise
        self._wind_up()
        if _CLEAN_UP_CLAIMS * self._writer.claim.took_s < max(1.0, self._time_left_s()):
            self._writer.clean_up()

    def _time_left_s(self) -> float:
        return self._core.stop.deadline.leave_at - self._loop.now()

    def _supervise(self) -> None:
        loop, core, woke = self._loop, self._core, 0.0
        try:
            while True:
                self._pass_on_slots()
                if loop.now() >= self._chores_at:
                    self._do_chores(loop.now())
                # Last, since a chore can stall, and the step records what has waited for a signal and seen none.
                self._pass_on_signals()
                self._tell(_STEP)
                self._writer.flush()
                if core.phase is AttemptPhase.ENDED:
                    return
                loop.flush()
                if core.dispatcher.is_stocked_for(_NAP_S) and (rest_s := woke + _NAP_S - loop.now()) > 0:
                    time.sleep(rest_s)  # being woken for each outcome costs more than the outcome does
                woke = loop.now()
                loop.wait(core.step_at - woke)
        finally:
            self._script.close(self._time_left_s())
            self._backend.close()

    def _wind_up(self) -> None:
        def time_left_s() -> float:
            self._pass_on_signals()
            return self._time_left_s()

        if self._mirror and self._writer.claim.is_there():  # or another run's files would go up
            self._loop.drop_all()
            self._mirror.flush(time_left_s)
        self._backend.wait_closed(time_left_s())

    def _do_chores(self, now: float) -> None:
        self._chores_at, core = now + _CHORES_S, self._core
        if self._mirror:
            self._mirror.tick()
        upload_s = self._mirror.took_s if self._mirror else 0.0
        self._tell(e.EndingTakes(upload_s + self._writer.claim.took_s))  # a release is about as slow as a claim
        if now >= self._marker_at:
            self._marker_at = math.inf  # until the answer
            self._ask(lambda: files.exists(self._writer.run.stop_marker), self._on_marker)
        left_s, draining = core.stop.deadline.kill_at - now, core.phase >= AttemptPhase.DRAINING
        self._view.show(Progress(self._writer.state, now, left_s, draining, core.script.replayed))

    def _pass_on_signals(self) -> None:
        while self._loop.signals:
            self._tell(e.Signalled(*self._loop.signals.popleft()))

    def _pass_on_slots(self) -> None:
        if self._backend.slots is not self._slots:
            self._slots = self._backend.slots
            self._tell(e.SlotsChanged(list(self._slots)))

    def _on_script(self, messages: list[Item]) -> None:
        self._pass_on_slots()  # a message can start work, which must not go to a slot that has just been lost
        self._tell(e.FromScript(messages))

    def _on_worker(self, slot: int, messages: list[Item]) -> None:
        if isinstance(messages[-1], m.Exited):  # it may have printed more than it has said
            log = self._writer.run.log(self._launch.briefing.attempt, slot)
            messages.insert(-1, m.Printed(log.stat().st_size if log.exists() else 0))
        if self._core.evaluations.judge is None and m.Report in map(type, messages):
            self._tell(e.CurvesRead(recall.judge(self._writer, self._launch.settings)))
        self._tell(e.FromWorker(slot, messages))

    def _on_broken(self, why: str, is_failure: bool = False) -> None:
        self._tell(e.BackendBroke(why, is_failure))

    def _tell(self, event: e.Event) -> None:
        for instruction in self._core.handle(event, self._loop.now()):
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
            case m.OpenPool():
                self._backend.open_pool(instruction, self._script.channel.take_socket)
            case m.ClosePool():
                self._backend.close_pool(instruction.pool)
            case i.KillScript():
                self._script.kill()
            case i.SignalScript():
                self._script.run_handler(instruction.signal)
            case i.LookForOwnSaves() if (saved_at := self._in_attempts_time(self._script_files.saved_at())) is not None:
                self._tell(e.OwnSavesFound(saved_at))
            case i.SyncJournal():
                self._writer.sync()
            case i.AskScheduler() if job := self._launch.job:
                self._ask(lambda: self._scheduler.news(job), self._on_news)
            case i.Say():
                self._view.say(instruction.text)

    def _ask(self, question: Callable[[], T], on_answer: Callable[[T | None], None]) -> None:
        """On another thread, so that a slow scheduler or file system does not hold up the loop."""

        def failed(error: Exception) -> None:
            if not isinstance(error, SchedulerError) and (text := one_line(error)) not in self._failures:
                self._failures.add(text)
                self._view.say(f"Warning: a check in the background failed ({text}). The run goes on.")
            on_answer(None)

        self._loop.in_background(question, on_answer, failed)

    def _on_marker(self, is_there: bool | None) -> None:
        self._marker_at = self._loop.now() + _MARKER_S
        if is_there:
            self._tell(e.StopAsked())

    def _on_news(self, news: JobNews | None) -> None:
        news = news or JobNews()
        self._tell(e.JobAnswered(news.stopping, self._in_attempts_time(news.end)))

    def _on_kill_wait(self, seconds: float | None) -> None:
        if seconds is not None:
            self._tell(e.KillWaitKnown(seconds))

    def _in_attempts_time(self, epoch: float | None) -> float | None:
        return None if epoch is None else self._loop.now() + epoch - time.time()
