"""Noticing, in the script, that one random generator is copied into several candidates.

A worker warns of it, and only if an evaluation does draw from its copy.
"""

from typing import Any, NamedTuple

from hpcrun.diagnostics.guard import guarded
from hpcrun.diagnostics.snapshots import generator_token
from hpcrun.pickling.pieces import RecentlyUsed

_MOST_REMEMBERED = 1024


class _Seen(NamedTuple):
    generator: Any  # kept, so that no other object gets its id
    token: int


class Copies:
    """The generators that the latest candidates held, each with the state that it had then."""

    def __init__(self) -> None:
        self._seen: RecentlyUsed[int, _Seen] = RecentlyUsed(_MOST_REMEMBERED)  # by id

    @guarded(fallback=False)
    def repeat(self, generators: list[Any]) -> bool:
        """Whether an earlier candidate held one of these, which has not been drawn from since."""
        now = [_Seen(generator, generator_token(generator)) for generator in generators]
        is_repeated = any(map(self._was_seen, now))
        for seen in now:
            self._seen.put(id(seen.generator), seen)
        return is_repeated

    def _was_seen(self, now: _Seen) -> bool:
        earlier = self._seen.get(id(now.generator))
        return earlier is not None and earlier.token == now.token
