"""A `--stop-rule`, in our spelling or in Katib's."""

import contextlib
import operator
import re
from typing import NamedTuple

from hpcrun.model.errors import HpcrunError
from hpcrun.model.settings import Settings
from hpcrun.stop_rules.base import StopRule
from hpcrun.stop_rules.curves import Curve, Curves

_COMPARISONS = {
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
    "<=": operator.le,
    ">=": operator.ge,
}
_KATIB = {"less": "<", "greater": ">", "equal": "="}
_KATIB_RULE = re.compile(
    r"(?P<metric>[^;]+);(?P<value>[^;]+);\s*(?P<sign>less|greater|equal)\s*"
    r"(?:;\s*(?:(?P<start>\d+)\s*)?)?",
    re.IGNORECASE,
)
_SHORT_RULE = re.compile(
    r"(?P<metric>[^<>=;]+)(?P<sign>[<>]=?|=)=?(?P<value>[^@]+)(?:@\s*(?P<start>\d+)\s*)?"
)


class Threshold(NamedTuple):
    metric: str
    sign: str
    value: float
    start: int  # the rule holds only once the metric has been reported so often

    def __str__(self) -> str:
        return f"{self.metric}{self.sign}{self.value:g}"

    def holds_for(self, value: float) -> bool:
        return bool(_COMPARISONS[self.sign](value, self.value))


class Thresholds(StopRule):
    """Stops an evaluation for which every `--stop-rule` holds."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._rules = [parse_rule(text) for text in settings.stop_rules]

    def reason_to_stop(self, curve: Curve, curves: Curves) -> str | None:
        for rule in self._rules:
            if curve.counts[rule.metric] < max(1, rule.start):
                return None
            value = curve.latest[rule.metric]
            if rule.metric == curves.metric:  # the run's own metric is judged by its best value
                value = curves.sign * curve.best
            if not rule.holds_for(value):
                return None
        return f"met {' and '.join(map(str, self._rules))}"


def parse_rule(text: str) -> Threshold:
    if match := _KATIB_RULE.fullmatch(text) or _SHORT_RULE.fullmatch(text):
        sign = _KATIB.get(match["sign"].lower(), match["sign"])
        start = int(match["start"] or 0)
        with contextlib.suppress(ValueError):  # the value is no number
            return Threshold(match["metric"].strip(), sign, float(match["value"]), start)
    raise HpcrunError(
        f"--stop-rule {text!r} is not a rule. Write 'accuracy<0.8@4' or 'accuracy;0.8;less;4'."
    )
