"""Whether the new command of an `hpcrun run` may go on from what the old one has saved.

It may if the run is unfinished and only the arguments differ. Behind a launcher or an interpreter,
which word is the program is a guess. Another program could overwrite the restart files, while a
refusal loses nothing. So every word that may name the program has to stay the same, and
`--ignore program` overrules that.
"""

import difflib
import filecmp
import os
import shlex
from collections.abc import Iterator, Sequence

from hpcrun.model.settings import Settings
from hpcrun.programs.run.program_words import program_words

_IGNORED_NAME = "program"


def obstacle(old: Sequence[str], new: Settings, is_complete: bool) -> str | None:
    """Why the new command cannot go on from the `old` one, as a sentence. None if it can."""
    if is_complete:
        return "It is complete, and its result is that of the old arguments."
    if _IGNORED_NAME in new.ignore:
        return None
    before = program_words(old, new.cwd)
    now = program_words(new.args, new.cwd)
    if not (before and now):
        reason = "hpcrun cannot tell which word of the command is the program."
    elif _are_same(before, now, new.cwd):
        return None
    else:
        doubt = ", as far as hpcrun can guess" if _is_guessed(new) else ""
        reason = f"Its program was `{shlex.join(before)}`, and would be `{shlex.join(now)}`{doubt}."
    return (
        f"{reason} If the new command can go on from the old one's restart files, "
        f"add --ignore {_IGNORED_NAME}."
    )


def describe_change(old: Sequence[str], new: Settings) -> str:
    """The warning for a command that goes on. It shows only the words that differ."""
    changes = ", ".join(_changes(old, new.args))
    text = (
        f"The arguments changed: {changes}. "
        "The program goes on from its saved work, in the same folder."
    )
    if _is_guessed(new) and _IGNORED_NAME not in new.ignore:
        program = shlex.join(program_words(new.args, new.cwd))
        text += f" hpcrun guesses that it is the same program: `{program}`."
    return text


def _changes(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    matcher = difflib.SequenceMatcher(a=old, b=new, autojunk=False)
    for kind, start, end, new_start, new_end in matcher.get_opcodes():
        removed = shlex.join(old[start:end])
        added = shlex.join(new[new_start:new_end])
        if kind == "delete":
            yield f"`{removed}` is gone"
        elif kind == "insert":
            yield f"`{added}` is new"
        elif kind == "replace":
            word_before = old[start - 1] if start else ""
            option = f"{shlex.quote(word_before)} " if word_before.startswith("-") else ""
            yield f"`{option}{removed}` is now `{option}{added}`"


def _is_guessed(settings: Settings) -> bool:
    """Whether the program is anything but the command's first word alone."""
    return program_words(settings.args, settings.cwd) != settings.args[:1]


def _are_same(old_words: list[str], new_words: list[str], cwd: str) -> bool:
    if len(old_words) != len(new_words):
        return False
    return all(_is_same(old, new, cwd) for old, new in zip(old_words, new_words, strict=True))


def _is_same(old: str, new: str, cwd: str) -> bool:
    """Whether two words name the same program.

    A program may move, as to another cluster, and is then known by its file's name. But two files
    that are both there, and differ, are two programs.
    """
    if old == new:
        return True
    if os.path.basename(old) != os.path.basename(new):
        return False
    try:
        return filecmp.cmp(os.path.join(cwd, old), os.path.join(cwd, new), shallow=False)
    except OSError:
        return True
