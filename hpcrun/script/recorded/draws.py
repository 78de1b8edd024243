"""What a recorded call does to the script's generators.

The call draws from them as it does under plain Python. So their new states are recorded with its
outcome, and a replay that skips the call sets them.
"""

import pickle
import time
from typing import Any, NamedTuple

from hpcrun.pickling import generators, rules
from hpcrun.pickling.reach import Reach
from hpcrun.script.client.submissions import Call, Callee
from hpcrun.system.time_budget import TimeBudget

Snapshot = dict[str, Any]  # as `Scope.snapshot` gives it


# A search that goes over more objects than this, and finds no generator, is repeated only in
# `_SEARCHING_SHARE` of the time, unless the function's data changes.
_MANY_OBJECTS = 1000
_SEARCHING_SHARE = 0.05


class _SlowSearch(NamedTuple):
    """A search that took long, and found no generator."""

    bound: str
    globals: list[tuple[dict[str, Any], str, Any]]  # each as its namespace, name and value
    budget: TimeBudget  # for making it again

    def still_holds_for(self, callee: Callee) -> bool:
        if callee.bound != self.bound or self.budget.is_due():
            return False
        return all(home.get(name) is value for home, name, value in self.globals)


class GeneratorSearch:
    """Finds the generator objects that a call can reach, by their paths."""

    def __init__(self) -> None:
        self._slow: dict[object, _SlowSearch] = {}  # by a callee's `code_key`

    def before_running(self, call: Call) -> dict[str, Any]:
        """Like `find`, but skip a slow search that has lately found nothing for this function.

        Otherwise a brief function with much data would be gone over for each of its calls.
        """
        earlier = self._slow.get(call.callee.code_key) if self._slow else None
        if earlier and earlier.still_holds_for(call.callee) and not _is_given_a_generator(call):
            return {}
        return self.find(call)

    def find(self, call: Call) -> dict[str, Any]:
        began = time.monotonic()
        reach = Reach({"function": call.callee.function, "arguments": call.candidate})
        found = generators.inherited_generators(reach, rules.current().version)
        took_s = time.monotonic() - began
        self._slow.pop(call.callee.code_key, None)
        if len(reach.objects) > _MANY_OBJECTS and not found:
            named = [
                (home, path.rpartition(".")[2], reach.globals[path])
                for path, home in reach.global_homes.items()
            ]
            budget = TimeBudget(_SEARCHING_SHARE)
            budget.spend(took_s)
            self._slow[call.callee.code_key] = _SlowSearch(call.callee.bound, named, budget)
        return found


def _is_given_a_generator(call: Call) -> bool:
    """Whether the arguments hold one. Each call has its own, so they are always searched."""
    reach = Reach({"arguments": call.candidate}, through_code=False)
    return bool(generators.inherited_generators(reach, rules.current().version))


def between(before: Snapshot, after: Snapshot) -> bytes | None:
    """A pickled snapshot of only the parts of `after` that differ, or None if none does."""
    objects = _changed(before["generators"], after["generators"])
    changed = _changed(before, after | {"generators": before["generators"]})
    if objects or changed:
        return pickle.dumps(changed | {"generators": objects})
    return None


def _changed(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    return {name: state for name, state in after.items() if not _is_same(before.get(name), state)}


def _is_same(one: Any, other: Any) -> bool:
    """Whether two generator states are equal. They may hold arrays, whose `==` gives no bool."""
    if one is other:
        return True
    if type(one) is tuple:  # the standard generator's, which is quicker to compare than to pickle
        return bool(one == other)
    return pickle.dumps(one) == pickle.dumps(other)
