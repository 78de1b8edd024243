"""A `--stop-rule`, in our spelling or in Katib's."""

import operator
import re
from typing import NamedTuple

from hpcrun.model.errors import HpcrunError
from hpcrun.model.settings import Settings
from hpcrun.stop_rules.base import StopRule
from hpcrun.stop_rules.curves import Curve, Curves

_COMPARISONS = {"<": operator.lt, ">": operator.gt, "=": operator.eq, "<=": operator.le, ">=": operator.ge}
_KATIB = {"less": "<", "greater": ">", "equal": "="}


class Threshold(NamedTuple):
    metric: str
    sign: str
    value: float
    start: int

    def __str__(self) -> str:
        return f"{self.metric}{self.sign}{self.value:g}"

    def holds_for(self, value: float) -> bool:
        return bool(_COMPARISONS[self.sign](value, self.value))


class Thresholds(StopRule):
    """Stops an evaluation for which every `--stop-rule` holds."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._rules = [parse_rule(text) for text in settings.stop_rules]

    def verdict(self, curve: Curve, curves: Curves) -> str | None:
        for rule in self._rules:
            if curve.counts[rule.metric] < max(1, rule.start):
                return None
            is_the_runs = rule.metric == curves.metric  # which is judged by its best value
            if not rule.holds_for(curves.sign * curve.best if is_the_runs else curve.latest[rule.metric]):
                return None
        return f"met {' and '.join(map(str, self._rules))}"


def parse_rule(text: str) -> Threshold:
    katib = re.fullmatch(r"([^;]+);([^;]+);\s*(less|greater|equal)\s*(?:;\s*(\d*)\s*)?", text, re.IGNORECASE)
    short = re.fullmatch(r"([^<>=;]+)([<>]=?|=)=?([^@]+)(?:@\s*(\d+)\s*)?", text)
    try:
        if katib:
            return Threshold(katib[1].strip(), _KATIB[katib[3].lower()], float(katib[2]), int(katib[4] or 0))
        if short:
            return Threshold(short[1].strip(), short[2], float(short[3]), int(short[4] or 0))
    except ValueError:
        pass
    raise HpcrunError(f"--stop-rule {text!r} is not a rule. Write 'accuracy<0.8@4' or 'accuracy;0.8;less;4'.")
