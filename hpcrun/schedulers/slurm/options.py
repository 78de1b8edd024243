"""sbatch's options, as a job script, a list of words or a submit line gives them."""

import itertools
import os
import re
import shlex
from collections.abc import Iterable

from hpcrun.model.secrets import is_secret
from hpcrun.schedulers.slurm.description import megabytes

_LONG_NAMES = {
    "a": "array",
    "b": "begin",
    "d": "dependency",
    "e": "error",
    "H": "hold",
    "M": "clusters",
    "N": "nodes",
    "o": "output",
    "p": "partition",
    "Q": "quiet",
    "t": "time",
    "W": "wait",
}
_FOR_ONE_JOB = ("begin", "deadline", "dependency", "hold")
_MOST_WORDS_IN_PATH = 8


def of_script(script: bytes) -> list[str]:
    """The options in a script's #SBATCH lines, which end at its first command."""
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
    """The value of each option, by its long name. Where an option stands twice, the last counts."""
    return dict(map(_name_and_value, _grouped(words)))


def without(words: Iterable[str], *names: str) -> list[str]:
    kept = []
    for group in _grouped(words):
        name, _ = _name_and_value(group)
        if name not in names:
            kept += group
    return kept


def for_another_job(words: list[str]) -> list[str]:
    """The options, less those that said when the first job may start.

    `--dependency=singleton` stays, since it names no particular job.
    """
    kept = without(words, *_FOR_ONE_JOB)
    if values(words).get("dependency") == "singleton":
        kept.append("--dependency=singleton")
    return [_with_memory_in_megabytes(word) for word in kept]


def _with_memory_in_megabytes(word: str) -> str:
    """Rewrites an option such as `--mem=62.50G` in megabytes. Any other word stays as it is.

    Runs of disk format 1 recorded memory as Slurm prints it, which sbatch does not accept.
    """
    if not word.startswith("--mem"):
        return word
    return re.sub(r"(?<==)\d+\.\d+[GT]$", lambda size: str(megabytes(size[0])), word)


def without_secrets(words: list[str]) -> tuple[list[str], dict[str, str]]:
    """The options with `--export=TOKEN=x` turned into `--export=TOKEN`, and the secrets taken out.

    The secrets go with the job's environment, which is kept private.
    """
    parts = values(words).get("export", "").split(",")
    secrets = {}
    for part in parts:
        name, _, value = part.partition("=")
        if value and is_secret(name, value):
            secrets[name] = value
    if not secrets:
        return words, {}
    exported = []
    for part in parts:
        name = part.partition("=")[0]
        exported.append(name if name in secrets else part)
    export = "--export=" + ",".join(exported)
    return with_more(without(words, "export"), [export]), secrets


def with_more(words: list[str], more: list[str]) -> list[str]:
    """Adds options that override the others. In a heterogeneous job they are for the first part."""
    end = words.index(":") if ":" in words else len(words)
    return words[:end] + more + words[end:]


def is_label(words: list[str], at: int) -> bool:
    """Whether that word is the job's name or comment, which often looks like its script's name."""
    return at > 0 and words[at - 1] in ("-J", "--job-name", "--comment")


def split_submit_line(line: str, script: str) -> tuple[list[str], list[str]] | None:
    """Splits the sbatch command that Slurm has kept into the options and the script's arguments.

    None if the line names no script, as with --wrap.

    Slurm keeps the line without its quotes. Between options, a word without a dash can only be part
    of a value.
    """
    words = line.split(" ")[1:]
    for start, word in enumerate(words):
        if word.startswith("--wrap"):
            break
        if is_label(words, start):
            continue
        last_end = min(len(words), start + _MOST_WORDS_IN_PATH)
        for end in range(start + 1, last_end + 1):
            if _may_name(" ".join(words[start:end]), script):
                groups = map(_requoted, _grouped(words[:start]))
                return list(itertools.chain(*groups)), words[end:]
    return None


def _may_name(typed: str, script: str) -> bool:
    """Whether a path, as typed in some folder, can lead to the absolute path `script`."""
    tail = re.sub(r"^(\.\./|/)+", "", os.path.normpath(typed))
    return script.endswith(f"/{tail}")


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
        letter = first[1:2]
        name = _LONG_NAMES.get(letter, letter)
        value = first[2:]
    else:
        name, _, value = first.removeprefix("--").partition("=")
        name = _spelled_out(name)
    return name, " ".join(filter(None, [value, *rest]))


def _spelled_out(name: str) -> str:
    """The full name of an option for one job, since sbatch also takes `--depend` and the like."""
    fitting = [full for full in _FOR_ONE_JOB if full.startswith(name)]
    return fitting[0] if len(fitting) == 1 else name


def _requoted(group: list[str]) -> list[str]:
    """An option whose value has been split at its spaces, with that value in one word again."""
    first, *rest = group
    _, attached_value = _name_and_value([first])
    if attached_value or not rest:
        return [" ".join(group)]
    return [first, " ".join(rest)]
