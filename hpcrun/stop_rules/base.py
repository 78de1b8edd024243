"""What a stop rule is."""

from abc import ABC, abstractmethod

from hpcrun.model.settings import Settings
from hpcrun.stop_rules.curves import Curve, Curves


class StopRule(ABC):
    """Decides from the curves alone whether an evaluation stops early.

    The curves are a fold over the journal, so a resume changes no decision.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @abstractmethod
    def reason_to_stop(self, curve: Curve, curves: Curves) -> str | None:
        """Why the evaluation with this curve should stop after its latest report, or None."""
