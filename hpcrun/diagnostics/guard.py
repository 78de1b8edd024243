"""Running a diagnostic so that its failure is logged, and does not end the user's run."""

import functools
import logging
import traceback
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from hpcrun.debug import log
from hpcrun.system.uninterrupted import uninterrupted

P = ParamSpec("P")
T = TypeVar("T")

_logged: set[tuple[str, type]] = set()  # each diagnostic with a type of error that it has had


def guarded(fallback: Any) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Mark a diagnostic. If it raises, the error is logged and the caller gets `fallback`.

    Diagnostics look at any object of the user's, which another thread may be changing, so no care
    rules a failure out. The user's signal handlers wait until the diagnostic has ended, since an
    exception that one of them raises must reach the user's code.
    """

    def decorate(diagnostic: Callable[P, T]) -> Callable[P, T]:
        @uninterrupted
        @functools.wraps(diagnostic)
        def run(*args: P.args, **kwargs: P.kwargs) -> Any:
            try:
                return diagnostic(*args, **kwargs)
            except Exception as error:
                _log_failure(diagnostic.__qualname__, error)
                return fallback

        return run

    return decorate


def _log_failure(name: str, error: Exception) -> None:
    """Log the error's type and traceback, but not its message, which may quote a user's values."""
    failure = name, type(error)
    # The same failure may come with every evaluation, which would fill the log.
    level = logging.DEBUG if failure in _logged else logging.WARNING
    _logged.add(failure)
    if log.isEnabledFor(level):
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.log(level, "The diagnostic %s raised %s:\n%s", name, type(error).__name__, frames)
