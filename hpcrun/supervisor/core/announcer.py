"""What an attempt tells the user, and when. Nothing here changes what the attempt does."""

import math

from hpcrun.ipc.messages import Advice
from hpcrun.model.checkpoints import where_set_aside
from hpcrun.model.facts import ADVICE
from hpcrun.model.records import Noted
from hpcrun.model.text import nothing_is_recorded
from hpcrun.supervisor.core.instructions import Instruct, Recorder, Say
from hpcrun.supervisor.core.terms import AttemptTerms

# The script may be loading its data. So the warning that nothing is being recorded waits this
# long, or for this share of the time limit if that is less.
_PATIENCE_S = 120.0
_PATIENT_SHARE = 0.2
_WORKERLESS_S = 30.0  # without a worker, until the first warning
_CALLBACKS_S = 10.0  # callbacks may be due for this long before a warning
_CALLBACKS_ARE_DUE = (
    "All evaluations have ended, and the script has not let their callbacks run. If it is waiting "
    "for those, it will wait for ever: callbacks run only while it waits for a result, a thread, a "
    "queue.Queue or a threading.Event. Wait for one of those, or leave that pool out with "
    "--adopt-only."
)


class Announcer:
    """Gives each warning once in a run, and holds back what is worth saying only after a while."""

    def __init__(self, terms: AttemptTerms, recorder: Recorder, instruct: Instruct) -> None:
        self._terms = terms
        self._recorder = recorder
        self._instruct = instruct
        self._advice: Advice | None = None  # the latest on what would record the script's work
        self._has_given_advice = False
        self._script_began = 0.0
        self._set_aside_said = 0  # how many set-aside checkpoints the user has been told of
        self._complain_at = _WORKERLESS_S  # when to warn that there are no workers
        # When callbacks were first seen to wait for nothing but the script itself.
        self._callbacks_due_since: float | None = None

    def say(self, text: str) -> None:
        self._instruct(Say(text))

    def warn(self, text: str) -> None:
        """Show a warning, unless the run has had it before. `status` shows it from then on."""
        if text not in self._recorder.state.warnings:
            self._recorder.record(Noted(text))
            self.say(f"Warning: {text}")

    def say_what_was_set_aside(self) -> None:
        attempts = self._recorder.state.attempts
        if not attempts or self._terms.config.rehearsal:  # `check` starts over on purpose
            return
        if unsaid := attempts[-1].set_aside[self._set_aside_said :]:
            self._set_aside_said += len(unsaid)
            self.warn(where_set_aside(unsaid, self._terms.config.root))

    def on_script_start(self, now: float) -> None:
        """Note when the script began, which is late if a cluster was slow to start its workers."""
        self._script_began = now

    def take_advice(self, advice: Advice) -> None:
        """Remember the script's advice on how its work could be recorded.

        A rehearsal records each advice at once, since `check` kills its attempts at any time.
        """
        self._advice = advice
        if self._terms.config.rehearsal:
            self.keep_advice()

    def give_advice_if_due(self, now: float, limit: float) -> None:
        """Warn, once, that nothing is being recorded, if that is certain or has lasted long."""
        if self._has_given_advice or not self._advice:
            return
        patience_s = min(_PATIENCE_S, _PATIENT_SHARE * limit)
        if self._advice.is_certain or now > self._script_began + patience_s:
            self._has_given_advice = True
            if self.keep_advice():
                self.say(f"Warning: {nothing_is_recorded(self._advice.text)}")

    def keep_advice(self) -> bool:
        """Record the latest advice, if nothing else has been saved. Returns whether it has."""
        if not (self._advice and self._recorder.state.has_saved_nothing()):
            return False
        self._recorder.record(ADVICE.record(self._advice.text))
        return True

    def on_slots_changed(self, now: float) -> None:
        self._complain_at = now + _WORKERLESS_S

    def on_having_no_workers(self, now: float) -> None:
        if now <= self._complain_at:
            return
        self._complain_at = now + max(_WORKERLESS_S, now)
        if self._terms.options.join:
            self.say("No job lends workers to this run. Waiting.")
        else:
            backend = self._terms.settings.backend
            self.say(f"Warning: the {backend} cluster has no workers for this run. Waiting.")

    def check_callbacks(self, are_due: bool, now: float) -> None:
        """Warn if the script has left its callbacks unrun for long.

        `are_due` says that the script has callbacks to run, and no evaluation is left to wait for.
        """
        if not are_due:
            self._callbacks_due_since = None
        elif self._callbacks_due_since is None:
            self._callbacks_due_since = now
        elif now > self._callbacks_due_since + _CALLBACKS_S:
            self._callbacks_due_since = math.inf
            self.say(_CALLBACKS_ARE_DUE)
