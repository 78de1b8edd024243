"""Durations and counts, as people type and read them."""

import contextlib
import math
import os
import re

from hpcrun.model.errors import HpcrunError

_UNIT_S = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_LONGEST_S = 250 * 365 * 86400  # the kernel's timers count nanoseconds in 64 bits
_NUMBER = r"(?<!\d)(\d+(?:\.\d*)?|\.\d+)"
_SIZE = re.compile(rf"{_NUMBER} *([kmgt])(i?b)?")
_PART = re.compile(
    rf"{_NUMBER} *(ms|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) *"
)
_SBATCH = re.compile(r"(?:(\d+)-)?(\d+(?::\d+){0,2})?")


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `45m` or `1h30m`."""
    spelled = text.strip().lower()
    if not spelled or _PART.sub("", spelled):
        raise HpcrunError(f"{text!r} is not a duration. Give it a unit, as in 90s, 45m or 1h30m.")
    seconds = 0.0
    for number, unit in _PART.findall(spelled):
        short_unit = unit if unit == "ms" else unit[0]
        seconds += float(number) * _UNIT_S[short_unit]
    if seconds > _LONGEST_S:
        raise HpcrunError(
            f"{text[:40]!r} is over 250 years. Give a shorter time, or leave the option out."
        )
    return seconds


def parse_walltime(text: str) -> float:
    """Seconds in a duration, or in any spelling of `sbatch --time`. No limit is infinity."""
    spelled = text.strip().lower()
    if spelled in ("-1", "unlimited", "infinite"):
        return math.inf
    if spelled and (match := _SBATCH.fullmatch(spelled)):
        days, clock = match.groups()
        return _sbatch_seconds(days, clock) or math.inf
    try:
        return parse_duration(text) or math.inf
    except HpcrunError:
        raise HpcrunError(
            f"{text!r} is not a time limit. Write 90s, 45m or 1h30m, or as for sbatch: 30, "
            "4:00:00, 2-12."
        ) from None


def _sbatch_seconds(days: str | None, clock: str | None) -> float:
    """Seconds in a time of `sbatch`, given its days and its `clock`, such as `4:00:00`.

    The clock's first field is hours if there are days or three fields, and otherwise minutes.
    """
    fields = clock.split(":") if clock else []
    units = "hms" if days or len(fields) == 3 else "ms"
    seconds = float(days or 0) * _UNIT_S["d"]
    for field, unit in zip(fields, units, strict=False):
        seconds += float(field) * _UNIT_S[unit]
    return seconds


def seconds_in_environment(name: str, default: float) -> float:
    text = os.environ.get(name, str(default))
    with contextlib.suppress(ValueError):
        seconds = float(text)
        if seconds >= 0:
            return seconds
    raise HpcrunError(
        f"{name} is {text!r}. Set it to a plain number of seconds, such as {default}."
    )


def format_duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.2g}s" if seconds >= 0.001 else "0s"
    whole = round(seconds)
    # Each text is a pair of units: days and hours, hours and minutes, minutes and seconds.
    for large, small in ("dh", "hm", "ms"):
        many, rest = divmod(whole, int(_UNIT_S[large]))
        if many:
            few = rest // int(_UNIT_S[small])
            return f"{many}{large}{few}{small}" if few else f"{many}{large}"
    return f"{whole}s"


def parse_size(text: str) -> int:
    """Bytes in `500M`, `1.5GB` or `2GiB`. As in Slurm, the units are powers of 1024."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise HpcrunError(f"{text!r} is not a size. Give it a unit, as in 500M or 4G.")
    number = min(float(match[1]), 2.0**64)  # enough digits would make it infinite
    power = "kmgt".index(match[2]) + 1
    return int(number * 1024**power)


def format_size(size: float) -> str:
    if 0 < size < 2**20:
        return f"{math.ceil(size / 2**10)}K"
    return f"{size / 2**30:.1f}G" if size >= 2**30 else f"{size / 2**20:.0f}M"


def is_round_in_binary(number: int) -> bool:
    """Whether the number has at most three significant binary digits.

    That is true of 1 to 8, 10, 12, 14, 16, 20 and so on: ever fewer, however far a count goes.
    """
    return len(f"{number:b}".rstrip("0")) <= 3


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_counts(numbers: dict[str, int]) -> str:
    """The numbers of evaluations that have finished, and of each other state that has any."""
    parts = [f"{numbers['finished']:,} finished"]
    for name, number in numbers.items():
        if number and name != "finished":
            parts.append(f"{number:,} {name.replace('_', ' ')}")
    return ", ".join(parts)
