"""What `scontrol show job` says of a job, and whether two jobs ask for the same."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from hpcrun.model.units import parse_walltime
from hpcrun.schedulers.base import Environment
from hpcrun.schedulers.slurm.commands import quick_call

Fields = Mapping[str, str]

# These values may hold spaces, and each runs to the end of its line.
_FREE_TEXT = re.compile(r"(?:^| )(JobName|Command|WorkDir|StdOut|StdErr|Comment|SubmitLine)=(.*)")
_UNLIMITED_S = 365 * 86400
_MEGABYTES = {"K": 2**-10, "M": 1, "": 1, "G": 2**10, "T": 2**20, "P": 2**30}
# A running job shows what it was given of these, which may be more than it asked for.
_ROUNDED_UP = ("NumNodes", "NumCPUs", "NumTasks")
# A job that names several partitions has its final values of these only once it gets one.
_BY_PARTITION = ("TimeLimit", "MinMemoryNode", "MinMemoryCPU")
_DEVICES = (
    "TresPerJob",
    "TresPerNode",
    "TresPerSocket",
    "TresPerTask",
    "CpusPerTres",
    "MemPerTres",
)
# These are compared as texts, not as amounts.
_NAMES = ("Features", "Account", "Licenses", "Reservation")
_OTHERS_COMPARED = ("CPUs/Task", "TimeMin", "OverSubscribe", "Exclusive")


class _Amount(NamedTuple):
    """How much of something a job asks for."""

    number: float
    shown: str


_NOTHING = _Amount(0, "none")


def describe(id: str, environment: Environment) -> dict[str, str]:
    return parse(quick_call("scontrol", "show", "job", id, environment=environment))


def parse(text: str) -> dict[str, str]:
    """The fields that have a value. Of a heterogeneous job, only the first part is read."""
    first_part = text.strip().partition("\nJobId=")[0]
    fields: dict[str, str] = {}
    for line in first_part.splitlines():
        line = line.strip()
        free = _FREE_TEXT.search(line)
        before_free = line[: free.start()] if free else line
        fields.update(re.findall(r"(?<!\S)(\S+?)=(\S*)", before_free))
        if free:
            name, value = free.groups()
            fields[name] = value
    return {name: value for name, value in fields.items() if value not in ("", "(null)", "N/A")}


def megabytes(size: str) -> int:
    """Reads a size. Slurm prints 64000 as 62.50G, and sbatch does not accept that."""
    number = size.rstrip("KMGTP")
    unit = size.removeprefix(number)
    return round(float(number) * _MEGABYTES[unit])


def devices(fields: Fields, name: str) -> list[str]:
    """The devices in one field, as `--gres` spells them.

    Slurm's versions print `gres:gpu:2`, `gres/gpu:2` or `gres/gpu=2`.
    """
    listed = fields.get(name, "").replace("=", ":").split(",")
    parts = (re.sub("^gres[:/]", "", part) for part in listed)
    return [part for part in parts if part and not part.startswith("cpu:")]


def exclusive(fields: Fields) -> str | None:
    """The job's value for `--exclusive`: `node`, `user`, `mcs` or `topo`."""
    how = fields.get("Exclusive")
    if not how:  # before Slurm 26.05, OverSubscribe tells it
        how = fields.get("OverSubscribe", "")
        if how == "NO":
            how = "NODE"
    return how.lower() if how in ("NODE", "USER", "MCS", "TOPO") else None


def request(fields: Fields) -> dict[str, str]:
    """The fields that `compare` reads."""
    compared = (*_ROUNDED_UP, *_BY_PARTITION, *_DEVICES, *_NAMES, *_OTHERS_COMPARED)
    return {name: fields[name] for name in compared if name in fields}


def compare(running: Fields, waiting: Fields) -> tuple[list[str], list[str]]:
    """Where a waiting job asks for more than one that ran, and where it differs in another way."""
    before = _amounts(running)
    now = _amounts(waiting)
    names = before.keys() | now.keys()
    if "," in waiting.get("Partition", ""):
        names -= set(_BY_PARTITION)
    if "TimeMin" in running or "TimeLimit" not in before or "TimeLimit" not in now:
        names.discard("TimeLimit")

    more = []
    other = []
    for name in sorted(names):
        old = before.get(name, _NOTHING)
        new = now.get(name, _NOTHING)
        difference = f"{name} is {new.shown}, and was {old.shown}"
        if new.number > old.number:
            more.append(difference)
        elif new.number < old.number and name not in _ROUNDED_UP:
            other.append(difference)
    for name in _NAMES:
        old_text = running.get(name, "none")
        new_text = waiting.get(name, "none")
        if new_text != old_text:
            other.append(f"{name} is {new_text}, and was {old_text}")
    return more, other


def _amounts(fields: Fields) -> dict[str, _Amount]:
    """All that a job asks for and that can be compared as more or less."""
    amounts: dict[str, _Amount] = {}
    for name in (*_ROUNDED_UP, "CPUs/Task"):
        if least := re.match(r"\d+", fields.get(name, "")):  # a waiting job may show a range
            amounts[name] = _Amount(int(least[0]), least[0])

    limit = fields.get("TimeLimit", "")
    if re.fullmatch(r"[\d:-]+|UNLIMITED", limit):
        limit_s = parse_walltime(limit) or math.inf
        amounts["TimeLimit"] = _Amount(min(limit_s, _UNLIMITED_S), limit)

    for name in ("MinMemoryNode", "MinMemoryCPU"):
        size = fields.get(name)
        if size and size != "0":
            amounts[name] = _Amount(megabytes(size), size)
        elif size and "MemPerTres" not in fields:
            amounts[name] = _Amount(math.inf, "all")

    for name in _DEVICES:
        for device in devices(fields, name):
            kind, _, count = device.rpartition(":")
            if not count.isdecimal():
                kind = device
                count = "1"
            amounts[f"{name} of {kind}"] = _Amount(int(count), count)

    if how := exclusive(fields):
        # A whole node counts as more than the other kinds of `--exclusive`.
        amounts["Exclusive"] = _Amount(2 if how == "node" else 1, how)
    return amounts
