"""The file of `--commands`: which shell runs its lines, and what in it may not work as meant."""

import functools
import io
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator

from hpcrun.model.settings import Settings
from hpcrun.programs.sweep.rows import TableRow

_DIRECTIVE = re.compile(r"#(?:DISBATCH|SBATCH|PBS|BSUB|SWARM|COBALT|FLUX|HQ|OAR)\b|#\$(?= +-)")
_NEEDS_BASH = re.compile(
    r"""
    &> | \|& | <<< | [<>]\(                             # redirections
    | \[\[\  | \{\w+\.\.\w+\} | pipefail                # tests, ranges and options
    | (?<![^\s;&|(]) (?:source|declare|shopt) \s        # commands
    """,
    re.VERBOSE,
)
_ENDS_IN_BACKGROUND = re.compile(r"[^&\\]&$")
_LINES_SHOWN = 5


def usable_shell(wanted: str) -> str:
    """The shell that runs the commands on this machine.

    The run records the shell that it wants, and not this one, so that it can move to a machine
    that has only `sh`.
    """
    if wanted == "bash" and not _has_bash():
        return "sh"
    return wanted


@functools.cache
def _has_bash() -> bool:
    return shutil.which("bash") is not None


def cure_for_background(line: str, shell: str) -> str | None:
    """What to do about a line whose last command runs in the background. None for other lines."""
    if _ENDS_IN_BACKGROUND.search(line):
        return "Remove the & at the end of the line, or add: wait"
    if shell == "sh" and "&>" in line:
        return "To sh, &> means to run in the background. Write: > FILE 2>&1"
    return None


def doubts(settings: Settings, data: bytes, rows: Iterable[TableRow]) -> Iterator[str]:
    """Warnings about the file. `data` is what it holds, and `rows` are its commands."""
    for directive, numbers in _directives(data).items():
        yield (
            f"{settings.script} has {directive} directives ({_describe_lines(numbers)}), "
            "which are skipped as comments. "
            "Each command runs once, as it is written, and waits for no other."
        )
    wanted = settings.args[0]
    shell = usable_shell(wanted)
    if shell != wanted:
        yield "This machine has no bash, so sh runs the commands."
    if shell != "sh":
        return
    numbers = [row.line for row in rows if _NEEDS_BASH.search(row.values["command"])]
    if not numbers:
        return
    if wanted == "sh":
        cure = "This run began with sh, and keeps it; a new --dir gets bash."
    else:
        cure = "Install bash."
    yield (
        f"{settings.script} seems to be written for bash ({_describe_lines(numbers)}), "
        f"and sh may misread it. {cure}"
    )


def _directives(data: bytes) -> dict[str, list[int]]:
    """The numbers of the lines that are meant for another tool, by their prefix: #SBATCH, say."""
    found = defaultdict(list)
    for number, line in enumerate(io.StringIO(data.decode("utf-8-sig"), newline=None), 1):
        if match := _DIRECTIVE.match(line.strip()):
            found[match[0]].append(number)
    return found


def _describe_lines(numbers: list[int]) -> str:
    if len(numbers) == 1:
        return f"line {numbers[0]}"
    shown = [str(number) for number in numbers[:_LINES_SHOWN]]
    if len(numbers) > _LINES_SHOWN:
        shown.append("...")
    return f"lines {', '.join(shown)}"
