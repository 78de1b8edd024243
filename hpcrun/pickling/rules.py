"""What counts when values are compared."""

from typing import NamedTuple

from hpcrun import libraries
from hpcrun.model.settings import RULES
from hpcrun.system.process_state import process_state


class Rules(NamedTuple):
    """The rules by which a run compares values.

    `version` is fixed for the run, and `ignored` holds the names and paths from `--ignore`.
    """

    version: int = RULES
    ignored: tuple[str, ...] = ()

    def left_out(self) -> frozenset[str]:
        """The attributes, keys and keywords that do not count, wherever they stand."""
        if self.version != 2:
            return frozenset(self.ignored)
        of_libraries = (library.names_left_out_by_rules_2 for library in libraries.loaded())
        return frozenset(self.ignored).union(*of_libraries)

    def ignoring(self, *names: str) -> "Rules":
        return Rules(self.version, (*self.ignored, *names))

    def earlier(self) -> list["Rules"]:
        """The rules that earlier attempts of the run can have had.

        Values of `--ignore` are only ever added, so those rules have the first few of them.
        """
        return [Rules(self.version, self.ignored[:count]) for count in range(len(self.ignored))]

    def for_outlines(self) -> "Rules":
        """The rules under which values are compared part by part.

        Rules 1 have no outlines, so a run under them uses rules 2 for that.
        """
        return Rules(max(self.version, 2), self.ignored)


_OF_NEW_RUNS = Rules()


def current() -> Rules:
    """The rules of the run that this process belongs to."""
    return process_state.rules or _OF_NEW_RUNS
