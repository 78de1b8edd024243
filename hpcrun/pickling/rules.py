"""What counts when values are compared."""

from typing import NamedTuple

from hpcrun import libraries
from hpcrun.model.settings import RULES
from hpcrun.system.process_state import process_state


class Rules(NamedTuple):
    """`version` is the run's, and `ignored` holds the names and paths from `--ignore`."""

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
        """The others that an attempt of the run can have had. Names are only ever added."""
        return [Rules(self.version, self.ignored[:count]) for count in range(len(self.ignored))]

    def for_outlines(self) -> "Rules":
        """Outlines came with rules 2, so a run under rules 1 has its parts compared under those."""
        return Rules(max(self.version, 2), self.ignored)


_OF_NEW_RUNS = Rules()


def current() -> Rules:
    """The rules of the run that this process belongs to."""
    return process_state.rules or _OF_NEW_RUNS
