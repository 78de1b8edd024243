"""The function that a worker evaluates, with what it inherits from the script and the warnings about that."""

import contextlib
import pickle
import re
import time
from collections.abc import Iterable, Iterator
from typing import Any

from hpcrun.model.settings import Settings
from hpcrun.pickling import generators
from hpcrun.pickling.binding import bound_data, labelled
from hpcrun.pickling.randomness import Scope
from hpcrun.pickling.reach import Reach, reach_of
from hpcrun.worker.own_state import OwnState

_NAMED = 4
_WATCH_SHARE = 0.01


class PreparedFunction:
    """Made in the script where workers are forked from it, so that they need not each go over its data."""

    def __init__(self, function: Any, settings: Settings) -> None:
        self.function = function
        self.settings = settings
        self.reach = reach_of(function)
        self.generators = generators.inherited_generators(self.reach, settings.rules)
        keeps = settings.generators == "keep"
        self._kept = [(one, _state(one)) for one in self.generators.values()] if keeps else []
        # Those whose seed is the user's own, and is about to be replaced.
        self.replaced = [] if keeps else list(filter(generators.is_seeded_by_user, self.generators.values()))
        self.own_state: OwnState | None = None

    def watch_own_state(self) -> None:
        if self.own_state is None and self.function is not None and not self.settings.isolate:
            reseeded = self.generators.values()
            with contextlib.suppress(Exception):  # only a warning hangs on it
                self.own_state = OwnState(labelled(self.function), self.reach, reseeded, self.settings.ignore)

    def seed(self, scope: Scope) -> None:
        scope.generators.update(self.generators)
        scope.enter()
        if self.settings.generators == "split":
            scope.split(self.generators)

    def put_back(self) -> None:
        """After each evaluation and not before, since the next may be of another function that shares them."""
        for generator, state in self._kept:
            generators.kind_of(generator).set_state(generator, state)


class Watch:
    """Looks, in one worker, for what could change an answer unnoticed. It watches the first two evaluations,
    and of the later ones as many as 1% of the time allows."""

    def __init__(self) -> None:
        self._looks = 0
        self._due = 0.0
        self._spent_s = 0.0
        self._warned: set[str] = set()
        self._watched: PreparedFunction | None = None  # during an evaluation
        self._replaced: list[tuple[Any, object, bytes]] = []  # each with its seed and state before the evaluation
        self._copied: list[tuple[Any, object, bytes]] = []

    def before(self, prepared: PreparedFunction, candidate: Any, holds_copy: bool) -> None:
        """`holds_copy`: the candidate holds a generator that an earlier one held in the same state."""
        began, holds_copy = time.monotonic(), holds_copy and "copied" not in self._warned
        if began < self._due and not holds_copy:
            return
        self._watched = prepared
        prepared.watch_own_state()
        self._replaced = _marks(prepared.replaced if "replaced" not in self._warned else ())
        self._copied = _marks(generators.within(candidate) if holds_copy else ())
        self._spent_s = time.monotonic() - began

    def after(self) -> list[str]:
        """The warnings that have not been given yet."""
        if (prepared := self._watched) is None:
            return []
        began, self._watched = time.monotonic(), None
        found = {}
        with contextlib.suppress(Exception):  # as when a thread of the evaluation changes what is being looked at
            found = {topic: text for topic, text in self._findings(prepared) if topic not in self._warned}
        self._warned.update(found)
        self._looks += 1
        if self._looks >= 2:
            self._due = began + (self._spent_s + time.monotonic() - began) / _WATCH_SHARE
        return list(found.values())

    def _findings(self, prepared: PreparedFunction) -> Iterator[tuple[str, str]]:
        if used := _drawn_from(self._replaced):
            yield "replaced", _seed_replaced(_names_of(used, prepared))
        if _drawn_from(self._copied):
            yield "copied", _generator_copied(bound_data(prepared.function)[0])
        if prepared.own_state and "state" not in self._warned and (paths := prepared.own_state.changes()):
            yield "state", _state_changed(bound_data(prepared.function)[0], paths)


def _state(generator: Any) -> Any:
    return generators.kind_of(generator).get_state(generator)


def _marks(some: Iterable[Any]) -> list[tuple[Any, object, bytes]]:
    return [(one, generators.kind_of(one).seed_of(one), pickle.dumps(_state(one))) for one in some]


def _drawn_from(marks: list[tuple[Any, object, bytes]]) -> list[Any]:
    """Without those that the evaluation seeded for itself, for which it makes no difference how they arrived."""
    now = _marks(generator for generator, _, _ in marks)
    pairs = zip(marks, now, strict=True)
    return [one for (one, seed, state), (_, new_seed, new_state) in pairs if seed == new_seed and state != new_state]


def _names_of(used: list[Any], prepared: PreparedFunction) -> list[str]:
    """As the function knows them, where it does."""
    paths = {id(one): path for path, one in prepared.generators.items()}
    own = Reach(labelled(prepared.function) | {"function": prepared.function}, whole=True).objects
    return [own[id(one)][0] if id(one) in own else paths[id(one)] for one in used]


def _listed(paths: list[str]) -> list[str]:
    """The same words on every worker, whichever items its evaluations have touched, so that it is one warning."""
    return sorted({re.sub(r"(\[[^\]]*\]| )+$|(?<=\[)\d+(?=\])", "", path).removeprefix("__main__.") for path in paths})


def _seed_replaced(paths: list[str]) -> str:
    return (
        f"The seed that the script gave {', '.join(_listed(paths)[:_NAMED])} is not the one that evaluations use: each "
        "gets a stream of its own there, from --seed. To start each from the script's state, add --generators keep."
    )


def _generator_copied(function: str) -> str:
    return (
        f"Several candidates of {function} hold copies of one random generator, so they all draw the same numbers. "
        "Unless that is meant, give each its own, as rng.spawn(n) does, or draw from hpcrun.current().rng."
    )


def _state_changed(function: str, paths: list[str]) -> str:
    names = _listed(paths)
    return (
        f"{function} changes {', '.join(names[:_NAMED])}{', ...' * (len(names) > _NAMED)} as it runs. The script never "
        "sees that, and what an evaluation finds there depends on which ran before it, so a resume can give another "
        "answer. Return such values, or add --isolate to give each evaluation a fresh copy. If no result depends on "
        "it, leave it out with --ignore NAME."
    )
