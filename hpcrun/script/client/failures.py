"""Evaluations' errors on their way to the script, and which of them become history."""

from typing import Any

from hpcrun.model.errors import EvaluationError
from hpcrun.model.records import Errored, Handled, Recalled
from hpcrun.pickling import pickles
from hpcrun.script.client.links import Link

_ORIGIN = "_hpcrun_evaluation"  # the attribute that gives an exception's evaluation


class WorkerTraceback(Exception):
    """Shows where an exception was raised, which its pickle does not hold."""


class Failures:
    """Builds the script's exceptions, and tells the supervisor once it has gone on after them.

    An error that the script has gone on after is history, and a replay gives it again.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._delivered: list[int] = []

    def build(self, record: Errored, candidate: Any) -> EvaluationError:
        cause: BaseException | None = None
        try:
            if record.exception:
                cause = pickles.loads(self._link.get(record.exception))
        except Exception:
            pass  # many exceptions cannot be rebuilt from their pickle, and the message stands in
        error = EvaluationError(record.id, candidate, record.message, cause)
        if record.traceback:
            where = WorkerTraceback("\n" + record.traceback.rstrip())
            innermost = error if cause is None else cause
            BaseException.__setattr__(innermost, "__cause__", where)  # its class may be frozen
        for exception in (error, cause):
            if exception is not None:
                vars(exception)[_ORIGIN] = record.id
        return error

    def deliver(self, *errors: EvaluationError) -> None:
        """The script is being told of these errors."""
        self._delivered += [error.id for error in errors]

    def deliver_own(self, id: int, exception: BaseException) -> None:
        """The script is being told of a recorded call's error, by that call's very exception."""
        vars(exception)[_ORIGIN] = id
        self._delivered.append(id)

    def together(self, errors: list[EvaluationError]) -> EvaluationError:
        """Deliver all the errors of a call, and return the one to raise, which lists them all."""
        for error in errors:
            error.errors = errors
        self.deliver(*errors)
        return errors[0]

    def commit(self) -> None:
        """Record the delivered errors as handled, since the script is going on after them."""
        if self._delivered:
            self._link.send(Handled(self._delivered))
            self._delivered = []

    def ended_script(self, final: BaseException) -> str | None:
        """Take an evaluation's error out of history if it caused `final`, which ended the script.

        Returns a sentence that says so, or None if no evaluation's error was the cause.
        """
        chain: list[BaseException] = [final]
        for link in chain:  # the chain grows as it is followed
            id = vars(link).get(_ORIGIN)
            if id is None:
                # A `sys.exit` in an `except` block gives up on the error. Any other exception
                # that is raised there is the script's own.
                behind = link.__context__ if isinstance(link, SystemExit) else link.__cause__
                if behind is not None and behind not in chain:
                    chain.append(behind)
            elif isinstance(link, EvaluationError):
                self._link.send(Recalled([error.id for error in link.errors]))
                return f"The script ended because {link}"
            else:
                self._link.send(Recalled([id]))
                error = f"{type(link).__name__}: {link}"
                return f"The script ended because evaluation {id} errored: {error}"
        return None
