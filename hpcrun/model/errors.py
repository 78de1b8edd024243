"""The errors that users see, and the exit codes that go with them."""

from collections.abc import Sequence
from typing import Any

from hpcrun.model.endings import State

EXIT_CODES: dict[str, int] = {
    State.COMPLETE: 0,
    State.FAILED: 1,
    State.CRASHED: 1,
    State.ERRORED: 3,
    State.DIVERGED: 4,
    State.SUSPENDED: 75,
}


class HpcrunError(Exception):
    """A problem whose message is the whole story: the cause, and what to do next."""

    __module__ = "hpcrun"
    exit_code = 2


class RunHeld(HpcrunError):
    """Another attempt holds the run."""

    exit_code = 5


class StorageError(HpcrunError):
    """A write to the run directory failed, or a read kept failing."""

    exit_code = 1


class Damaged(HpcrunError):
    """Stored bytes are missing, or fail their checksum."""

    exit_code = 1


class Suspended(BaseException):
    """The attempt is stopping. Nothing that the script does from here on is recorded."""

    __module__ = "hpcrun"


class EarlyStop(BaseException):
    """A stopping rule has ended this evaluation. Catch it to choose the result."""

    __module__ = "hpcrun"


class ProgramFailed(Exception):
    """A `Command`'s program could not be run, exited with an error, or left out the metric."""

    __module__ = "hpcrun"


class HookFailed(ProgramFailed):
    """A command such as that of `--before-restart` has failed."""


class StopCommandFailed(HookFailed):
    """The command of `--stop-command` has failed.

    Unlike other errors at a stop, this one is known not to be the stop's doing.
    """


class OutOfMemory(ProgramFailed):
    """A program was killed, for want of memory as far as can be told."""


class Diverged(BaseException):
    """The script no longer does what the journal says it did."""


class EvaluationError(Exception):
    """An evaluation errored.

    `cause` is the original exception, where there is one. `errors` holds every error of the same
    call.
    """

    __module__ = "hpcrun"

    def __init__(
        self, id: int, candidate: Any, message: str, cause: BaseException | None = None
    ) -> None:
        super().__init__(id, candidate, message, cause)
        self.id = id
        self.candidate = candidate
        self.cause = cause
        self.errors: Sequence[EvaluationError] = [self]
        self.__cause__ = cause

    def __str__(self) -> str:
        others = f" (and {len(self.errors) - 1} more)" if len(self.errors) > 1 else ""
        return f"evaluation {self.id} errored{others}: {self.args[2]}"
