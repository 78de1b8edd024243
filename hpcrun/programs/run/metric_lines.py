"""The metrics of one line of a program's output."""

import json
import math
import re
from collections.abc import Collection

from hpcrun.model.metrics import Metrics
from hpcrun.programs.run.metric_regex import MetricRegex
from hpcrun.programs.run.numbers import ENTIRE_NUMBER, NUMBER, parse_number

Values = dict[str, float | None]  # None stands for a text that is not a number

_WORD_START = r"(?<![\w./@-])"
_NAME = r"[^\W\d][\w./@-]*"
_WRAPPER = r"(?:[A-Za-z][\w.]*\(\[?|')?"  # as in tensor(0.1) and '0.1'
_QUALIFIERS = (
    "train|training|val|valid|validation|test|eval|best|min|max|mean|avg|average|total|previous"
)
_QUALIFIER = rf"(?:(?P<qualifier>(?i:{_QUALIFIERS})) )??"
_PAIR = re.compile(rf"{_WORD_START}({_NAME})[ \t]*=[ \t]*({ENTIRE_NUMBER})")
_WRAPPED_NUMBER = re.compile(_WRAPPER + ENTIRE_NUMBER)
_LIKE_A_VALUE = re.compile(r"[-+\[(]*\d|\*|(?i:none|null|missing|nothing)\b")
# What follows `name=` in a comparison, and in the name of a file such as loss=0.12.pt.
_NO_VALUE = re.compile(rf"=|{NUMBER}\.[a-z]{{2}}")
# Python's warnings quote the line that caused them, such as `  loss = criterion(output, target)`.
_QUOTED_CODE = re.compile(r"  +\w+ = [\w.]+\((?!nan|inf)[a-z_)]")
_MOST_NAMES = 1000  # an evaluation keeps no more metrics than this
_UNREADABLE = "The program prints {name} in a form that is not read as one number"


class LineReader:
    """Reads a program's lines in order, since a text's meaning depends on what was printed before.

    A metric is *plain* as `name=value` or in JSON. It is *loose* in the other spellings, such as
    `name: value`, which are read only for the metrics that the user has named.

    Once a metric has had a number, a value of it that cannot be read is reported as NaN. Otherwise
    the number before would pass for the result.
    """

    def __init__(
        self, pattern: str | None, metric: str | None, named: Collection[str], plain: Metrics
    ) -> None:
        """The caller keeps `plain` up to date, with the latest plain value of each metric."""
        # A warning for each metric whose text is unreadable, or could mean two things.
        self.doubts: dict[str, str] = {}
        self.carried: set[str] = set()  # the metrics that an earlier try has reported
        self._named = named
        self._plain = plain
        self._users_pattern: MetricRegex | None = None
        self._loose: re.Pattern[str] | None = None
        if pattern:
            self._users_pattern = MetricRegex(pattern, metric, named, self.doubts)
        elif named:
            self._loose = _loose_pattern(named)
        self._labels = _label_pattern(named)
        # The words, such as "train", that have stood before each metric's name.
        self._qualifiers: dict[str, set[str]] = {}
        self._numbered: set[str] = set()  # the metrics that have had a number
        self._after_colon: set[str] = set()  # those that have had one after a colon, as in JSON
        # The carried or named metrics that had an unreadable text before any number.
        self._unreadable_at_first: set[str] = set()

    def may_find_any(self, data: bytes) -> bool:
        """Whether `data` may hold a metric. This spares most output the split into lines."""
        if self._users_pattern or b"=" in data or b"{" in data:
            return True
        return b":" in data and bool(self._loose or self._after_colon)

    def read_json(self, text: str) -> Metrics:
        return self._as_metrics(_from_json(text) or {})

    def read(self, line: str) -> tuple[Metrics, Metrics]:
        """The line's plain metrics, and its loose ones."""
        if self._users_pattern:
            return self._as_metrics(self._users_pattern.read(line)), {}
        fields = _from_json(line) if line.lstrip().startswith("{") else None
        is_json = fields is not None
        if fields is None:
            fields = {name: parse_number(text) for name, text in _PAIR.findall(line)}
        plain = self._as_metrics(fields)
        if is_json:
            self._after_colon.update(plain.keys() & self._numbered)
        loose = self._as_metrics(self._read_loosely(line, plain))
        signs = line.count("=") + line.count(":")
        if signs <= len(plain) + len(loose):  # a number was read after each, so none is unreadable
            return plain, loose
        for name, sign in self._find_unreadable(line).items():
            if name in plain and (is_json or sign == ":"):
                continue  # a key of an inner object, or a remark beside the value
            loose.pop(name, None)
            target = plain if sign == "=" else loose
            target.update(self._as_metrics({name: None}))
        return plain, loose

    def _as_metrics(self, values: Values) -> Metrics:
        """Turn values into metrics, and note which metrics have had a number.

        A text that is no number becomes NaN if its metric has had a number, and is else left out.
        """
        metrics: Metrics = {}
        for name, value in values.items():
            if value is not None:
                metrics[name] = value
                if len(self._numbered) < _MOST_NAMES or name in self._named:
                    self._numbered.add(name)
            elif name in self._numbered:
                metrics[name] = self._count_as_nan(name)
            elif name in self.carried or name in self._named:
                self._unreadable_at_first.add(name)
        return metrics

    def withdraw_carried(self) -> list[Metrics]:
        """NaN for an earlier try's metrics, where this try has printed only unreadable values.

        This waits for the end of the output, because a program that starts again may first show
        settings such as `loss=mse`.
        """
        never_read = sorted(self._unreadable_at_first - self._numbered)
        self._unreadable_at_first.clear()
        withdrawn = {}
        for name in never_read:
            if name in self.carried:
                withdrawn[name] = self._count_as_nan(name)
            else:
                self.doubts[name] = _UNREADABLE.format(name=name)
        return [withdrawn] if withdrawn else []

    def _count_as_nan(self, name: str) -> float:
        self.doubts[name] = _UNREADABLE.format(name=name) + ", and counts as NaN"
        return math.nan

    def _find_unreadable(self, line: str) -> dict[str, str]:
        """The names whose last value in the line is no number, each with its sign: `=` or `:`."""
        unreadable: dict[str, str] = {}
        if _QUOTED_CODE.match(line):
            return unreadable
        for label in self._labels.finditer(line):
            name = label["name"]
            if _NO_VALUE.match(line, label.end()) or not self._announces_value(label):
                continue
            if self._is_number_after(label):
                unreadable.pop(name, None)
            else:
                unreadable[name] = label["sign"]
        return unreadable

    def _announces_value(self, label: re.Match[str]) -> bool:
        """Whether a value of the metric must follow the label.

        A colon also stands in sentences, as in `Plot of loss: saved`.
        """
        name = label["name"]
        if label["sign"] == "=":
            return True
        if label["qualifier"] and name in self._plain:  # a closing remark, as in "best loss: None"
            return False
        if name in self._after_colon or name in self.carried:
            return True
        return name in self._named and bool(_LIKE_A_VALUE.match(label.string, label.end()))

    def _is_number_after(self, label: re.Match[str]) -> bool:
        """Whether a number that is read follows the label.

        `loss=tensor(0.1)` is read only if the user has named `loss`. Otherwise it is unreadable,
        so that it does not leave the number before as the result.
        """
        if label["sign"] == "=" and label["name"] not in self._named:
            return bool(_PAIR.match(label.string, label.start("name")))
        return bool(_WRAPPED_NUMBER.match(label.string, label.end()))

    def _read_loosely(self, line: str, plain: Metrics) -> Values:
        """The named metrics of the line that are not among its `plain` ones."""
        if self._loose is None:
            return {}
        found: Metrics = {}
        for match in self._loose.finditer(line):
            name = match["name"]
            value = parse_number(match["value"])
            assert value is not None
            was_plain_before = name in self._plain and name not in plain
            if was_plain_before and match["qualifier"]:
                continue  # a closing remark, as in "best loss: 0.1"
            if match["sign"] == ":":
                self._after_colon.add(name)
            if name in found and repr(found[name]) != repr(value):  # as text, NaN equals NaN
                self._note_ambiguity(name, "one line has two values for it, and the last is taken")
            if was_plain_before and not agree(value, self._plain[name]) and _follows_word(match):
                self._note_ambiguity(name, "it is printed with and without another word before it")
            self._note_qualifier(name, match["qualifier"] or "")
            found[name] = value
        return {name: value for name, value in found.items() if name not in plain}

    def _note_qualifier(self, name: str, qualifier: str) -> None:
        """Warn if the name has had two qualifiers: `train loss` and `val loss` are both `loss`."""
        qualifiers = self._qualifiers.setdefault(name, set())
        qualifiers.add(qualifier.lower())
        if len(qualifiers) > 1:
            first, second, *_ = (f"{word} {name}".strip() for word in sorted(qualifiers))
            reason = f"the program prints `{first}` and `{second}`, and the last is taken"
            self._note_ambiguity(name, reason)

    def _note_ambiguity(self, name: str, reason: str) -> None:
        self.doubts[name] = f"{name} is ambiguous: {reason}"


