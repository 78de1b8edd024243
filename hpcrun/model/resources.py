"""What an evaluation needs of the allocation, and what a try is given."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

from hpcrun.model.errors import HpcrunError
from hpcrun.model.units import format_size, parse_size, plural


class Need(NamedTuple):
    """The CPUs of each rank, and the GPUs and memory of all. With no ranks, it runs on our node."""

    cpus: int = 1
    gpus: int = 0
    ranks: int = 0
    memory: int = 0  # bytes

    def __str__(self) -> str:
        text = plural(self.cpus, "CPU")
        if self.ranks:
            text = f"{plural(self.ranks, 'rank')} of {text}"
        if self.gpus:
            text += f" and {plural(self.gpus, 'GPU')}"
        if self.memory:
            text += f" and {format_size(self.memory)} of memory"
        return text

    @property
    def cores(self) -> int:
        return self.cpus * max(1, self.ranks)

    def memory_of(self, ranks: int) -> int:
        """The part of the memory that goes to this many of the ranks."""
        return self.memory // max(1, self.ranks) * ranks

    def changed_by(self, given: Any) -> "Need":
        """A copy changed by the user's `given`, which maps field names to numbers or texts."""
        if not isinstance(given, Mapping) or given.keys() - set(self._fields):
            raise HpcrunError(
                "Resources are a dict with any of cpus, gpus, ranks and memory, "
                f"and {given!r} is not."
            )
        counts = {}
        for name, value in given.items():
            if name == "memory":
                counts[name] = _bytes_in(value)
                continue
            least = 0 if name == "gpus" else 1
            try:
                counts[name] = int(float(value))
                if counts[name] != float(value) or counts[name] < least:
                    raise ValueError
            except (TypeError, ValueError, OverflowError):
                raise HpcrunError(
                    f"{name} is {value!r}. Give a whole number, {least} or more."
                ) from None
        return self._replace(**counts)


def _bytes_in(value: Any) -> int:
    """The bytes in a number, or in a text such as `4G`.

    A text needs a unit, since a table's 4000 is more likely to be megabytes than bytes.
    """
    if isinstance(value, numbers.Real) and 0 <= float(value) < math.inf:
        return int(float(value))
    return parse_size(str(value))


class Node(NamedTuple):
    cpus: int
    gpus: list[str]  # its GPUs, as its processes name them
    memory: int = 0
    name: str = ""  # empty unless the job has several


class Share(NamedTuple):
    """The part of a grant that lies on one node."""

    node: int  # hpcrun's own is 0
    ranks: int
    gpus: list[str]


class Grant(NamedTuple):
    need: Need
    shares: list[Share]
