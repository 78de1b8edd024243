"""What an evaluation needs of the allocation, and what a try is given."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hpcrun.model.errors import HpcrunError
from hpcrun.model.units import plural


class Need(NamedTuple):
    """`cpus` are for each rank, and `gpus` for all together. With no `ranks` it runs on hpcrun's own node."""

    cpus: int = 1
    gpus: int = 0
    ranks: int = 0

    def __str__(self) -> str:
        ranks = f"{plural(self.ranks, 'rank')} of " if self.ranks else ""
        return ranks + plural(self.cpus, "CPU") + (f" and {plural(self.gpus, 'GPU')}" if self.gpus else "")

    @property
    def cores(self) -> int:
        return self.cpus * max(1, self.ranks)

    def changed_by(self, given: Any) -> "Need":
        """`given` is the user's: a mapping with any of our fields, as numbers or as a table's text."""
        if not isinstance(given, Mapping) or given.keys() - set(self._fields):
            raise HpcrunError(f"Resources are a dict with any of cpus, gpus and ranks, and {given!r} is not.")
        counts = {}
        for name, value in given.items():
            least = 0 if name == "gpus" else 1
            try:
                counts[name] = int(float(value))
                if counts[name] != float(value) or counts[name] < least:
                    raise ValueError
            except (TypeError, ValueError, OverflowError):
                raise HpcrunError(f"{name} is {value!r}. Give a whole number, {least} or more.") from None
        return self._replace(**counts)


class Node(NamedTuple):
    cpus: int
    gpus: list[str]  # as its processes name them


class Share(NamedTuple):
    """The part of a grant that lies on one node."""

    node: int  # hpcrun's own is 0
    ranks: int
    gpus: list[str]


class Grant(NamedTuple):
    need: Need
    shares: list[Share]

    @classmethod
    def from_fields(cls, fields: Any) -> "Grant":
        need, shares = fields
        return cls(Need(*need), [Share(*share) for share in shares])
