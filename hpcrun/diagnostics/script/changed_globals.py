"""Noticing that a global of the script has another value than in an earlier attempt."""

import sys
import time
from collections.abc import Collection
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from hpcrun.diagnostics import snapshots
from hpcrun.diagnostics.guard import guarded
from hpcrun.diagnostics.script.findings import Findings
from hpcrun.model.facts import Facts, GlobalValue, script_global
from hpcrun.pickling import rules
from hpcrun.pickling.attributes import captured
from hpcrun.pickling.preview import short_repr
from hpcrun.pickling.reach import Namespace, Reach
from hpcrun.pickling.users_code import names_in, top_level_code
from hpcrun.system.time_budget import TimeBudget

_INITARGS = "initargs"
_LATER_SHARE = 0.01  # the share of the time for comparing globals at a function's later calls
_MOST_LATER_VALUES = 1000  # an attempt records no more of those, since each stays in memory


class ChangedGlobals:
    """Compares globals with what they were at the same place in an earlier attempt.

    A place in the script is known by how many calls had been submitted by then. Each global
    is compared where it is first read, and a small one again at each later `map` or pool.
    """

    def __init__(self, findings: Findings, facts: Facts) -> None:
        self._findings = findings
        self._facts = facts
        self._compared: set[str] = set()
        self._changes: dict[str, str] = {}  # by name: ", from 1 to 2", or "" if both look alike
        self._warned_of: set[str] = set()
        self._latest: dict[str, str] = {}  # by name, the fingerprint at the last comparison
        self._large: set[str] = set()
        self._later_values = 0  # how many have been recorded
        self._later_budget = TimeBudget(_LATER_SHARE, saves_up=True)

    def compare(self, data: dict[str, Any], submitted: int) -> None:
        """Note which of these globals have changed. `warn_of_those_read` gives the warnings."""
        new = {
            name: value
            for name, value in data.items()
            if name not in self._compared and not _is_ignored(name)
        }
        self._compared.update(new)
        for name, fingerprint in snapshots.of_fingerprints(new).items():
            self._compare_one(name, new[name], fingerprint, submitted)

    @guarded(fallback=None)
    def compare_again(self, homes: dict[str, Namespace], submitted: int) -> None:
        """Compare the small globals in `homes`, as `homes_of` gives them, at a later place.

        A script may set one before each `map`, as a loop over temperatures does. A value is
        recorded only where it differs from the last, so a constant takes no room.
        """
        began = time.monotonic()
        if not self._later_budget.is_due():
            return
        for name, home in homes.items():
            value = home.get(name.rpartition(".")[2])
            if name in self._large or snapshots.is_large(value):
                self._large.add(name)
            elif not _is_ignored(name):
                self._compare_later_value(name, value, submitted)
        self._later_budget.spend(time.monotonic() - began)

    def _compare_later_value(self, name: str, value: Any, submitted: int) -> None:
        fingerprint = snapshots.fingerprint_token(value, rules.current())
        if fingerprint is None:
            return
        if not script_global(submitted, name).read(self._facts):
            if fingerprint == self._latest.get(name) or self._later_values >= _MOST_LATER_VALUES:
                return
            self._later_values += 1
        self._compare_one(name, value, fingerprint, submitted)

    @guarded(fallback=None)
    def compare_all(self, submitted: int) -> None:
        """Compare all that any function at the top of the script reads."""
        self.compare(data_read(top_level_code() | _lambdas_of_script()), submitted)

    def compare_initargs(self, initargs: tuple[Any, ...], submitted: int) -> None:
        """Warn if a pool's initargs have changed.

        They are how its workers get their globals, and so are compared as one global.
        """
        if not initargs:
            return
        self._compared.discard(_INITARGS)  # each pool has its own
        self.compare({_INITARGS: initargs}, submitted)
        if _INITARGS in self._changes:
            values = self._changes.pop(_INITARGS)
            self._findings.warn(
                f"A pool's initargs have changed between attempts{values}. "
                "Earlier results came from the old ones."
            )

    def warn_of_those_read(
        self, read: Collection[str], roots: dict[str, Any], function: str
    ) -> None:
        """Warn, once for each, of the changed globals that an evaluated function reads.

        A change to any other does not matter yet. `read` names what the code that is reached from
        `roots` reads.
        """
        for name, values in self._changes.items():
            if name in read and name not in self._warned_of and not is_only_attribute(name, roots):
                self._warned_of.add(name)
                self._findings.warn(
                    f"{name}, which {function} reads, has changed between attempts{values}."
                )

    def described(self) -> list[str]:
        return [
            f"{name} has changed between attempts{values}" for name, values in self._changes.items()
        ]

    def _compare_one(self, name: str, value: Any, fingerprint: str, submitted: int) -> None:
        self._latest[name] = fingerprint
        fact = script_global(submitted, name)
        before = fact.read(self._facts)
        if before and before.fingerprint == fingerprint:
            return
        now = GlobalValue(fingerprint, short_repr(value))
        self._findings.add_fact(fact, now)
        if before is None or _matches_under_earlier_rules(value, before.fingerprint):
            return
        looks_alike = before.shown == now.shown
        self._changes[name] = "" if looks_alike else f", from {before.shown} to {now.shown}"


