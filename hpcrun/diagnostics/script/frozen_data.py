"""Noticing that the script has changed something of which its workers have an older copy."""

import time
from collections.abc import Callable
from typing import Any

from hpcrun.diagnostics import snapshots
from hpcrun.diagnostics.guard import guarded
from hpcrun.diagnostics.script.changed_globals import data_read, is_only_attribute
from hpcrun.pickling.users_code import top_level_code
from hpcrun.script.client.submissions import Callee
from hpcrun.system.time_budget import TimeBudget

_CHECKING_SHARE = 0.02  # the share of the time that checking may take


class FrozenData:
    """A snapshot of the script's globals as a pool's workers have them.

    No one knows yet which of them the pool's functions will read. So a large one is held as it is,
    and gone over only when a function turns out to read it. A change in it before that is missed.
    """

    def __init__(self, warn: Callable[[str], None], since: str, bound: dict[str, Any]) -> None:
        """`since` names this moment. `bound` is the data of a function that the workers inherit."""
        self._warn = warn
        self._since = since
        self._bound = bound
        data = data_read(top_level_code())
        self._large = {name: value for name, value in data.items() if snapshots.is_large(value)}
        small = {name: value for name, value in data.items() if name not in self._large}
        self._frozen = snapshots.of_fingerprints(small | bound)
        self._budget = TimeBudget(_CHECKING_SHARE, saves_up=True)

    @guarded(fallback=None)
    def check(self, callee: Callee) -> None:
        """Warn, once for each, of the values which this function reads and which have changed."""
        began = time.monotonic()
        if not (self._frozen or self._large) or not self._budget.is_due():
            return
        roots = {"function": callee.function}
        read = data_read(roots) | self._bound
        first_read = {name: self._large.pop(name) for name in read if name in self._large}
        self._frozen.update(snapshots.of_fingerprints(first_read))
        # A large value that has only just been fingerprinted needs no second look, unless its name
        # has been bound to another object.
        watched = {
            name: value
            for name, value in read.items()
            if name in self._frozen and not (name in first_read and first_read[name] is value)
        }
        for name in self._frozen.changes_to(snapshots.of_fingerprints(watched)):
            if name not in self._bound and is_only_attribute(name, roots):
                continue
            del self._frozen[name]
            self._warn(
                f"{name} has changed since {self._since}, and {callee.name} still sees its old "
                "value, which may be another one after a resume. Give it to each evaluation, as an "
                "argument or as an attribute of its trial."
            )
        self._budget.spend(time.monotonic() - began)
