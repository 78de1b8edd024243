"""Recovers the arguments that a job script was given.

Slurm drops their quotes, and from 23.02 on may not show them at all.
"""

import contextlib
import glob
import os
import re
import shlex
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

import psutil

from hpcrun.system import process_table

_USE = re.compile(r"\$\{?[1-9@*#]|\b(?:shift|getopts)\b")  # a script uses its arguments
_TAKES_ANY_NUMBER = re.compile(r"\$\{?[@#]|\$\{[1-9]:?[-=+]|\b(?:shift|getopts)\b")
# Text in single quotes, and comments. The group holds text in double quotes, which is expanded.
_NOT_EXPANDED = re.compile(r"""((?<!\\)"(?:\\.|[^"\\])*")|'[^']*'|(?:^|\s)#.*""")
_NUMBERED = re.compile(r"\$([1-9])|\$\{([1-9])\}")
_SIDE_BY_SIDE = re.compile(r"\$\{?[1-9]\}? \$\{?[1-9]")
_OTHER_VARIABLE = re.compile(r"\$\w+|\$\{\w+\}")


def of_batch_shell() -> list[str] | None:
    """The script's path and arguments, read from the shell that runs it.

    None if no such shell is above this process, as when the script has used `exec`.
    """
    with contextlib.suppress(psutil.Error):
        for parent in process_table.ancestors():
            words = parent.cmdline()
            for at, word in enumerate(words):
                if word.endswith("/slurm_script"):
                    return words[at:]
    return None


def recover(
    script: bytes, words: list[str] | None, argv: Sequence[str], seen: Collection[str] = ()
) -> list[str] | None:
    """The script's arguments, or None if there is no telling.

    `words` are the arguments split at every space, if Slurm shows them. `argv` is hpcrun's own, and
    `seen` holds other texts that may be whole arguments.
    """
    lines = os.fsdecode(script).replace("\\\n", " ").splitlines()
    uses_by_line = {line: _uses_in(line) for line in lines}
    using = [line for line, uses in uses_by_line.items() if uses]
    if not using:
        return _regrouped(words or [], argv, seen)  # a file that the script sources may use them

    passed_on = _passed_on(using[0], argv) if len(using) == 1 else None
    if words is None:
        return passed_on
    if passed_on is not None and " ".join(passed_on) == " ".join(words):
        return passed_on

    args = _regrouped(words, argv, seen)
    # Each use ends in its number, as `$2` does, or else in no digit, as `$@` and `shift` do.
    numbers = [use[-1] for line in using for use in uses_by_line[line]]
    takes_a_fixed_number = all(number.isdecimal() for number in numbers)
    # A script with `"solver $1 $2"` has itself joined the words that look like one argument.
    joins_them = any(_SIDE_BY_SIDE.search(line) for line in using)
    if takes_a_fixed_number and joins_them and len(words) == int(max(numbers)):
        return words
    # More arguments than the script uses suggest that one with spaces has been split.
    if takes_a_fixed_number and len(args) > int(max(numbers)):
        return None
    return args


def _uses_in(line: str) -> list[str]:
    """Each `$1`, `$@`, `shift` and so on that the shell would act on."""
    expanded = _NOT_EXPANDED.sub(lambda match: match[1] or "", line)
    return _USE.findall(expanded)


def are_guessed(script: bytes, args: list[str], argv: Sequence[str], seen: Collection[str]) -> bool:
    """Whether `args` could be grouped otherwise, for a script that takes any number of them."""
    unseen = [arg for arg in args if arg not in seen and arg not in argv]
    return len(unseen) > 1 and bool(_TAKES_ANY_NUMBER.search(os.fsdecode(script)))


def _passed_on(line: str, argv: Sequence[str]) -> list[str] | None:
    """The script's arguments, read back from hpcrun's own, if `line` started hpcrun."""
    try:
        words = shlex.split(line, comments=True)
        words = words[words.index(argv[1]) :]
    except (ValueError, IndexError):
        return None
    uses_in_ours = _USE.findall(" ".join(words))
    if len(_USE.findall(line)) != len(uses_in_ours):
        return None  # the line uses some of the script's arguments before hpcrun's own begin
    given = list(argv[1:])
    all_at = next((at for at, word in enumerate(words) if word in ("$@", "${@}")), None)
    if all_at is None:
        numbered = _numbered_arguments(words, given)
        if numbered is None:
            return None
        return [numbered.get(number, "") for number in range(1, max(numbered, default=0) + 1)]
    # `$@` stands for those of hpcrun's arguments that the line's other words do not account for.
    del words[all_at]
    all_end = all_at + max(0, len(given) - len(words))
    if _numbered_arguments(words, given[:all_at] + given[all_end:]) is None:
        return None
    return given[all_at:all_end]


def _numbered_arguments(words: list[str], given: list[str]) -> dict[int, str] | None:
    """What `$1`, `$2`, ... must have been for the shell to make `given` of `words`.

    None if nothing fits.
    """
    if len(words) != len(given):
        return None
    numbered: dict[int, str] = {}
    for word, text in zip(words, given, strict=True):
        if not _USE.search(word):
            if not consists_of(text, _OTHER_VARIABLE.split(word)):
                return None
            continue
        use = _NUMBERED.search(word)
        if not use or word.count("$") != 1:
            return None
        before = word[: use.start()]
        after = word[use.end() :]
        value = text.removeprefix(before).removesuffix(after)
        if before + value + after != text:
            return None
        number = int(use[1] or use[2])
        if numbered.setdefault(number, value) != value:
            return None
    return numbered


def consists_of(text: str, parts: list[str]) -> bool:
    """Whether `text` is these parts with anything between them.

    A regular expression with `.*` for each gap would try every way to place the parts, which
    `fnmatch` avoids.
    """
    return fnmatchcase(text, "*".join(map(glob.escape, parts)))


def _regrouped(words: list[str], argv: Sequence[str], seen: Collection[str]) -> list[str]:
    """Joins `words` into arguments. One with spaces is recognised if it has reached us whole."""

    def is_known(text: str) -> bool:
        return text in seen or any(text in argument for argument in argv)

    args = []
    while words:
        length = len(words)
        while length > 1 and not is_known(" ".join(words[:length])):
            length -= 1
        args.append(" ".join(words[:length]))
        words = words[length:]
    return args