@guarded(fallback={})
def data_read(roots: dict[str, Any]) -> dict[str, Any]:
    """The globals and default arguments that the code reached from `roots` reads, but no code."""
    reach = Reach(roots)
    found = {name.removeprefix("__main__."): value for name, value in reach.globals.items()}
    for _, value in reach.objects.values():
        if _is_named_function_of_script(value):
            for parameter, default in captured(value, defaults=True).items():
                found[f"{value.__qualname__}({parameter}=)"] = default
    code = (type, FunctionType, ModuleType)
    return {name: value for name, value in found.items() if not issubclass(type(value), code)}


@guarded(fallback={})
def homes_of(read: Collection[str], roots: dict[str, Any]) -> dict[str, Namespace]:
    """The namespace of each global among those that `data_read` has found from `roots`."""
    homes = Reach(roots).global_homes
    named = {path.removeprefix("__main__."): home for path, home in homes.items()}
    return {name: home for name, home in named.items() if name in read}


@guarded(fallback=False)
def is_only_attribute(name: str, roots: dict[str, Any]) -> bool:
    """Whether the code names a global of the script only as an attribute, as in `pulse.start`."""
    if not name.isidentifier():
        return False
    every_code = [function.__code__ for function in Reach(roots).users_functions()]
    if any("__main__" in names_in(code) for code in every_code):
        return False  # it may be an attribute of the script's own module
    return not any(name in _globals_loaded(code) for code in every_code)


def _globals_loaded(code: CodeType) -> set[str]:
    import dis  # needed only once something has changed

    loads = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "IMPORT_FROM")
    names = {one.argval for one in dis.get_instructions(code) if one.opname in loads}
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return names.union(*map(_globals_loaded, inner))


def _is_named_function_of_script(value: Any) -> bool:
    """Lambdas and inner functions have `<` in their names, and several may share one name."""
    if type(value) is not FunctionType:
        return False
    return value.__module__ == "__main__" and "<" not in value.__qualname__


def _is_ignored(name: str) -> bool:
    return name.rpartition(".")[2] in rules.current().ignored


def _matches_under_earlier_rules(value: Any, recorded: str) -> bool:
    """Whether the value has the recorded fingerprint without the later values of `--ignore`.

    The fingerprint may have been recorded before the user added those.
    """
    return any(
        snapshots.fingerprint_token(value, earlier) == recorded
        for earlier in rules.current().earlier()
    )


def _lambdas_of_script() -> dict[str, Any]:
    """Stand-ins for the lambdas at the top of the script, most of which have not been made yet."""
    namespace = vars(sys.modules["__main__"])
    frame: FrameType | None = sys._getframe()
    while frame and not (frame.f_globals is namespace and frame.f_code.co_name == "<module>"):
        frame = frame.f_back
    if frame is None:
        return {}
    inner_code = [one for one in frame.f_code.co_consts if type(one) is CodeType]
    return {
        f"<lambda {index}>": FunctionType(code, namespace, closure=_empty_closure(code))
        for index, code in enumerate(inner_code)
        if code.co_name == "<lambda>"
    }


def _empty_closure(code: CodeType) -> tuple[CellType, ...]:
    """From Python 3.12 on, a lambda at the top may have captured a comprehension's variable."""
    return tuple(CellType() for _ in code.co_freevars)
