"""`{name}` in a program's arguments and input decks. No shell is involved, so a value is always one piece of text."""

import os
import re
from collections.abc import Collection, Iterable, Mapping

from hpcrun.model.errors import HpcrunError
from hpcrun.model.settings import Settings

OWN = ("eval.id", "eval.dir")
_FIELD = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
_DECK_FIELD = re.compile(r"(?<!\$)\{([^{}\n]+)\}")  # `${name}` is the deck's own, in LAMMPS and in a shell
_OWN_OR_BRACE = re.compile(r"\{(eval\.(?:id|dir))\}|[{}]")


def names(words: Iterable[str]) -> set[str]:
    return {match[1] for word in words for match in _FIELD.finditer(word) if match[1] is not None}


def of_program(settings: Settings) -> list[str]:
    """A sweep's arguments. Those of a single program have no parameters, so only our own names are filled in."""
    if not settings.single:
        return settings.args
    return [_OWN_OR_BRACE.sub(lambda match: match[0] if match[1] else 2 * match[0], word) for word in settings.args]


def check(words: Iterable[str], known: Collection[str]) -> None:
    if missing := sorted(names(words) - {*known, *OWN}):
        raise HpcrunError(
            f"{{{missing[0]}}} names no parameter. There are: {', '.join([*known, *OWN])}. "
            "For a brace itself, write {{ or }}."
        )


def fill(word: str, values: Mapping[str, object]) -> str:
    return _FIELD.sub(lambda match: match[0][0] if match[1] is None else str(values[match[1]]), word)


def names_in_deck(text: bytes) -> set[str]:
    """All that could be names. Only those that a row has are."""
    return set(_DECK_FIELD.findall(os.fsdecode(text)))


def fill_deck(text: bytes, values: Mapping[str, object]) -> bytes:
    """A deck has braces of its own, so all but the known names stay as they are."""
    return os.fsencode(_DECK_FIELD.sub(lambda match: str(values.get(match[1], match[0])), os.fsdecode(text)))
