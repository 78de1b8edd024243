"""A run's stop rules, together with the curves that they decide from."""

from hpcrun.model.records import Record
from hpcrun.model.settings import Settings
from hpcrun.stop_rules.asha import Asha
from hpcrun.stop_rules.base import StopRule
from hpcrun.stop_rules.curves import Curves
from hpcrun.stop_rules.median import Median
from hpcrun.stop_rules.threshold import Thresholds

_BY_NAME: dict[str, type[StopRule]] = {"median": Median, "asha": Asha}  # for `--early-stop`


class Judge:
    """Takes in the journal's records, and says which evaluations to stop early."""

    def __init__(self, settings: Settings) -> None:
        self.curves = Curves(settings)
        self._rules: list[StopRule] = [Thresholds(settings)] if settings.stop_rules else []
        if settings.early_stop:
            self._rules.append(_BY_NAME[settings.early_stop](settings))

    def apply(self, record: Record) -> None:
        self.curves.apply(record)

    def reason_to_stop(self, id: int) -> str | None:
        """Why the evaluation should stop after its latest report, by the first rule to say so."""
        for rule in self._rules:
            if reason := rule.reason_to_stop(self.curves.unfinished[id], self.curves):
                return reason
        return None
