"""What comes from the supervisor: outcomes, evaluations' questions, answers, and the stop."""

import time
from collections import OrderedDict, deque
from collections.abc import Callable, Collection
from typing import Any, BinaryIO

from hpcrun.ipc import messages as m
from hpcrun.model.errors import EvaluationError, HpcrunError
from hpcrun.model.records import Errored, Outcome, Stored
from hpcrun.pickling import pickles
from hpcrun.script.client.failures import Failures
from hpcrun.script.client.halt import Halt
from hpcrun.script.client.links import Link
from hpcrun.script.client.outbox import Outbox
from hpcrun.script.replay.cursor import Cursor
from hpcrun.store import values
from hpcrun.system.uninterrupted import uninterrupted

_BRIEF_WAIT_S = 0.01  # a wait that ends within this time is not worth telling the supervisor of

Arrival = Outcome | m.Result | m.Evaluate


class Inbox:
    """Holds each outcome, recorded or live, until the script takes it.

    Nothing here is recorded. So where the order of outcomes decides anything, the caller must look
    at it inside `Session.observe`.
    """

    def __init__(
        self, link: Link, cursor: Cursor, outbox: Outbox, failures: Failures, halt: Halt
    ) -> None:
        self._link = link
        self._cursor = cursor
        self._outbox = outbox
        self._failures = failures
        self._halt = halt
        self.questions: deque[m.Asked] = deque()  # evaluations' questions that have no answer yet
        self.program_stop: m.StopProgram | None = None  # for a program that a recorded call runs
        self.waited_s = 0.0  # how long the script has waited for evaluations, in all
        # By id, in the order in which they became known. A plain dict gets slow to find its first
        # item as its front is emptied. For a recorded call, the order to run it comes here first.
        self._ready: OrderedDict[int, Arrival] = OrderedDict()
        self._loaded: dict[int, bytes] = {}  # the pickles of recorded results, by id
        self._received = 0  # outcomes; the supervisor compares this with how many it has sent
        # The numbers of outcomes and of submissions when the supervisor was last told of a wait.
        self._told_waiting: tuple[int, int] | None = None
        self._stop_asked = False

    def add_recorded(self, outcome: Outcome, pickled_result: bytes | None) -> None:
        """Take in an outcome from an earlier attempt.

        Replay has read the result already, to check that it is whole, and passes on its pickle if
        that is small.
        """
        self._ready[outcome.id] = outcome
        if pickled_result is not None:
            self._loaded[outcome.id] = pickled_result

    def peek(self, id: int) -> Arrival | None:
        """The evaluation's outcome, if it is here. It stays here."""
        return self._ready.get(id)

    def first_ready(
        self, among: Collection[int], patience_s: float = 0.0, or_question: bool = False
    ) -> int | None:
        """The first of `among` to have an outcome, or None if nothing comes for `patience_s`.

        With `or_question`, also None as soon as there is one in `questions`.
        """
        searched: Collection[int] = self._ready
        required: Collection[int] = among
        if len(among) == 1:  # then the order does not matter, and the shorter search will do
            searched = among
            required = self._ready
        while True:
            for id in searched:
                if id in required:
                    return id
            self._outbox.release()
            if (or_question and self.questions) or self._receive(patience_s) is None:
                return None

    def all_ready(self, among: Collection[int]) -> list[int]:
        """Those of `among` that have an outcome by now."""
        while self._link.has_items:
            self._receive(0)
        return [id for id in self._ready if id in among]

    def wait(
        self,
        among: Collection[int],
        timeout_s: float | None = None,
        on_stop: Callable[[], None] | None = None,
        or_question: bool = False,
    ) -> int | None:
        """Like `first_ready`, but the script has nothing else to do, and the supervisor hears so.

        If no outcome will come in this attempt, this calls `on_stop` and raises `Suspended`.
        """
        self._halt.check()
        began = time.monotonic()
        patience_s = _BRIEF_WAIT_S if timeout_s is None else 0.0
        while (found := self.first_ready(among, patience_s, or_question)) is None:
            if or_question and self.questions:
                break
            if self._stop_asked:
                if on_stop:
                    on_stop()
                self._halt.suspend()
            self._tell_waiting()
            left_s = None
            if timeout_s is not None:
                left_s = max(0, began + timeout_s - time.monotonic())
            if self._receive(left_s) is None:
                break
        self.waited_s += time.monotonic() - began
        return found

    def take(self, id: int, candidate: Any) -> tuple[Any, EvaluationError | None]:
        """Remove an outcome, and return its result and its error, one of which is None."""
        outcome = self._ready[id]
        if isinstance(outcome, Errored):
            del self._ready[id]
            return None, self._failures.build(outcome, candidate)
        return self.unpickle(id, self.take_pickled(id)), None

    def take_pickled(self, id: int) -> bytes | Stored:
        """Remove the outcome of an evaluation that has finished, for `unpickle` to load later."""
        outcome = self._ready.pop(id)
        assert not isinstance(outcome, (Errored, m.Evaluate))
        return self._loaded.pop(id, None) or values.bytes_if_inline(outcome.result)

    def unpickle(self, id: int, pickled: bytes | Stored) -> Any:
        data: bytes | BinaryIO
        if isinstance(pickled, bytes):
            data = pickled
        elif values.is_streamed(pickled):
            data = self._link.open(pickled)
        else:
            data = self._link.get(pickled)
        try:
            return pickles.loads(data) if isinstance(data, bytes) else pickles.load(data)
        except Exception as error:
            raise HpcrunError(
                f"The result of evaluation {id} cannot be loaded: {error}. "
                "Put back what it needs, and resume."
            ) from None

    def forget(self, ids: Collection[int]) -> None:
        """Drop the outcomes of evaluations that are not wanted. Deferred ones never run."""
        for id in ids:
            self._outbox.forget(id)
            self._ready.pop(id, None)
            self._loaded.pop(id, None)

    @uninterrupted
    def ask(self, question: m.Message) -> Any:
        """Send the supervisor a question, and receive until its answer comes."""
        self._outbox.release()
        self._link.send(question)
        self._told_waiting = None  # a question shows the supervisor a script that is not waiting
        while True:
            item = self._receive(None)
            if isinstance(item, m.Answer):
                return item.value

    def stop_was_asked(self) -> bool:
        """Take in all that has come, and say whether this attempt will give no more outcomes."""
        while self._receive(0) is not None:
            pass
        return self._stop_asked

    def _tell_waiting(self) -> None:
        counts = (self._received, self._cursor.submitted)
        if counts != self._told_waiting:
            self._told_waiting = counts
            self._link.send(m.Waiting(self._received))

    @uninterrupted
    def _receive(self, timeout_s: float | None) -> object:
        """Receive one item, keep what it tells, and return it. None if none comes in time."""
        item = self._link.receive(timeout_s)
        if isinstance(item, (m.Result, Errored, m.Evaluate)):
            self._ready[item.id] = item
            self._received += 1
        elif isinstance(item, m.Asked):
            self.questions.append(item)
        elif isinstance(item, m.NoMoreOutcomes):
            self._stop_asked = True
        elif isinstance(item, m.StopProgram):
            self.program_stop = item
        return item
