"""Evaluations' errors on their way to the script, and which of them become history."""

from typing import Any

from hpcrun.model.errors import EvaluationError
from hpcrun.model.records import Errored, Handled, Recalled
from hpcrun.pickling import pickles
from hpcrun.script.links import Link

_ORIGIN = "_hpcrun_evaluation"


class WorkerTraceback(Exception):
    """Shows where an exception was raised, which its pickle does not hold."""


class Failures:
    """Builds the exceptions that the script gets, and tells the supervisor once it has gone on after them."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._delivered: list[int] = []

    def build(self, record: Errored, candidate: Any) -> EvaluationError:
        cause: BaseException | None = None
        try:
            if record.exception:
                cause = pickles.loads(self._link.get(record.exception))
        except Exception:
            pass  # many exception classes cannot be rebuilt from their pickle; the message stands in
        error = EvaluationError(record.id, candidate, record.message, cause)
        if record.traceback:
            where = WorkerTraceback("\n" + record.traceback.rstrip())
            BaseException.__setattr__(error if cause is None else cause, "__cause__", where)  # it may be frozen
        for exception in (error, cause):
            if exception is not None:
                vars(exception)[_ORIGIN] = record.id
        return error

    def deliver(self, *errors: EvaluationError) -> None:
        self._delivered += [error.id for error in errors]

    def together(self, errors: list[EvaluationError]) -> EvaluationError:
        """The one to raise for all the errors of a call."""
        for error in errors:
            error.errors = errors
        self.deliver(*errors)
        return errors[0]

    def commit(self) -> None:
        """The script is going on, so what it has been told is history."""
        if self._delivered:
            self._link.send(Handled(self._delivered))
            self._delivered = []

    def ended_script(self, final: BaseException) -> str | None:
        """If an evaluation's error is behind `final`, take it out of history and return its message."""
        chain: list[BaseException] = [final]
        for link in chain:  # which grows
            if (id := vars(link).get(_ORIGIN)) is None:
                # `sys.exit(1)` in a handler gives up on the error; any other exception there is the script's own.
                behind = link.__context__ if isinstance(link, SystemExit) else link.__cause__
                if behind is not None and behind not in chain:
                    chain.append(behind)
            elif isinstance(link, EvaluationError):
                self._link.send(Recalled([error.id for error in link.errors]))
                return f"The script ended because {link}"
            else:
                self._link.send(Recalled([id]))
                return f"The script ended because evaluation {id} errored: {type(link).__name__}: {link}"
        return None
