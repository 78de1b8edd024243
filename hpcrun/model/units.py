"""Durations and counts, as people type and read them."""

import contextlib
import math
import os
import re

from hpcrun.model.errors import HpcrunError

_UNIT_S = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_LONGEST_S = 250 * 365 * 86400  # the kernel's timers count nanoseconds in 64 bits
_PART = re.compile(r"(\d+\.?\d*|\.\d+) *(ms|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) *")
_SBATCH = re.compile(r"(?:(\d+)-)?(\d+(?::\d+){0,2})?")


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `45m` or `1h30m`."""
    spelled = text.strip().lower()
    if not spelled or _PART.sub("", spelled):
        raise HpcrunError(f"{text!r} is not a duration. Give it a unit, as in 90s, 45m or 1h30m.")
    seconds = sum(float(n) * _UNIT_S[unit if unit == "ms" else unit[0]] for n, unit in _PART.findall(spelled))
    if seconds > _LONGEST_S:
        raise HpcrunError(f"{text[:40]!r} is over 250 years. Give a shorter time, or leave the option out.")
    return seconds


def parse_walltime(text: str) -> float:
    """Seconds in a duration, or in any spelling of `sbatch --time`. No limit is infinity."""
    spelled = text.strip().lower()
    if spelled in ("-1", "unlimited", "infinite"):
        return math.inf
    if spelled and (match := _SBATCH.fullmatch(spelled)):
        days, fields = match[1], [float(n) for n in match[2].split(":")] if match[2] else []
        units = (3600, 60, 1) if days or len(fields) == 3 else (60, 1)
        return float(days or 0) * 86400 + sum(n * u for n, u in zip(fields, units, strict=False)) or math.inf
    try:
        return parse_duration(text) or math.inf
    except HpcrunError:
        raise HpcrunError(
            f"{text!r} is not a time limit. Write 90s, 45m or 1h30m, or as for sbatch: 30, 4:00:00, 2-12."
        ) from None


def seconds_in_environment(name: str, default: float) -> float:
    text = os.environ.get(name, str(default))
    with contextlib.suppress(ValueError):
        if (seconds := float(text)) >= 0:
            return seconds
    raise HpcrunError(f"{name} is {text!r}. Set it to a plain number of seconds, such as {default}.")


def format_duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.2g}s" if seconds >= 0.001 else "0s"
    whole = round(seconds)
    for large, small in ("dh", "hm", "ms"):
        many, rest = divmod(whole, int(_UNIT_S[large]))
        if many:
            few = rest // int(_UNIT_S[small])
            return f"{many}{large}{few}{small}" if few else f"{many}{large}"
    return f"{whole}s"


def parse_size(text: str) -> int:
    """Bytes in `500M`, `1.5GB` or `2GiB`. As in Slurm, the units are powers of 1024."""
    if not (match := re.fullmatch(r"(\d+\.?\d*|\.\d+) *([kmgt])(i?b)?", text.strip().lower())):
        raise HpcrunError(f"{text!r} is not a size. Give it a unit, as in 500M or 4G.")
    return int(min(float(match[1]), 2.0**64) * 1024 ** ("kmgt".index(match[2]) + 1))


def format_size(size: float) -> str:
    return f"{size / 2**30:.1f}G" if size >= 2**30 else f"{size / 2**20:.0f}M"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_counts(numbers: dict[str, int]) -> str:
    """Of evaluations by state: those that finished, and each other state that has any."""
    order = ("finished", *numbers)
    parts = {name: f"{numbers[name]:,} {name.replace('_', ' ')}" for name in order if numbers[name] or name == order[0]}
    return ", ".join(parts.values())
