"""Warnings about what evaluations do with the generators and the state that they inherit from the script."""

import contextlib
import copyreg
import pickle
import re
import time
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

from hpcrun.pickling import generators
from hpcrun.pickling.binding import bound_data, labelled
from hpcrun.pickling.reach import Reach, is_users_code, names_in
from hpcrun.worker.own_state import SILENCING
from hpcrun.worker.prepared import PreparedFunction

_NAMED = 4
_STATE_GETTERS = {"get_state", "getstate", "clone_state", "initial_seed"}
_WATCH_SHARE = 0.01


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
        self._copy_spy = _CopySpy([])

    def before(self, prepared: PreparedFunction, candidate: Any, holds_copy: bool) -> None:
        """`holds_copy`: the candidate holds a generator that an earlier one held in the same state."""
        began, holds_copy = time.monotonic(), holds_copy and "copied" not in self._warned
        if began < self._due and not holds_copy:
            return
        self._watched = prepared
        prepared.watch_own_state()
        self._replaced = _marks(prepared.replaced if "replaced" not in self._warned else ())
        self._copied = _marks(generators.within(candidate) if holds_copy else ())
        self._copy_spy = _CopySpy([generator for generator, _, _ in self._replaced])
        self._spent_s = time.monotonic() - began

    def after(self) -> list[str]:
        """The warnings that have not been given yet."""
        if (prepared := self._watched) is None:
            return []
        began, self._watched = time.monotonic(), None
        self._copy_spy.close()
        found = {}
        with contextlib.suppress(Exception):  # as when a thread of the evaluation changes what is being looked at
            found = {topic: text for topic, text in self._findings(prepared) if topic not in self._warned}
        self._warned.update(found)
        self._looks += 1
        if self._looks >= 2:
            self._due = began + (self._spent_s + time.monotonic() - began) / _WATCH_SHARE
        return list(found.values())

    def _findings(self, prepared: PreparedFunction) -> Iterator[tuple[str, str]]:
        if used := _drawn_from(self._replaced) or self._copy_spy.copied or _read_out(self._replaced, prepared):
            yield "replaced", _seed_replaced(_names_of(used, prepared))
        if _drawn_from(self._copied):
            yield "copied", _generator_copied(bound_data(prepared.function)[0])
        if (
            prepared.own_state
            and "state" not in self._warned
            and (paths := prepared.own_state.changes(prepared.ran_in_script))
        ):
            yield "state", _state_changed(bound_data(prepared.function)[0], paths, prepared.ran_in_script)


class _CopySpy:
    """Notes which of some generators are copied, as scikit-learn's `clone` does before it draws from the copy."""

    def __init__(self, watched: list[Any]) -> None:
        self.copied: list[Any] = []
        self._ids = set(map(id, watched))
        self._types = set(map(type, watched)) - copyreg.dispatch_table.keys()
        copyreg.dispatch_table.update(dict.fromkeys(self._types, self._reduce))  # which `copy` and `pickle` consult

    def close(self) -> None:
        for kind in self._types:
            copyreg.dispatch_table.pop(kind, None)

    def _reduce(self, generator: Any) -> Any:
        if id(generator) in self._ids:
            self.copied.append(generator)
        return generator.__reduce_ex__(4)


def _read_out(marks: list[tuple[Any, object, bytes]], prepared: PreparedFunction) -> list[Any]:
    """Those within the function's own reach, if its code asks any generator for its state."""
    own = Reach({"function": prepared.function}).objects if marks else {}
    code = [value.__code__ for _, value in own.values() if type(value) is FunctionType and is_users_code(value)]
    asks = any(names_in(one) & _STATE_GETTERS for one in code)
    return [generator for generator, _, _ in marks if asks and id(generator) in own]


def _marks(some: Iterable[Any]) -> list[tuple[Any, object, bytes]]:
    return [(one, generators.kind_of(one).seed_of(one), pickle.dumps(generators.state_of(one))) for one in some]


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


def _state_changed(function: str, paths: list[str], ran_in_script: bool) -> str:
    names = _listed(paths)
    if ran_in_script:
        return (
            f"{function} changes {', '.join(names[:_NAMED])} as it runs. Adopted, it runs in a worker, so the script "
            "and its callbacks never see that. Keep such values with the trial, as a user attribute or a file. If "
            f"it is only a cache, turn this warning off with --ignore {SILENCING}NAME."
        )
    return (
        f"{function} changes {', '.join(names[:_NAMED])}{', ...' * (len(names) > _NAMED)} as it runs. The script never "
        "sees that, and what an evaluation finds there depends on which ran before it, so a resume can give another "
        "answer. Return such values, or add --isolate to give each evaluation a fresh copy. If no result depends on "
        f"it, turn this warning off with --ignore {SILENCING}NAME."
    )
