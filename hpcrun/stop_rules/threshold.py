"""A `--stop-rule`, in our spelling or in Katib's."""

import operator
import re
from typing import NamedTuple

from hpcrun.model.errors import HpcrunError

_COMPARISONS = {"<": operator.lt, ">": operator.gt, "=": operator.eq, "<=": operator.le, ">=": operator.ge}
_KATIB = {"less": "<", "greater": ">", "equal": "="}


class Rule(NamedTuple):
    metric: str
    sign: str
    value: float
    start: int

    def __str__(self) -> str:
        return f"{self.metric}{self.sign}{self.value:g}"

    def holds_for(self, value: float) -> bool:
        return bool(_COMPARISONS[self.sign](value, self.value))


def parse_rule(text: str) -> Rule:
    katib = re.fullmatch(r"([^;]+);([^;]+);\s*(less|greater|equal)\s*(?:;\s*(\d*)\s*)?", text, re.IGNORECASE)
    short = re.fullmatch(r"([^<>=;]+)([<>]=?|=)=?([^@]+)(?:@\s*(\d+)\s*)?", text)
    try:
        if katib:
            return Rule(katib[1].strip(), _KATIB[katib[3].lower()], float(katib[2]), int(katib[4] or 0))
        if short:
            return Rule(short[1].strip(), short[2], float(short[3]), int(short[4] or 0))
    except ValueError:
        pass
    raise HpcrunError(f"--stop-rule {text!r} is not a rule. Write 'accuracy<0.8@4' or 'accuracy;0.8;less;4'.")
