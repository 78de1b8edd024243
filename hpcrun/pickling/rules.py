"""What counts when values are compared."""

from typing import NamedTuple

from hpcrun import integrations
from hpcrun.model.settings import RULES


class Rules(NamedTuple):
    """`version` is the run's, and `ignored` holds the names from `--ignore`."""

    version: int = RULES
    ignored: tuple[str, ...] = ()

    def left_out(self) -> frozenset[str]:
        """The attributes, keys and keywords that do not count: the user's, and those of the imported libraries."""
        known = (library.harmless_names for library in integrations.loaded() if self.version >= 2)
        return frozenset(self.ignored).union(*known)

    def earlier(self) -> list["Rules"]:
        """The others that an attempt of the run can have had. Names are only ever added."""
        return [Rules(self.version, self.ignored[:count]) for count in range(len(self.ignored))]

    def newest(self) -> "Rules":
        """For a comparison of two values at hand, which no recorded fingerprint ties to a version."""
        return Rules(RULES, self.ignored)


current = Rules()  # of the run that this process belongs to
