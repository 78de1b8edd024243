"""`{name}` in a program's arguments and input decks.

No shell is involved, so a value is always one piece of text.
"""

import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping

from hpcrun.model.errors import HpcrunError
from hpcrun.model.settings import Settings

# hpcrun fills these in, and the candidate all others.
EVALUATION_NAMES = ("eval.id", "eval.dir", "eval.port", "eval.try", "eval.seconds_left")
_OF_ONE_TRY = frozenset({"eval.port", "eval.try", "eval.seconds_left"})
_FIELD_OR_DOUBLE_BRACE = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
# `${name}` is the deck's own, in LAMMPS and in a shell.
_DECK_FIELD = re.compile(r"(?<!\$)\{([^{}\n]+)\}")
_EVALUATION_FIELD_OR_BRACE = re.compile(r"\{(eval\.(?:id|dir|port|try|seconds_left))\}|[{}]")


def names(words: Iterable[str]) -> set[str]:
    """The names of the fields in a command's words."""
    matches = (match for word in words for match in _FIELD_OR_DOUBLE_BRACE.finditer(word))
    return {match[1] for match in matches if match[1] is not None}


def of_program(settings: Settings) -> list[str]:
    """The run's command as a template.

    The program of `hpcrun run` has no parameters, so its braces are escaped, apart from those of
    `EVALUATION_NAMES`.
    """
    return _as_template(settings.args, settings)


def restart_words(settings: Settings) -> list[str]:
    """`--restart-command` as a template. It is split as a shell would, and no shell runs it."""
    return _as_template(shlex.split(settings.restart_command or ""), settings)


def _as_template(words: list[str], settings: Settings) -> list[str]:
    if not settings.single:
        return words
    return [_EVALUATION_FIELD_OR_BRACE.sub(_escape_brace, word) for word in words]


def _escape_brace(match: re.Match[str]) -> str:
    text = match[0]
    is_field = match[1] is not None
    return text if is_field else text + text


def check(words: Iterable[str], parameters: Collection[str]) -> None:
    """Refuse a field that nothing would fill in."""
    known = [*parameters, *EVALUATION_NAMES]
    missing = names(words).difference(known)
    if missing:
        raise HpcrunError(
            f"{{{min(missing)}}} names no parameter. There are: {', '.join(known)}. "
            "For a brace itself, write {{ or }}."
        )


def fill(word: str, values: Mapping[str, object]) -> str:
    def replacement(match: re.Match[str]) -> str:
        name = match[1]
        if name is None:
            double_brace = match[0]
            return double_brace[0]
        return str(values[name])

    return _FIELD_OR_DOUBLE_BRACE.sub(replacement, word)


def names_in_deck(text: bytes) -> set[str]:
    """All the texts in braces. Only those that are columns of the sweep get filled in."""
    return set(_DECK_FIELD.findall(os.fsdecode(text)))


def varies_by_try(deck: bytes) -> bool:
    """Whether the deck has a placeholder whose value may differ from one try to the next."""
    return b"{eval." in deck and not _OF_ONE_TRY.isdisjoint(names_in_deck(deck))


def fill_deck(text: bytes, values: Mapping[str, object]) -> bytes:
    return os.fsencode(fill_known(os.fsdecode(text), values))


def fill_known(text: str, values: Mapping[str, object]) -> str:
    """Fill in the names that `values` has. Other braces stay, since a deck has its own."""

    def replacement(match: re.Match[str]) -> str:
        return str(values.get(match[1], match[0]))

    return _DECK_FIELD.sub(replacement, text)
