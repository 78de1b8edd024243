"""loky, the process pool behind joblib.

It keeps one executor for the whole process, and a fork loses its threads.
"""

import sys
import threading
from typing import Any

from hpcrun.libraries.base import Library
from hpcrun.libraries.requirements import Requirements
from hpcrun.system import patches

# joblib has its own copy of loky.
_MODULES = ("joblib.externals.loky.reusable_executor", "loky.reusable_executor")


class Loky(Library):
    requires = Requirements(
        names=(
            ":_executor",
            ":_executor_kwargs",
            ":_executor_lock",
            ":_ReusablePoolExecutor._max_workers",
        )
    )

    def after_fork(self) -> None:
        """The inherited executor would never do its work, so this process gets a new one."""
        for name in _MODULES:
            module: Any = sys.modules.get(name)
            if getattr(module, "_executor", None) is not None:
                _restart_when_used(module._executor, module._executor_kwargs)
                patches.LOKY_EXECUTOR.apply(module, None)
                patches.LOKY_EXECUTOR_LOCK.apply(module, threading.RLock())


# The inherited executors are kept alive, since an executor that is freed writes to a pipe of the
# process that made it.
_inherited: list[Any] = []


def _restart_when_used(executor: Any, settings: dict[str, Any]) -> None:
    """Have an inherited executor start afresh at its next `submit`.

    The user's function may hold the executor itself, as inside the script's `with Parallel()`.
    """

    def submit(*args: Any, **kwargs: Any) -> Any:
        del executor.submit
        executor.__init__(threading.RLock(), max_workers=executor._max_workers, **settings)
        return executor.submit(*args, **kwargs)

    patches.LOKY_SUBMIT.apply(executor, submit)
    _inherited.append(executor)


LIBRARY = Loky()
