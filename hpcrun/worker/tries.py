"""What a try comes to: a result, an error or a pause, with the evidence that bears on signals."""

import time
from collections.abc import Callable
from typing import Any, Protocol

from hpcrun.ipc.messages import AttemptConfig, Evidence, Paused, Raised, Returned
from hpcrun.model.errors import EarlyStop, StopCommandFailed, StorageError, Suspended
from hpcrun.model.settings import Rehearsal
from hpcrun.store import files
from hpcrun.system import waiting
from hpcrun.system.process_state import process_state
from hpcrun.worker import evaluation, offer
from hpcrun.worker.connection import Connection
from hpcrun.worker.outputs import OutputWatch
from hpcrun.worker.supervised import SupervisedContext

Outcome = Returned | Raised | Paused


class ChildWatch(Protocol):
    def any_since(self, began: float) -> bool:
        """Whether the try has had child processes. `began` is its start, by `time.monotonic`."""


class Tries:
    """Runs the tries of one process: a worker, or the script with its recorded calls."""

    def __init__(self, config: AttemptConfig, connection: Connection, children: ChildWatch) -> None:
        self.outputs = OutputWatch(connection.run, config.settings.cwd, config.rehearsal)
        self._connection = connection
        self._rehearsal = config.rehearsal
        self._children = children
        self.interrupts_itself = bool(config.rehearsal and config.rehearsal.interrupts)

    def before(self, id: int) -> None:
        """Call before each try. In a rehearsal it may block until the process is killed."""
        if self._rehearsal:
            from hpcrun.worker import rehearsal

            rehearsal.before_evaluation(self._rehearsal, id)

    def run(
        self, context: SupervisedContext, call: Callable[[], Any], first_on_worker: bool
    ) -> tuple[Outcome, Any]:
        """Run `call` as one try. Returns the outcome, and with `Returned` the result itself.

        Processes that start during the try attach to it, and not to the script.
        """
        owner_outside = process_state.offered_owner
        offer.set_owner(str(process_state.offered_slot))
        try:
            return self._run(context, call, first_on_worker)
        finally:
            offer.set_owner(owner_outside)

    def _run(
        self, context: SupervisedContext, call: Callable[[], Any], first_on_worker: bool
    ) -> tuple[Outcome, Any]:
        began = time.monotonic()
        had_children = False
        try:
            result = _result_of(call, context)
            had_children = self._children.any_since(began)
            if not context.stop_reason and context.was_interrupted(had_children):
                return context.paused(), None
            if not context.ran_program and (had_children or context.has_folder):
                self._check_room()
            returned = self._returned(result, context)
            # Look for a signal once more, since this process may get it just after its child. And
            # storing the result can be so slow that the supervisor would take this outcome to be
            # too late for that signal to have caused it.
            if not context.stop_reason and had_children and context.was_signalled():
                return context.paused(), None
        except StorageError:
            raise
        except BaseException as error:
            had_children = had_children or self._children.any_since(began)
            if context.was_interrupted(had_children) and not isinstance(error, StopCommandFailed):
                return context.paused(), None
            self._check_room()
            if self._rehearsal and self._rehearsal.post_mortem:
                from hpcrun.worker import debugging

                debugging.post_mortem(error)
            return evaluation.raised(error, self._connection.writer.put, had_children), None
        if self._rehearsal:
            _take_note(self._rehearsal, context, result, first_on_worker)
        if context.stop_reason:
            returned = returned._replace(
                stopped=context.stop_reason, left_processes=waiting.has_children()
            )
        if had_children:
            returned = returned._replace(evidence=Evidence.HAD_CHILDREN)
        return returned, result

    def _returned(self, result: Any, context: SupervisedContext) -> Returned:
        returned = evaluation.returned(result, self._connection.writer)
        if context.has_folder and files.holds_a_file(context.directory):
            returned = returned._replace(left_files=True)
        if marks := self.outputs.marks():
            returned = returned._replace(outputs=marks)
        return returned

    def _check_room(self) -> None:
        """Raise `StorageError` if the disk is full.

        A try may have failed to write without our seeing it, and returned a penalty as its result.
        """
        files.check_room(self._connection.run.root / "logs")


def _result_of(call: Callable[[], Any], context: SupervisedContext) -> Any:
    """What `call` returns or, if a stop rule has ended it, what it has last reported."""
    try:
        return call()
    except BaseException as error:
        if not (context.stop_reason and _is_stop(error)):
            raise
        return context.metrics.get(context.settings.metric or "", context.metrics)
    finally:
        context.send_last_report()


def _is_stop(error: BaseException) -> bool:
    """Whether this is our own stop, as it was raised or as a framework has wrapped it.

    An exception that merely came while the stop was being handled is a fault of the handler.
    """
    chain = [error]
    for link in chain:  # the chain grows as it is followed
        behind = [link.__cause__, *getattr(link, "exceptions", ())]
        chain += [
            other for other in behind if isinstance(other, BaseException) and other not in chain
        ]
    return any(isinstance(link, (EarlyStop, Suspended)) for link in chain)


def _take_note(
    how: Rehearsal, context: SupervisedContext, result: Any, first_on_worker: bool
) -> None:
    from hpcrun.worker.rehearsal import write_note

    write_note(
        how,
        context.settings,
        context.id,
        result,
        first_on_worker=first_on_worker,
        can_pause=context.could_pause,
        was_interrupted=how.interrupts and context.tries > 1,
    )
