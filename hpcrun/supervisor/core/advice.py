"""When to tell the user that nothing is being recorded, and what would change that."""

from hpcrun.ipc.messages import Advice
from hpcrun.model.facts import ADVICE
from hpcrun.model.text import nothing_is_recorded
from hpcrun.supervisor.core.instructions import Instruct, Recorder, Say

# The script may spend this long on loading its data, or this share of the time limit.
_PATIENCE_S = 120.0
_PATIENT_SHARE = 0.2


class Adviser:
    """Holds the script's latest advice until it is due. `status` shows it from then on."""

    def __init__(self, recorder: Recorder, instruct: Instruct, is_rehearsal: bool) -> None:
        """`check` kills its attempts at any time, so a rehearsal keeps each advice at once."""
        self._is_rehearsal = is_rehearsal
        self._latest: Advice | None = None
        self._recorder = recorder
        self._instruct = instruct
        self._has_warned = False

    def take(self, advice: Advice) -> None:
        self._latest = advice
        if self._is_rehearsal:
            self.keep()

    def warn_if_due(self, now: float, limit: float) -> None:
        if self._has_warned or not self._latest:
            return
        if self._latest.is_certain or now > min(_PATIENCE_S, _PATIENT_SHARE * limit):
            self._has_warned = True
            if self.keep():
                self._instruct(Say(f"Warning: {nothing_is_recorded(self._latest.text)}"))

    def keep(self) -> bool:
        """Record the latest advice, if it still applies. Returns whether it does."""
        if not (self._latest and self._recorder.state.has_saved_nothing()):
            return False
        self._recorder.record(ADVICE.record(self._latest.text))
        return True
