"""The arguments that a job script was given. Slurm drops their quotes, and from 23.02 on may not show them at all."""

import contextlib
import os
import re
import shlex
from collections.abc import Collection, Sequence

import psutil

_USE = re.compile(r"\$\{?[1-9@*#]|\b(?:shift|getopts)\b")
_ANY_NUMBER = re.compile(r"\$\{?[@#]|\$\{[1-9]:?[-=+]|\b(?:shift|getopts)\b")
_NOT_EXPANDED = re.compile(r"""("(?:\\.|[^"\\])*")|'[^']*'|(?:^|\s)#.*""")
_NUMBERED = re.compile(r"\$([1-9])|\$\{([1-9])\}")
_OTHER_VARIABLE = re.compile(r"\$\w+|\$\{\w+\}")


def of_batch_shell() -> list[str] | None:
    """The script's path and its arguments, unless the shell has given way to this process by `exec`."""
    with contextlib.suppress(psutil.Error):
        for parent in psutil.Process().parents():
            words = parent.cmdline()
            if spooled := [at for at, word in enumerate(words) if word.endswith("/slurm_script")]:
                return words[spooled[0] :]
    return None


def recover(
    script: bytes, words: list[str] | None, argv: Sequence[str], seen: Collection[str] = ()
) -> list[str] | None:
    """`words` are the arguments split at every space, if Slurm shows them. `argv` is hpcrun's own, and `seen` holds
    other texts that may be whole arguments. None if there is no telling."""
    lines = os.fsdecode(script).replace("\\\n", " ").splitlines()
    code = {line: _NOT_EXPANDED.sub(lambda match: match[1] or "", line) for line in lines}
    if not (using := [line for line in code if _USE.search(code[line])]):
        return _regrouped(words or [], argv, seen)  # a file that it sources may use them
    passed_on = _passed_on(using[0], argv) if len(using) == 1 else None
    if words is None or (passed_on is not None and " ".join(passed_on) == " ".join(words)):
        return passed_on
    args = _regrouped(words, argv, seen)
    uses = _USE.findall(" ".join(code[line] for line in using))
    has_too_many = all(use[-1].isdecimal() for use in uses) and len(args) > max(int(use[-1]) for use in uses)
    return None if has_too_many else args


def are_guessed(script: bytes, args: list[str], argv: Sequence[str], seen: Collection[str]) -> bool:
    """Whether `args` could have been grouped otherwise, by a script that takes any number of them."""
    unseen = [arg for arg in args if arg not in seen and arg not in argv]
    return len(unseen) > 1 and bool(_ANY_NUMBER.search(os.fsdecode(script)))


def _passed_on(line: str, argv: Sequence[str]) -> list[str] | None:
    """Read back from hpcrun's own arguments, if `line` is the one that started it."""
    try:
        words = shlex.split(line, comments=True)
        words = words[words.index(argv[1]) :]
    except (ValueError, IndexError):
        return None
    pattern, numbers = "", set()
    for word in words:
        if word in ("$@", "${@}") and "all" not in numbers:
            pattern += r"(?P<all>(?:\0[^\0]*)*)"
            numbers.add("all")
        elif not _USE.search(word):
            pattern += r"\x00" + r"[^\0]*".join(map(re.escape, _OTHER_VARIABLE.split(word)))
        elif (use := _NUMBERED.search(word)) and word.count("$") == 1:
            number = use[1] or use[2]
            group = f"(?P=n{number})" if number in numbers else rf"(?P<n{number}>[^\0]*)"
            pattern += r"\x00" + re.escape(word[: use.start()]) + group + re.escape(word[use.end() :])
            numbers.add(number)
        else:
            return None
    uses_before = len(_USE.findall(line)) - len(_USE.findall(" ".join(words)))
    if uses_before or not (match := re.fullmatch(pattern, "\0".join(["", *argv[1:]]))):
        return None
    if "all" in numbers:
        return match["all"].split("\0")[1:]
    return [match.groupdict().get(f"n{n}", "") for n in range(1, max(map(int, numbers), default=0) + 1)]


def _regrouped(words: list[str], argv: Sequence[str], seen: Collection[str]) -> list[str]:
    """An argument with spaces is recognised if it has reached us whole."""
    args = []
    while words:
        texts = (" ".join(words[:length]) for length in range(len(words), 1, -1))
        args.append(next((text for text in texts if text in seen or any(text in one for one in argv)), words[0]))
        words = words[args[-1].count(" ") + 1 :]
    return args
