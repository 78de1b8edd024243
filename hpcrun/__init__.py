"""Change one line, kill it whenever you like, get the same answer.

The names in `__all__` are the public interface. The subpackages are private.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hpcrun.api.calls import checkpoint, current, map, replaying, report, restore
    from hpcrun.api.drive import drive
    from hpcrun.api.executor import Executor
    from hpcrun.api.looping import loop
    from hpcrun.api.pool import Pool
    from hpcrun.api.recording import recorded
    from hpcrun.model.errors import (
        EarlyStop,
        EvaluationError,
        HpcrunError,
        ProgramFailed,
        Suspended,
    )
    from hpcrun.programs.run.command import Command
    from hpcrun.views.opening import open_run

__all__ = [
    "Command",
    "EarlyStop",
    "EvaluationError",
    "Executor",
    "HpcrunError",
    "Pool",
    "ProgramFailed",
    "Suspended",
    "checkpoint",
    "current",
    "drive",
    "loop",
    "map",
    "open_run",
    "recorded",
    "replaying",
    "report",
    "restore",
]

_HOMES = {
    "model.errors": ("EarlyStop", "EvaluationError", "HpcrunError", "ProgramFailed", "Suspended"),
    "views.opening": ("open_run",),
    "api.calls": ("checkpoint", "current", "map", "replaying", "report", "restore"),
    "api.drive": ("drive",),
    "api.executor": ("Executor",),
    "api.looping": ("loop",),
    "api.pool": ("Pool",),
    "api.recording": ("recorded",),
    "programs.run.command": ("Command",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import on first use, so that each kind of process loads only its own part."""
        for home, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(importlib.import_module(f"hpcrun.{home}"), name)
                value.__module__ = __name__  # pickles and fingerprints must not see our layout
                return value
        raise AttributeError(f"module 'hpcrun' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
