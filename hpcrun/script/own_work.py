"""Work that the script does by itself, between checkpoints with no evaluation in between, and its reports."""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

from hpcrun.ipc.messages import MayPause, Notice
from hpcrun.model.metrics import COUNTERS, Metrics
from hpcrun.model.records import ScriptReported, Sighted, stamp
from hpcrun.pickling.fingerprint import fingerprint
from hpcrun.script.session import Session

_ALL_REPORTS = 10_000  # beyond these, one a second is recorded
_FIRST_STATE = "first own state"
_THREADED_AFTER_S = 10.0


class OwnWork:
    """Says how much work each checkpoint holds, and suspends the script at the last one that fits."""

    def __init__(self, session: Session) -> None:
        self.reports = session.history.reports_kept  # so far; checkpoints hold this count
        self.on_checkpoint: Callable[[int, Any], bool] = lambda number, state: False  # true suspends, for `check`
        self._session = session
        self._since = self._began = time.monotonic()
        self._submitted = 0  # then
        self._restored: str | None = None  # the fingerprint of that state, until a checkpoint has another
        self._repeats_itself = self._has_advised = False
        self._reported_at = 0.0
        self._unsent: ScriptReported | None = None

    def begin(self, state: Any, is_from_own_work: bool) -> None:
        """Call with what `restore` returns."""
        self._since, self._submitted = time.monotonic(), self._session.place.submitted
        self._restored = _fingerprint(state) if is_from_own_work else None

    def seconds_in(self, state: Any) -> float:
        """0 unless the script has come to this state by itself, and is not going round in circles."""
        session = self._session
        if session.place.submitted != self._submitted or not session.changes:
            return 0.0
        if self._restored is not None:
            if (now := _fingerprint(state)) == self._restored:
                return 0.0
            # A script that makes no use of what `restore` gave it comes to the same first state in every attempt.
            self._restored, self._repeats_itself = None, now == session.history.facts.get(_FIRST_STATE)
            session.link.send(Sighted({_FIRST_STATE: now}))
        return 0.0 if self._repeats_itself else max(1e-4, stamp(time.monotonic() - self._since))

    def after_checkpoint(self, state: Any, number: int, began: float) -> None:
        """`number` counts the stage's checkpoints since its last evaluation, from 1."""
        session, since, now = self._session, self._since, time.monotonic()
        was_alone = session.place.submitted == self._submitted
        self._since, self._submitted = now, session.place.submitted
        if was_alone and session.changes and not session.replaying:
            self._advise_on_threads(now)
            if session.ask(MayPause(began - since, now - began)) | self.on_checkpoint(number, state):
                session.suspend()

    def report(self, metrics: Metrics) -> None:
        self.reports += 1
        counter = next((metrics[name] for name in COUNTERS if type(metrics.get(name)) is int), None)
        self._unsent = ScriptReported(self.reports if counter is None else int(counter), metrics)
        if self.reports <= _ALL_REPORTS or time.monotonic() > self._reported_at + 1:
            self.send_last_report()

    def send_last_report(self) -> None:
        if self._unsent and not self._session.halt:
            self._session.link.send(self._unsent)
            self._session.link.flush()
            self._reported_at, self._unsent = time.monotonic(), None

    def _advise_on_threads(self, now: float) -> None:
        session = self._session
        if self._has_advised or now < self._began + _THREADED_AFTER_S or session.place.submitted:
            return
        self._has_advised = True
        if session.link.workers > 1 and os.environ.get("OMP_NUM_THREADS") == "1" and "numpy" in sys.modules:
            session.link.send(
                Notice(
                    f"The script works by itself, and its maths libraries have 1 thread of {session.link.workers}. "
                    f"To use all, begin the run with --cpus-per-eval {session.link.workers}."
                )
            )


def _fingerprint(state: Any) -> str:
    try:
        return fingerprint(state)
    except Exception:  # then every state counts as new
        return os.urandom(8).hex()
