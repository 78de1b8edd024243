"""The checkpoints and reports of a script that works by itself."""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

from hpcrun.identity.fingerprint import fingerprint
from hpcrun.ipc.messages import MayPause
from hpcrun.model.facts import FIRST_STATE
from hpcrun.model.metrics import Metrics, StepCounter
from hpcrun.model.records import ScriptReported, stamp
from hpcrun.script.runtime import Runtime

# So many reports are all recorded. Beyond them, one a second is.
_ALL_REPORTS = 10_000
_ADVISE_AFTER_S = 10.0  # advice comes once the script has worked this long on one thread


class LongJobProgress:
    """Measures the own work in each checkpoint, and records the script's reports.

    It suspends the script at the last checkpoint for which there is time.
    """

    def __init__(self, runtime: Runtime) -> None:
        # How many reports the script has made; checkpoints hold this count.
        self.reports = runtime.history.reports_kept
        # `check` puts a function here that gets each checkpoint, and returns whether to suspend.
        self.on_checkpoint: Callable[[int, Any], bool] = lambda number, state: False
        self._runtime = runtime
        self._steps = StepCounter()
        self._began = time.monotonic()
        # The time of the last restore or checkpoint, and the number of submissions by then.
        self._since = self._began
        self._submitted = 0
        # The fingerprint of the restored state, until a checkpoint has another.
        self._restored: str | None = None
        self._repeats_itself = False
        self._has_advised = False
        self._reported_at = 0.0
        self._unsent: ScriptReported | None = None

    def begin(self, state: Any, is_from_own_work: bool) -> None:
        """Start timing the script's own work, from the `state` that `restore` returns."""
        self._start_interval(time.monotonic())
        self._restored = _fingerprint(state) if is_from_own_work else None

    def seconds_in(self, state: Any) -> float:
        """The seconds of own work since the last restore or checkpoint; 0 if `state` is not new."""
        if not self._has_worked_alone():
            return 0.0
        if self._restored is not None:
            current = _fingerprint(state)
            if current == self._restored:
                return 0.0
            self._restored = None
            # A script that makes no use of what `restore` gave it comes to the same first state in
            # every attempt.
            self._repeats_itself = current == FIRST_STATE.read(self._runtime.history.facts)
            self._runtime.link.send(FIRST_STATE.record(current))
        if self._repeats_itself:
            return 0.0
        return max(1e-4, stamp(time.monotonic() - self._since))  # 0 would stand for no work

    def after_checkpoint(self, state: Any, number: int, began: float) -> None:
        """After a checkpoint of own work, suspend the script if time is up or `check` wants it.

        `number` counts the stage's checkpoints since its last evaluation, from 1. `began` is when
        the save began.
        """
        runtime = self._runtime
        now = time.monotonic()
        offer = MayPause(interval_s=began - self._since, save_s=now - began)
        has_worked_alone = self._has_worked_alone()
        self._start_interval(now)
        if not has_worked_alone or runtime.session.replaying:
            return
        self._advise_on_threads(now)
        time_is_up = runtime.inbox.ask(offer)
        if self.on_checkpoint(number, state) or time_is_up:
            runtime.halt.suspend()

    def after_loops_checkpoint(self, state: Any, number: int) -> bool:
        """Note a loop's checkpoint, and return whether `check` wants the script to stop there.

        A loop asks for itself whether time is up.
        """
        now = time.monotonic()
        has_worked_alone = self._has_worked_alone()
        self._start_interval(now)
        self._advise_on_threads(now)
        return has_worked_alone and self.on_checkpoint(number, state)

    def report(self, metrics: Metrics) -> None:
        self.reports += 1
        self._unsent = ScriptReported(self._steps.step_of(metrics, self.reports), metrics)
        if self.reports <= _ALL_REPORTS or time.monotonic() > self._reported_at + 1:
            self.send_last_report()

    def reports_as_saved(self) -> dict[str, Any]:
        return {"reports": self.reports, "steps": self._steps.as_saved()}

    def restore_reports(self, ours: dict[str, Any]) -> None:
        self.reports = ours.get("reports", 0)
        self._steps = StepCounter(*ours.get("steps", ()))

    def send_last_report(self) -> None:
        if self._unsent and not self._runtime.halt.is_set:
            self._runtime.link.send(self._unsent)
            self._runtime.link.flush()
            self._reported_at = time.monotonic()
            self._unsent = None

    def _start_interval(self, now: float) -> None:
        self._since = now
        self._submitted = self._runtime.session.place.submitted

    def _has_worked_alone(self) -> bool:
        """Whether the script has submitted nothing since its last restore or checkpoint."""
        session = self._runtime.session
        return session.is_supervised and session.place.submitted == self._submitted

    def _advise_on_threads(self, now: float) -> None:
        if self._has_advised or self._runtime.session.place.submitted:
            return
        if now < self._began + _ADVISE_AFTER_S:
            return
        self._has_advised = True
        link = self._runtime.link
        if link.workers > 1 and os.environ.get("OMP_NUM_THREADS") == "1" and "numpy" in sys.modules:
            link.notice(
                "The script works by itself, and its maths libraries have 1 thread of "
                f"{link.workers}. To use all, begin the run with --cpus-per-eval {link.workers}."
            )


def _fingerprint(state: Any) -> str:
    try:
        return fingerprint(state)
    except Exception:  # then every state counts as new
        return os.urandom(8).hex()
