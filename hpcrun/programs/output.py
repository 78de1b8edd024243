"""Reading metrics from a program's output."""

import json
import re

from hpcrun.model.errors import HpcrunError
from hpcrun.model.metrics import Metrics

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[ed][-+]?\d+)?|nan|inf(?:inity)?)"
_PAIR = re.compile(rf"(?<![\w./@-])([^\W\d][\w./@-]*)[ \t]*=[ \t]*({_NUMBER})(?!\w|[.,:/-]\d|\.\w)", re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LINE_END = re.compile(rb"[\r\n]")
_LONGEST_LINE = 1 << 16


def compile_pattern(text: str, metric: str | None) -> re.Pattern[str]:
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise HpcrunError(f"--metric-regex {text!r} is not a regular expression: {error}.") from None
    if not (pattern.groupindex or pattern.groups == 2 or (pattern.groups == 1 and metric)):
        raise HpcrunError(
            f"--metric-regex {text!r} needs two groups (a name and a value), groups named after metrics, "
            "or one group together with --metric."
        )
    return pattern


def number(text: str) -> float | None:
    try:
        if len(text) < 19 and text.lstrip("+-").isdecimal():
            return int(text)
        return float(text.lower().replace("d", "e"))  # Fortran writes 1.0D-3
    except ValueError:
        return None


class MetricReader:
    """Takes output in pieces of any size, and holds at most one line of it."""

    def __init__(self, pattern: str | None = None, metric: str | None = None) -> None:
        self._pattern = compile_pattern(pattern, metric) if pattern else None
        self._metric = metric
        self._partial = b""

    def feed(self, data: bytes) -> list[Metrics]:
        """The metrics of each whole line that has some. Empty `data` ends the last line."""
        whole = self._partial + (data or b"\n")
        end = max(whole.rfind(b"\n"), whole.rfind(b"\r")) + 1
        whole, self._partial = whole[:end], whole[end:][-_LONGEST_LINE:]
        if not self._pattern and b"=" not in whole and b"{" not in whole:
            return []
        lines = (line.decode(errors="replace") for line in _LINE_END.split(whole) if line)
        return [metrics for line in lines if (metrics := self._read(_COLOUR.sub("", line)))]

    def _read(self, line: str) -> Metrics:
        if pattern := self._pattern:
            matches = list(pattern.finditer(line))
            if pattern.groupindex.keys() - {"name", "value"}:
                pairs = [pair for match in matches for pair in match.groupdict().items()]
            elif len(pattern.groupindex) == 2:
                pairs = [(match["name"], match["value"]) for match in matches]
            else:
                pairs = [
                    (match[1], match[2]) if pattern.groups > 1 else (self._metric or "value", match[1])
                    for match in matches
                ]
        elif line.lstrip().startswith("{") and (found := from_json(line)) is not None:
            return found
        else:
            pairs = _PAIR.findall(line)
        return {name: value for name, text in pairs if name and text and (value := number(text)) is not None}


def from_json(text: str) -> Metrics | None:
    try:
        fields = json.loads(text).items()
    except (ValueError, AttributeError, RecursionError):
        return None
    return {
        name: value
        for name, item in fields
        if type(item) in (int, float, str) and (value := number(str(item))) is not None
    }
