"""Templates that do not take up the table as they are probably meant to."""

import difflib
import os
import re
from collections.abc import Collection, Iterator, Mapping

from hpcrun.programs.run import template

# How other tools spell a placeholder, with NAME for its name.
_OTHER_SPELLINGS = (
    r"\$\{NAME\}|\$\(NAME\)|\$NAME\b|\{NAME[:!][^{}\n]{1,20}\}|\{\{? {1,9}NAME {1,9}\}\}?"
    r"|\b_{1,2}NAME_{1,2}\b|@NAME@|%NAME%|<NAME>|%\(NAME\)"
)


def find(
    decks: Mapping[str, Mapping[str, bytes]], columns: Collection[str], unused: Collection[str]
) -> Iterator[str]:
    """Warnings of placeholders that seem misspelled, and of templates that fill in nothing.

    `decks` has each template's text files by their names. `unused` are the columns that no
    placeholder names.
    """
    for given, texts in decks.items():
        names = set().union(*map(template.names_in_deck, texts.values()))
        doubts = [
            doubt
            for name, text in texts.items()
            for doubt in _other_spellings(name, os.fsdecode(text), columns, unused)
        ]
        for name in sorted(names.difference(columns)):
            doubts += [
                f"{{{name}}} in a template names no column, and {column} is not used. "
                "Is it misspelled?"
                for column in difflib.get_close_matches(name, unused, n=1, cutoff=0.8)
            ]
        yield from doubts
        if columns and not doubts and names.isdisjoint([*columns, *template.EVALUATION_NAMES]):
            yield (
                f"The template {os.path.basename(given)} fills in nothing, and is the same for "
                f"every row. A column is spelled {{{min(unused or columns)}}} there."
            )


def _other_spellings(
    deck: str, text: str, columns: Collection[str], unused: Collection[str]
) -> Iterator[str]:
    """Warn of columns that the deck spells as another tool would, such as `${name}`."""
    for column in sorted(columns):
        field = f"{{{column}}}"
        if f"{{{field}}}" in text:
            yield f"{{{field}}} in {deck} keeps its outer braces. Write {field} instead."
        elif column in unused and column in text:
            found = re.search(_OTHER_SPELLINGS.replace("NAME", re.escape(column)), text)
            if found:
                yield (
                    f"{found[0]} in {deck} is not filled in, and the column {column} is not used. "
                    f"Write {field}."
                )