def _follows_word(match: re.Match[str]) -> bool:
    """Whether a letter and a space stand just before the match."""
    start = match.start()
    two_before = match.string[max(0, start - 2) : start]
    return re.fullmatch(r"[^\W\d] ", two_before) is not None


def _label(names: list[str]) -> str:
    """A pattern for one of these names with all that stands between it and its value."""
    return rf"{_WORD_START}{_QUALIFIER}(?P<name>{'|'.join(names)})['\"]?[ \t]*(?P<sign>[:=])[ \t]*"


def _label_pattern(named: Collection[str]) -> re.Pattern[str]:
    """The label of any metric. A name that the user has given may hold spaces, for example."""
    return re.compile(_label([*map(re.escape, sorted(named)), _NAME]))


def _loose_pattern(named: Collection[str]) -> re.Pattern[str]:
    """`loss: 0.1`, `'loss': 0.1` and `loss=tensor(0.1)`, as well as `loss=0.1`."""
    label = _label([*map(re.escape, sorted(named))])
    return re.compile(rf"{label}{_WRAPPER}(?P<value>{ENTIRE_NUMBER})")


def without_pairs(text: str) -> str:
    """`text` with each `name=value` taken out."""
    return _PAIR.sub("", text)


def agree(one: float, other: float) -> bool:
    """Whether the two numbers are equal, or one of them is the other rounded."""
    if one == other:
        return True
    shorter, longer = sorted((one, other), key=lambda value: len(repr(value)))
    mantissa, _, _ = repr(abs(shorter)).partition("e")
    digits = max(2, len(mantissa.replace(".", "").strip("0")))
    return math.isfinite(longer) and float(f"{longer:.{digits}g}") == shorter


def _from_json(text: str) -> Values | None:
    """The fields of a JSON object, or None if `text` is not one."""
    try:
        fields = json.loads(text).items()
    except (ValueError, AttributeError, RecursionError):
        return None
    return {
        name: parse_number(str(item)) if type(item) in (int, float, str) else None
        for name, item in fields
    }
