"""Warning of the user's own parts that a run from an earlier release does not compare."""

from collections.abc import Callable
from typing import Any

from hpcrun.diagnostics.guard import guarded
from hpcrun.identity.binding import labelled
from hpcrun.identity.fingerprint import fingerprint
from hpcrun.model.settings import RULES
from hpcrun.pickling import rules
from hpcrun.pickling.hooks import PublicAttributes
from hpcrun.script.client.submissions import Call


class UncomparedNames:
    """Warns if the user's values hold a name that the run's rules leave out of comparisons.

    Under rules 1 and 2, a name that some library varies harmlessly is left out wherever it stands.
    A run keeps its rules, so it would not notice a change to the user's own `fit_time`, say.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._reported: set[str] = set()
        self._last_bound = ""  # the fingerprint of the bound data that was last checked

    def check_call(self, call: Call) -> None:
        if rules.current().version < 3:
            self.check(f"A call of {call.callee.name}", lambda: self._new_parts_of(call))

    def check(self, what: str, get_value: Callable[[], Any]) -> None:
        """Warn once of each such name in the value. `what` names the value in the warning."""
        newest = rules.Rules(RULES, rules.current().ignored)
        names = rules.current().for_outlines().left_out() - newest.left_out() - self._reported
        if not names:
            return
        with PublicAttributes():
            found = _names_in(get_value(), names, newest)
        self._reported.update(found)
        for name in found:
            self._warn(
                f"{what} holds a part called {name}. This run began under an earlier hpcrun, which "
                "leaves that name out of all comparisons, so a change to it goes unnoticed. If you "
                "change it, use a new --dir."
            )

    def _new_parts_of(self, call: Call) -> tuple[Any, Any]:
        """The call's candidate, and its bound data unless the call before had the same."""
        bound_data = None
        if call.callee.bound != self._last_bound:
            self._last_bound = call.callee.bound
            bound_data = labelled(call.callee.function)
        return call.compared(), bound_data


@guarded(fallback=[])
def _names_in(value: Any, names: frozenset[str], under: rules.Rules) -> list[str]:
    """Those of the names whose absence would change the value's fingerprint."""
    whole = fingerprint(value, under)
    if whole == fingerprint(value, under.ignoring(*names)):
        return []
    return [name for name in sorted(names) if whole != fingerprint(value, under.ignoring(name))]
