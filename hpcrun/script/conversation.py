"""Evaluations that put questions to the script as they go, as Optuna's trials do.

Each question that changes something is an observation, with its answer. It is on record before the answer reaches the
worker, so a replay rebuilds in the script all that any evaluation was told.
"""

import time
from typing import Any

from hpcrun.integrations.adoption import Ending, Listener
from hpcrun.ipc.messages import Asked, Reply
from hpcrun.model.records import Errored, Stored, stamp
from hpcrun.pickling import pickles
from hpcrun.pickling.binding import labelled
from hpcrun.script.frozen_data import FrozenData
from hpcrun.script.session import Session
from hpcrun.script.submissions import Call, Callee, WorkerPool
from hpcrun.store import values
from hpcrun.worker.prepared import PoolWork


class Conversation:
    """An observation here is [id, seconds] when an evaluation has ended, or [id, seconds, question, answer]."""

    def __init__(self, session: Session, work: PoolWork, listener: Listener) -> None:
        assert work.function and session.changes
        self._session, self._listener = session, listener
        self._template = Call(WorkerPool(session.link, work), Callee(work.function), None)
        self._frozen = FrozenData(session.changes.warn, "the search began", labelled(work.function))
        self._pending: dict[int, Call] = {}  # by id
        self._began = time.monotonic()  # as if all attempts had been one
        self._reply: Reply | None = None  # to a live question, until that is on record; a replayed one needs none
        self._template.pool.open()

    def submit(self, candidate: Any) -> int:
        self._frozen.check(self._template.callee)
        id = self._session.submit(call := self._template.of(candidate))
        self._pending[id] = call
        return id

    def await_ending(self) -> Ending:
        session = self._session
        while True:
            id, seconds, *talk = session.observe("talk", self._look, certain=True, fits=self._fits)
            self._began = time.monotonic() - seconds
            if self._reply:
                session.link.send(self._reply)
                self._reply = None
            elif talk:
                answer, failure = self._load(talk[1])
                self._answer(id, talk[0], None if failure else (answer,))
            else:
                return self._ending(id, seconds)

    def close(self) -> None:
        self._session.forget(self._pending)
        self._template.pool.close()
        self._session.questions.clear()

    def _look(self) -> list[Any]:
        session = self._session
        while True:
            id = session.wait(self._pending, or_question=True)
            if id is None:
                if event := self._take_question(session.questions.popleft()):
                    return event
            elif self._is_whole(id):
                return [id, stamp(time.monotonic() - self._began)]
            else:
                session.submit_again(id, self._pending[id])

    def _take_question(self, asked: Asked) -> list[Any] | None:
        if asked.id not in self._pending:
            return None
        reply = Reply(asked.number, self._answer(asked.id, asked.question, None))
        if not asked.is_recorded:
            self._session.link.send(reply)
            return None
        self._reply = reply
        return [asked.id, stamp(time.monotonic() - self._began), asked.question, reply.answer]

    def _answer(self, id: int, question: Stored, recorded: tuple[Any] | None) -> Stored:
        try:
            answer: tuple[Any, Exception | None] = self._listener.answer(id, self._load(question), recorded), None
        except Exception as error:  # which is raised in the evaluation
            answer = None, error
        return values.inline(pickles.dumps(answer, "answer"))

    def _fits(self, event: list[Any]) -> bool:
        """An ending does not if its outcome has since been lost, or is to be tried again."""
        id, _, *talk = event
        return id in self._pending and (bool(talk) or (id in self._session.ready and self._is_whole(id)))

    def _is_whole(self, id: int) -> bool:
        outcome = self._session.ready[id]
        return isinstance(outcome, Errored) or self._listener.knows_all_of(id, self._load(outcome.result))

    def _ending(self, id: int, seconds: float) -> Ending:
        result, error = self._session.take(id, self._pending.pop(id).candidate)
        if error is None:
            return Ending(id, result, None, seconds)
        self._session.errors.deliver(error)
        return Ending(id, None, error.cause if isinstance(error.cause, Exception) else error, seconds)

    def _load(self, stored: Stored) -> Any:
        return pickles.loads(self._session.link.get(stored))
