"""Evaluations that put questions to the script as they go, as Optuna's trials do.

Each question that changes something is an observation, with its answer. It is on record before the
answer reaches the worker, so a replay rebuilds in the script all that any evaluation was told.
"""

import time
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from hpcrun.api.pool_errors import functions_own
from hpcrun.identity.binding import labelled
from hpcrun.ipc.messages import Asked, Evaluate, Reply
from hpcrun.model.records import Errored, Stored, stamp
from hpcrun.pickling import pickles
from hpcrun.script.client.submissions import Call, Callee, WorkerPool
from hpcrun.script.runtime import Runtime
from hpcrun.store import values
from hpcrun.worker.prepared import PoolWork


class Listener(ABC):
    """The script's side of evaluations that put questions to it."""

    @abstractmethod
    def answer(self, id: int, question: Any, recorded: tuple[Any] | None) -> Any:
        """Answer a question.

        In a replay, `recorded` holds the answer that the evaluation got. It is in a tuple since the
        answer may be None. `recorded` is None for a live question, and if answering had raised.
        """

    @abstractmethod
    def knows_all_of(self, id: int, result: Any) -> bool:
        """False if questions that led to this result are not on record, so it must run again."""


class Ending(NamedTuple):
    id: int
    result: Any
    error: Exception | None
    seconds: float  # how long the conversation had lasted by then, in all attempts


class Conversation:
    """Evaluations of one function, whose questions a `Listener` answers.

    An observation here is [id, seconds] when an evaluation has ended, and
    [id, seconds, question, answer] when it has asked something.
    """

    def __init__(self, runtime: Runtime, work: PoolWork, listener: Listener) -> None:
        assert work.function and runtime.session.is_supervised
        self._runtime = runtime
        self._listener = listener
        self._blank_call = Call(
            WorkerPool(runtime.link, work), Callee(work.function), candidate=None
        )
        self._check_workers_data = runtime.diagnostics.watch_workers_data(
            "the search began", labelled(work.function)
        )
        self._pending: dict[int, Call] = {}  # by id
        self._began = time.monotonic()  # as if all attempts had been one
        # The reply to a live question, kept back until the question and its answer are on record.
        self._unsent_reply: Reply | None = None
        self._blank_call.pool.open()

    def submit(self, candidate: Any) -> int:
        self._check_workers_data(self._blank_call.callee)
        call = self._blank_call.of(candidate)
        id = self._runtime.session.submit(call)
        self._pending[id] = call
        return id

    def await_ending(self) -> Ending:
        """Answer questions until an evaluation has ended."""
        session = self._runtime.session
        while True:
            id, seconds, *talk = session.observe(
                "talk", self._await_observation, blocking=True, fits=self._can_replay
            )
            self._began = time.monotonic() - seconds
            if self._unsent_reply:
                self._runtime.link.send(self._unsent_reply)
                self._unsent_reply = None
            elif talk:  # this is a replay, and the listener goes over the question again
                question, recorded_answer = talk
                session.check_observed(question)  # diverges if this Python cannot load it
                answer, failure = session.load_observed(recorded_answer)
                self._answer(id, question, None if failure else (answer,))
            else:
                return self._ending(id, seconds)

    def close(self) -> None:
        self._runtime.inbox.forget(self._pending)
        self._blank_call.pool.close()
        self._runtime.inbox.questions.clear()

    def _await_observation(self) -> list[Any]:
        """Wait for an ending, or for a question that must be recorded.

        An evaluation whose questions have been lost from the record runs again.
        """
        runtime = self._runtime
        while True:
            id = runtime.inbox.wait(self._pending, or_question=True)
            if id is None:
                if observation := self._take_question(runtime.inbox.questions.popleft()):
                    return observation
            elif self._is_whole(id):
                return [id, self._seconds()]
            else:
                runtime.session.submit_again(id, self._pending[id])

    def _take_question(self, asked: Asked) -> list[Any] | None:
        """Answer it. Returns its observation, if it is one that must be recorded."""
        if asked.id not in self._pending:
            return None
        reply = Reply(asked.number, self._answer(asked.id, asked.question, None))
        if not asked.is_recorded:
            self._runtime.link.send(reply)
            return None
        self._unsent_reply = reply
        return [asked.id, self._seconds(), asked.question, reply.answer]

    def _answer(self, id: int, question: Stored, recorded: tuple[Any] | None) -> Stored:
        """A pickled pair: the answer, and the exception to raise in the evaluation in its place."""
        answer = failure = None
        try:
            answer = self._listener.answer(id, self._load(question), recorded)
        except Exception as error:
            failure = error
        return values.inline(pickles.dumps((answer, failure), "answer"))

    def _can_replay(self, observation: list[Any]) -> bool:
        """An ending cannot be replayed if its outcome has been lost, or is to be tried again."""
        id, _, *talk = observation
        if id not in self._pending:
            return False
        if talk:
            return True
        return self._runtime.inbox.peek(id) is not None and self._is_whole(id)

    def _is_whole(self, id: int) -> bool:
        """Whether the listener has heard every question that led to this outcome."""
        outcome = self._runtime.inbox.peek(id)
        assert outcome is not None and not isinstance(outcome, Evaluate)
        if isinstance(outcome, Errored):
            return True
        return self._listener.knows_all_of(id, self._load(outcome.result))

    def _ending(self, id: int, seconds: float) -> Ending:
        result, error = self._runtime.inbox.take(id, self._pending.pop(id).candidate)
        if error is None:
            return Ending(id, result, None, seconds)
        self._runtime.failures.deliver(error)
        return Ending(id, None, functions_own(error), seconds)

    def _seconds(self) -> float:
        return stamp(time.monotonic() - self._began)

    def _load(self, stored: Stored) -> Any:
        return pickles.loads(self._runtime.link.get(stored))
