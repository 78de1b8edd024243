"""sbatch's options, as a job script, a list of words or a submit line gives them."""

import os
import re
import shlex
from collections.abc import Iterable

from hpcrun.model.secrets import is_secret
from hpcrun.schedulers.slurm.description import megabytes

_LONG = {
    "b": "begin",
    "d": "dependency",
    "e": "error",
    "H": "hold",
    "M": "clusters",
    "N": "nodes",
    "o": "output",
    "p": "partition",
    "Q": "quiet",
    "W": "wait",
}
_FOR_ONE_JOB = ("begin", "deadline", "dependency", "hold")
_LONGEST_PATH = 8  # in words


def of_script(script: bytes) -> list[str]:
    """Those of its #SBATCH lines, which end at its first command."""
    words = []
    for line in os.fsdecode(script).splitlines():
        if line.strip() and not line.lstrip().startswith("#"):
            break
        if line.startswith("#SBATCH"):
            try:
                words += shlex.split(line.removeprefix("#SBATCH"), comments=True)
            except ValueError:
                continue
    return words


def values(words: Iterable[str]) -> dict[str, str]:
    """By long name. Where an option stands twice, the last counts."""
    return dict(map(_name_and_value, _grouped(words)))


def without(words: Iterable[str], *names: str) -> list[str]:
    return [word for group in _grouped(words) if _name_and_value(group)[0] not in names for word in group]


def for_another_job(words: list[str]) -> list[str]:
    """Less those that said when the first job may start."""
    kept = without(words, *_FOR_ONE_JOB) + ["--dependency=singleton"] * (values(words).get("dependency") == "singleton")
    # Format 1 recorded memory as Slurm prints it.
    return [
        re.sub(r"(?<==)\d+\.\d+[GT]$", lambda size: str(megabytes(size[0])), word) if word.startswith("--mem") else word
        for word in kept
    ]


def without_secrets(words: list[str]) -> tuple[list[str], dict[str, str]]:
    """`--export=TOKEN=x` becomes `--export=TOKEN`, and the value goes with the environment, which is kept private."""
    parts = [part.partition("=") for part in values(words).get("export", "").split(",")]
    if not (secrets := {name: value for name, _, value in parts if value and is_secret(name, value)}):
        return words, {}
    export = ",".join(part[0] if part[0] in secrets else "".join(part) for part in parts)
    return with_more(without(words, "export"), [f"--export={export}"]), secrets


def with_more(words: list[str], more: list[str]) -> list[str]:
    """`more` overrides the others. In a heterogeneous job it is for the first part."""
    at = words.index(":") if ":" in words else len(words)
    return [*words[:at], *more, *words[at:]]


def split_submit_line(line: str, script: str) -> tuple[list[str], list[str]] | None:
    """The options, and the words after the script. None if the line names no script, as with --wrap.

    Slurm keeps the line without its quotes. Between options, a word without a dash can only be part of a value.
    """
    words = line.split(" ")[1:]
    for at in range(len(words)):
        if words[at].startswith("--wrap"):
            break
        for end in range(at + 1, min(len(words), at + _LONGEST_PATH) + 1):
            tail = re.sub(r"^(\.\./|/)+", "", os.path.normpath(" ".join(words[at:end])))
            if script.endswith(f"/{tail}") and words[at - 1 : at] not in (["-J"], ["--job-name"], ["--comment"]):
                return [word for group in _grouped(words[:at]) for word in _requoted(group)], words[end:]
    return None


def _grouped(words: Iterable[str]) -> list[list[str]]:
    """Each option with the words that follow it."""
    groups: list[list[str]] = []
    for word in words:
        if word.startswith("-") or word in (":", "hetjob") or not groups:
            groups.append([])
        groups[-1].append(word)
    return groups


def _name_and_value(group: list[str]) -> tuple[str, str]:
    first, *rest = group
    if first.startswith("-") and not first.startswith("--"):
        name, value = _LONG.get(first[1:2], first[1:2]), first[2:]
    else:
        name, _, value = first.removeprefix("--").partition("=")
    return name, " ".join(filter(None, [value, *rest]))


def _requoted(group: list[str]) -> list[str]:
    first, *rest = group
    has_value = bool(_name_and_value([first])[1])
    return [" ".join(group)] if has_value or not rest else [first, " ".join(rest)]
