"""One attempt, from starting the script to saying how it ended."""

import contextlib
import functools
import math
import signal
import time
from collections.abc import Callable

from hpcrun.ipc import messages as m
from hpcrun.ipc.loop import Loop
from hpcrun.ipc.signals import WARNINGS, describe_exit
from hpcrun.ipc.wire import Item
from hpcrun.model import records as r
from hpcrun.model.errors import StorageError
from hpcrun.model.units import format_duration, plural
from hpcrun.model.view import Progress, View
from hpcrun.planning.deadline import WARNING_GRACE_S, Deadline
from hpcrun.planning.drain import Planner
from hpcrun.stop_rules import metric_names
from hpcrun.store.run_writer import RunWriter
from hpcrun.supervisor import estimates
from hpcrun.supervisor.backend_setup import Staffing
from hpcrun.supervisor.dispatcher import Dispatcher
from hpcrun.supervisor.job_watch import JobWatch
from hpcrun.supervisor.launch import Launch
from hpcrun.supervisor.outcomes import DOUBT_S
from hpcrun.supervisor.script_process import ScriptProcess

_TICK_S = 0.1
_NAP_S = 0.001
_MARKER_S = 0.5
_ERRORS_SHOWN = 5


class Attempt:
    def __init__(self, loop: Loop, writer: RunWriter, view: View, launch: Launch, script: ScriptProcess) -> None:
        self.signalled_at: float | None = None
        self.hurry = False  # evaluations pause at their next checkpoint, not at the last that fits
        self.now, self.say = loop.now, view.say
        self._loop, self._writer, self._view, self._launch = loop, writer, view, launch
        options, settings = launch.options, launch.settings
        self._deadline = Deadline(options.walltime_s or math.inf, options.grace_s, options.margin_s)
        self._job = launch.job and JobWatch(loop, launch.job, self._deadline, options.walltime_s is None)
        self._planner = Planner(settings.drain, launch.briefing.workers)
        self._staffing = Staffing(loop, writer, launch, view.say)
        open_backend = functools.partial(self._staffing.open, broken=self._break)
        self._dispatcher = Dispatcher(self, writer, self._planner, settings, launch.skipped, open_backend)
        self._script = script
        script.listen(self._hear)
        self._mirror = None
        if settings.remote:
            from hpcrun.mirror.following import Mirroring

            self._mirror = Mirroring(loop, writer, settings.remote, settings.mirror_lag_s, view.say)
        metric_names.watch(writer, settings, self.warn)
        self._reason: str | None = None
        self._exiting: m.Exiting | None = None
        self._broken: str | None = None
        self._delivered = self._errors = 0
        self._script_waits = self._stop_sent = self._interrupted = False
        self._replayed: tuple[int, int] | None = None
        self._held: tuple[int, float | None] = (0, None)
        self._next_tick = self._next_marker = 0.0

    def run(self) -> None:
        """Returns with the attempt's end in the journal, and the mirror as fresh as time allowed."""
        try:
            self._writer.record(self._supervise())
            self._writer.sync()
        except StorageError:
            with contextlib.suppress(StorageError):
                self._writer.journal.salvage()
            self._wind_up()
            raise
        self._wind_up()

    def _wind_up(self) -> None:
        def time_left_s() -> float:
            self._heed_signals(ended=True)
            return self._deadline.kill_at - self._deadline.margin_s / 4 - self.now()

        if self._mirror:
            self._loop.drop_all()
            with self._writer.claim.beating():
                self._mirror.flush(time_left_s)
        self._staffing.backend.wait_closed(time_left_s())

    def _supervise(self) -> r.Ended:
        try:
            estimates.recall(self._writer, self._planner)
            woke = 0.0
            while self._script.code is None:
                self._step()
                self._writer.flush()
                self._loop.flush()
                if self._dispatcher.is_stocked_for(_NAP_S) and (rest_s := woke + _NAP_S - self.now()) > 0:
                    time.sleep(rest_s)  # being woken for each outcome costs more than the outcome does
                woke = self.now()
                self._loop.wait(self._next_tick - woke)
            self._dispatcher.cut_all()
            return self._ending(self._script.code)
        finally:
            self._script.close()
            self._staffing.backend.close()

    @property
    def signalled(self) -> bool:
        return self.signalled_at is not None

    def margin_s(self) -> float:
        return self._deadline.margin_s

    def warn(self, text: str) -> None:
        if text not in self._writer.state.warnings:
            self._writer.record(r.Noted(text))
            self.say(f"Warning: {text}")

    def deliver(self, outcome: r.Outcome) -> None:
        self._delivered += 1
        self._script_waits = False
        if isinstance(outcome, r.Finished):
            self._script.send(m.Result(outcome.id, outcome.result))
            return
        self._script.send(outcome)
        self._errors += 1
        if self._errors <= _ERRORS_SHOWN:
            more = " Further errors are only counted." if self._errors == _ERRORS_SHOWN else ""
            self.say(f"Evaluation {outcome.id} errored: {outcome.message.rstrip('.')}.{more}")
        if (limit := self._launch.settings.max_errors) is not None and self._errors >= limit:
            self.hurry = True
            self._close("errors")

    def _step(self) -> None:
        self._heed_signals()
        now, planner = self.now(), self._planner
        ticking = now >= self._next_tick
        if ticking or self._job:
            planner.cut_at = self._deadline.cut_at
        if ticking or not self._staffing.briefed:
            self._staffing.follow(planner, self._script.send)
        if planner.cut_at < math.inf:
            planner.learn(now)
        if ticking:
            self._tick(now)
        if self._job and not self._job.ready:
            return
        self._dispatcher.start_work()
        if (self._script_waits or planner.closed) and not self._stop_sent and not self._dispatcher.busy:
            if self._script_waits and self._staffing.backend.slots and (planner.waiting or self._dispatcher.skipped):
                self._close("walltime" if planner.waiting else "skipped")
            if planner.closed:
                self._stop_sent = True
                if self._staffing.briefed:
                    self._script.send(m.Stop())
                else:
                    self._script.kill()

    def _tick(self, now: float) -> None:
        self._next_tick = now + _TICK_S
        self._dispatcher.check_clocks()
        if self._job:
            self._job.tick()
        if self._mirror:
            self._mirror.tick()
            self._deadline.upload_s = self._mirror.took_s
        if now >= self._next_marker:
            self._next_marker = now + _MARKER_S
            if self._reason != "user" and self._writer.run.stop_marker.exists():
                self._reason, self.hurry = "user", True
                self._deadline.allow(now, self._deadline.grace_s, WARNING_GRACE_S)
                self._drain("hpcrun stop")
        if now >= self._deadline.cut_at or self._planner.should_give_up(now):
            self._close("walltime")
            self._dispatcher.cut_all(let_programs_save=now < self._deadline.cut_at)
        if now >= self._deadline.kill_at - self._deadline.margin_s / 2:
            self._script.kill()
        left_s = self._deadline.kill_at - now
        self._view.show(Progress(self._writer.state, now, left_s, self._planner.closed, self._replayed))

    def _heed_signals(self, ended: bool = False) -> None:
        while self._loop.signals:
            number, now = self._loop.signals.popleft(), self.now()
            if number == signal.SIGINT and self._interrupted:
                self._deadline.allow(now, 0.0)
            elif number in WARNINGS:
                self._deadline.warn(now)
            else:
                self._deadline.terminate(now)
            self._interrupted |= number == signal.SIGINT
            if ended:
                continue
            self._writer.record(r.Signalled(r.stamp(now), number.name))
            if self._job:
                self._job.ask()
            warned_of_limit = self._job and number in WARNINGS and self._deadline.limit < math.inf
            self._close("walltime" if warned_of_limit else "signal")
            self.signalled_at, self.hurry = now, True
            self._next_tick = now
            self._drain(number.name)

    def _drain(self, cause: str) -> None:
        self._planner.closed = True
        left = format_duration(max(0.0, self._deadline.cut_at - self.now()))
        again = " Press Ctrl-C again to stop at once." if cause == "SIGINT" and left != "0s" else ""
        self.say(f"{cause}: nothing new starts. {len(self._planner.tries)} running, up to {left} for them.{again}")

    def _close(self, reason: str) -> None:
        self._planner.closed = True
        self._reason = self._reason or reason

    def _break(self, why: str) -> None:
        if not (self._script.killed or self._broken):
            self._broken = why
            self._loop.post(self._script.kill)

    def _hear(self, message: Item) -> None:
        match message:
            case m.Submit():
                self._script_waits = False
                self._dispatcher.submit(message)
            case r.Observed() | r.Bound() | r.Handled() | r.Recalled() | r.Rewound() | r.Noted() | r.Sighted():
                self._writer.record(message)
            case m.Waiting(received):
                self._script_waits = received == self._delivered
            case m.OpenPool():
                self._dispatcher.open_pool(message, self._script.channel.take_socket)
            case m.ClosePool(pool):
                self._dispatcher.close_pool(pool)
            case m.Cancel(ids, running):
                self._script_waits = False
                self._script.send(m.Answer(self._dispatcher.cancel(ids, running)))
            case m.IsRunning(id):
                self._dispatcher.start_work()
                self._script.send(m.Answer(id in self._planner.tries))
            case m.Notice(text):
                self.say(text)
            case m.Warn(text):
                self.warn(text)
            case m.Replaying(done, total):
                self._follow_replay(done, total)
            case m.SavesIn(seconds):
                self._deadline.save_s = seconds
            case m.Exiting():
                self._hear_exit(message)
            case r.Checkpointed():
                self._writer.record(message)
                self._writer.sync()

    def _follow_replay(self, done: int, total: int) -> None:
        if done >= total and self._replayed and self.now() > self._deadline.limit / 10:
            self.say(
                f"Replay took {format_duration(self.now())}, over a tenth of the time limit. "
                "With hpcrun.restore and hpcrun.checkpoint it would start near the end."
            )
        self._replayed = (done, total) if done < total else None

    def _hear_exit(self, message: m.Exiting) -> None:
        if message.reason == "storage":
            raise StorageError(message.detail)
        self._exiting = message
        self._planner.closed = True
        self._dispatcher.cut_all()
        if message.state in ("suspended", "diverged"):  # the script may swallow that, and never end
            self._deadline.allow(self.now(), WARNING_GRACE_S)
        self._take_stock()

    def _take_stock(self) -> None:
        """CallArguments while the script's pools are open, and so the planner still has their tasks."""
        planner, attempt = self._planner, self._writer.state.attempts[-1]
        if planner.has_waiting:
            planner.learn(self.now())
        self._held = max(0, planner.waiting - attempt.paused - attempt.cut), planner.work_left_s()
        if (
            self._reason == "walltime"
            and not self.signalled
            and (text := estimates.misfits(planner, self.now(), self._deadline.limit))
        ):
            self.say(text)

    def _ending(self, code: int) -> r.Ended:
        estimates.remember(self._writer, self._planner)
        state, reason, detail = self._exiting or ("complete", None, "")
        if self._broken and not self._exiting:
            state, reason = ("crashed", None) if self._staffing.briefed else ("failed", "backend")
            detail = self._broken
        elif state == "complete" and self._script.killed:
            state = "suspended"
        elif state == "complete" and code:
            state, reason = ("crashed", None) if code < 0 else ("failed", "script")
            detail = f"The script {describe_exit(code)}."
        if state in ("crashed", "failed") or reason == "handler":
            self._linger(DOUBT_S if state != "failed" else 0.0, lambda: self.signalled)
            if self.signalled:  # which may have reached the script first; a true failure will come again
                state, detail = "suspended", ""
        if state == "suspended":
            state, reason, detail = self._suspension()
        return r.Ended(r.stamp(self.now()), state, None if reason == "handler" else reason, detail, *self._held)

    def _suspension(self) -> tuple[str, str | None, str]:
        if self._reason == "errors":
            return "errored", None, f"Stopped after {plural(self._errors, 'error')}, as --max-errors asks."
        if (job := self._job) and self._reason != "user":
            self._linger(self._deadline.margin_s / 2, lambda: not job.asking)
            if job.reason:
                return "suspended", job.reason, ""
        return "suspended", self._reason or "walltime", ""

    def _linger(self, seconds: float, until: Callable[[], bool]) -> None:
        end = self.now() + seconds
        self._writer.flush()
        self._heed_signals()
        while not until() and self.now() < end:
            self._loop.wait(end - self.now())
            self._heed_signals()
