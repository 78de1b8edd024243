"""What `scontrol show job` says of a job, and whether two jobs ask for the same."""

import math
import re
from collections.abc import Mapping

from hpcrun.model.units import parse_walltime
from hpcrun.schedulers.base import Environment
from hpcrun.schedulers.slurm.commands import call

Fields = Mapping[str, str]

# These values may hold spaces, and each runs to the end of its line.
_FREE_TEXT = re.compile(r"(?:^| )(JobName|Command|WorkDir|StdOut|StdErr|Comment|SubmitLine)=(.*)")
_UNLIMITED_S = 365 * 86400
_MEGABYTES = {"K": 2**-10, "M": 1, "": 1, "G": 2**10, "T": 2**20, "P": 2**30}
# A running job shows what it was given of these, which may be more than it asked for.
_ROUNDED_UP = ("NumNodes", "NumCPUs", "NumTasks")
_BY_PARTITION = ("TimeLimit", "MinMemoryNode", "MinMemoryCPU")  # settled only when a job gets one of its partitions
_DEVICES = ("TresPerJob", "TresPerNode", "TresPerSocket", "TresPerTask", "CpusPerTres", "MemPerTres")
_NAMES = ("Features", "Account", "Licenses", "Reservation")


def describe(id: str, environment: Environment) -> dict[str, str]:
    return parse(call("scontrol", "show", "job", id, environment=environment, timeout_s=10))


def parse(text: str) -> dict[str, str]:
    """Of a heterogeneous job, its first part."""
    fields: dict[str, str] = {}
    for line in map(str.strip, re.split(r"\n(?=JobId=)", text.strip())[0].splitlines()):
        free = _FREE_TEXT.search(line)
        fields |= re.findall(r"(\S+?)=(\S*)", line[: free.start()] if free else line)
        if free:
            fields[free[1]] = free[2]
    return {name: value for name, value in fields.items() if value not in ("", "(null)", "N/A")}


def megabytes(size: str) -> int:
    """Slurm prints 64000 as 62.50G, and does not read that."""
    number = size.rstrip("KMGTP")
    return round(float(number) * _MEGABYTES[size[len(number) :]])


def devices(fields: Fields, name: str) -> list[str]:
    """As `--gres` spells them. Slurm's versions print `gres:gpu:2`, `gres/gpu:2` or `gres/gpu=2`."""
    parts = (re.sub("^gres[:/]", "", part).replace("=", ":") for part in fields.get(name, "").split(","))
    return [part for part in parts if part and not part.startswith("cpu:")]


def exclusive(fields: Fields) -> str | None:
    """`node`, `user`, `mcs` or `topo`. From Slurm 26.05 on, OverSubscribe=NO no longer means a node to itself."""
    how = fields.get("Exclusive") or {"NO": "NODE"}.get(shared := fields.get("OverSubscribe", ""), shared)
    return how.lower() if how in ("NODE", "USER", "MCS", "TOPO") else None


def request(fields: Fields) -> dict[str, str]:
    """The fields that `compare` reads."""
    others = "CPUs/Task", "TimeMin", "OverSubscribe", "Exclusive"
    return {
        name: fields[name] for name in (*_ROUNDED_UP, *_BY_PARTITION, *_DEVICES, *_NAMES, *others) if name in fields
    }


def compare(running: Fields, waiting: Fields) -> tuple[list[str], list[str]]:
    """Where a waiting job asks for more than one that ran, and where it differs in another way."""
    before, now = _amounts(running), _amounts(waiting)
    unsure = {*_BY_PARTITION * ("," in waiting.get("Partition", ""))}
    if "TimeMin" in running or "TimeLimit" not in before.keys() & now.keys():
        unsure.add("TimeLimit")
    more, other = [], []
    for name in sorted((before.keys() | now.keys()) - unsure):
        (was, was_shown), (amount, shown) = (amounts.get(name, (0, "none")) for amounts in (before, now))
        if amount > was:
            more.append(f"{name} is {shown}, and was {was_shown}")
        elif amount < was and name not in _ROUNDED_UP:
            other.append(f"{name} is {shown}, and was {was_shown}")
    for name in _NAMES:
        if (shown := waiting.get(name, "none")) != (was_shown := running.get(name, "none")):
            other.append(f"{name} is {shown}, and was {was_shown}")
    return more, other


def _amounts(fields: Fields) -> dict[str, tuple[float, str]]:
    """Each with how it is shown."""
    found: dict[str, tuple[float, str]] = {}
    for name in (*_ROUNDED_UP, "CPUs/Task"):
        if least := re.match(r"\d+", fields.get(name, "")):  # a waiting job may show a range
            found[name] = int(least[0]), least[0]
    if re.fullmatch(r"[\d:-]+|UNLIMITED", limit := fields.get("TimeLimit", "")):
        found["TimeLimit"] = min(parse_walltime(limit) or math.inf, _UNLIMITED_S), limit
    for name in ("MinMemoryNode", "MinMemoryCPU"):
        if (size := fields.get(name)) and (size != "0" or "MemPerTres" not in fields):
            found[name] = (megabytes(size), size) if size != "0" else (math.inf, "all")
    for name in _DEVICES:
        for device in devices(fields, name):
            kind, _, count = device.rpartition(":")
            found[f"{name} of {kind if count.isdecimal() else device}"] = (
                (int(count), count) if count.isdecimal() else (1, "1")
            )
    if how := exclusive(fields):
        found["Exclusive"] = 1 + (how == "node"), how
    return found
