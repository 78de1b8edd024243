"""Matching a table's column names to the `{name}` placeholders of a sweep."""

from collections import Counter
from collections.abc import Collection, Iterable

from hpcrun.programs.sweep.rows import BadLine


class Placeholders:
    """The names that a table is expected to have.

    They tell its header from a title above it, and decide the letter case of its columns' names.
    """

    def __init__(self, required: Collection[str], optional: Collection[str]) -> None:
        """`optional` are the texts in braces in input decks, which may be the deck's own."""
        self.required = sorted(required)
        self.all = {*required, *optional}
        self._spellings = {name.casefold(): name for name in (*optional, *required)}

    def respell(self, columns: Iterable[str], line: int) -> list[str]:
        """The columns' names, spelled as the placeholders that differ from them only in case."""
        typed = [name.strip() for name in columns]
        present = set(typed)
        names = []
        for name in typed:
            placeholder = self._spellings.get(name.casefold(), name)
            keeps_spelling = name in self.all or placeholder in present
            names.append(name if keeps_spelling else placeholder)
        for name, count in Counter(names).items():
            if name and count > 1:
                raise BadLine(line, f"the name {name!r} stands twice. Rename one")
        return names
