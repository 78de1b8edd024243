"""Noticing that one random generator is copied into several candidates."""

import pickle
from typing import Any

from hpcrun.pickling.generators import state_of

_REMEMBERED = 1024


class Copies:
    """The generators that the latest candidates held, each with the state that it had then."""

    def __init__(self) -> None:
        self._held: dict[int, tuple[Any, int]] = {}  # by id; held, lest the id recur

    def repeat(self, generators: list[Any]) -> bool:
        """Whether any of this candidate's was in an earlier one, and has not been drawn from since."""
        repeated = False
        for generator in generators:
            state = hash(pickle.dumps(state_of(generator)))
            repeated |= self._held.pop(id(generator), (None, None))[1] == state
            self._held[id(generator)] = generator, state
        while len(self._held) > _REMEMBERED:
            del self._held[next(iter(self._held))]
        return repeated
