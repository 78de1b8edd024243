"""Noticing that the script has changed something of which its workers have an older copy."""

import sys
import time
from collections.abc import Callable
from typing import Any

from hpcrun.pickling.reach import users_code
from hpcrun.script.change_warnings import data_read, fingerprints
from hpcrun.script.submissions import Callee

_CHECKING_SHARE = 0.02


class FrozenData:
    """The script's globals as a pool's workers have them. Checking gets 2% of the time."""

    def __init__(self, warn: Callable[[str], None], since: str, bound: dict[str, Any] | None = None) -> None:
        """`since` names this moment. `bound` is the data of a function that the workers inherit."""
        self.main = dict(vars(sys.modules["__main__"]))
        self._warn, self._since, self._bound = warn, since, bound or {}
        self._frozen = fingerprints(data_read(users_code()) | self._bound)
        self._began = time.monotonic()
        self._spent_s = 0.0

    def check(self, callee: Callee) -> None:
        began = time.monotonic()
        if not self._frozen or self._spent_s > _CHECKING_SHARE * (1 + began - self._began):
            return
        read = data_read({"function": callee.function}) | self._bound
        for name, now in fingerprints({n: v for n, v in read.items() if n in self._frozen}).items():
            if now != self._frozen[name]:
                del self._frozen[name]
                self._warn(
                    f"{name} has changed since {self._since}, and {callee.name} still sees its "
                    "old value, which may be another one after a resume. Give it to each evaluation, as an argument "
                    "or as an attribute of its trial."
                )
        self._spent_s += time.monotonic() - began
