"""Noticing that a recorded function changes its arguments or globals, which a replay leaves out."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable

from hpcrun.diagnostics.guard import guarded
from hpcrun.diagnostics.worker.mutations import MutationDetector
from hpcrun.diagnostics.worker.watch import general_names, options_that_silence
from hpcrun.identity.binding import labelled
from hpcrun.model.text import first_few
from hpcrun.pickling.reach import Reach
from hpcrun.script.client.submissions import Call
from hpcrun.system.time_budget import TimeBudget

_ALWAYS_WATCHED = 3  # this many of a function's first calls are watched, whatever it costs
_WATCHING_SHARE = 0.01  # the share of the time for watching the later ones
_MOST_NAMED = 4


def _nothing() -> None:
    pass


class SideEffects:
    """Compares what a call can reach before it and after it. It warns once for each function."""

    def __init__(self, ignored: Collection[str], warn: Callable[[str], None]) -> None:
        self._ignored = ignored
        self._warn = warn
        self._budget = TimeBudget(_WATCHING_SHARE)
        self._watched: Counter[str] = Counter()  # the calls, by function
        self._warned_of: set[str] = set()

    @guarded(fallback=_nothing)
    def watch(self, call: Call, generators: Iterable[object]) -> Callable[[], None]:
        """Take snapshots before a recorded call runs, if it is one to watch.

        Returns a function to call afterwards, which compares them and warns.
        """
        name = call.callee.name
        is_due = self._watched[name] < _ALWAYS_WATCHED or self._budget.is_due()
        if not is_due or name in self._warned_of:
            return _nothing
        self._watched[name] += 1
        began = time.monotonic()
        function = call.callee.function
        generators = list(generators)
        # An argument may keep what is assigned to its items or properties in a private attribute.
        in_arguments = MutationDetector(
            call.candidate, Reach({}), generators, self._ignored, with_private=True
        )
        reach = Reach({"function": function})
        elsewhere = MutationDetector(labelled(function), reach, generators, self._ignored)
        start_took_s = time.monotonic() - began

        @guarded(fallback=None)
        def compare() -> None:
            began = time.monotonic()
            # What looks like a cache counts too, since here the script itself can read it.
            paths = in_arguments.changes(with_caches=True) + elsewhere.changes(with_caches=True)
            if paths:
                self._warned_of.add(name)
                self._warn(_changes(name, general_names(paths)))
            self._budget.spend(start_took_s + time.monotonic() - began)

        return compare


def _changes(function: str, names: list[str]) -> str:
    return (
        f"{function} changes {first_few(names, _MOST_NAMED)} as it runs. A resume skips its "
        "finished calls, and so those changes, and can give another answer. Return such values, or "
        "record a function further in. If no result depends on it, turn this warning off with "
        f"{options_that_silence(names)}."
    )
