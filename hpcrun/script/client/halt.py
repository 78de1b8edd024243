"""Ending the script's attempt, and telling the supervisor why."""

from typing import NoReturn

from hpcrun.ipc.messages import Exiting
from hpcrun.model.endings import State
from hpcrun.model.errors import Diverged, Suspended
from hpcrun.script.client.links import Link
from hpcrun.script.diagnostics import Diagnostics


class Halt:
    """Stops the script with an exception.

    A script may catch that exception, so each later call of hpcrun raises it again.
    """

    def __init__(self, link: Link, diagnostics: Diagnostics) -> None:
        self._link = link
        self._diagnostics = diagnostics
        self._exception: type[BaseException] | None = None

    @property
    def is_set(self) -> bool:
        return self._exception is not None

    def check(self) -> None:
        """Raise the exception again, if the script has been stopped."""
        if self._exception:
            raise self._exception

    def suspend(self) -> NoReturn:
        self._stop(Suspended, Exiting(State.SUSPENDED, None, ""))

    def diverge(self, explanation: str) -> NoReturn:
        self._stop(Diverged, Exiting(State.DIVERGED, None, explanation))

    def report_exit(self, how: Exiting) -> None:
        """Tell the supervisor how the script ends, unless it has been told of a halt."""
        if not self._exception:
            if how.state == State.COMPLETE:
                self._diagnostics.commit()
            self._link.send(how)
        self._link.flush()

    def _stop(self, exception: type[BaseException], how: Exiting) -> NoReturn:
        self.report_exit(how)
        self._exception = exception
        raise exception
