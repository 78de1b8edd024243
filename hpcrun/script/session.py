"""The one mechanism behind `map`, `drive` and `Executor`: submit, and observe an outcome.

Both are replayed. A submission is compared with the one recorded under its id, and gets its outcome. An
observation is whatever timing decided (which evaluation ended next, whether a cancel was in time), and is
given back as it was recorded. Where history ends, the session goes on live and extends it.
"""

import contextlib
import functools
import os
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from hpcrun.ipc import messages as m
from hpcrun.model.endings import State
from hpcrun.model.errors import Damaged, Diverged, EvaluationError, HpcrunError, Suspended
from hpcrun.model.records import Checkpointed, Errored, Finished, Observed, Outcome, Rewound, Sighted, Stored, Submitted
from hpcrun.pickling import pickles
from hpcrun.pickling.preview import preview
from hpcrun.script import divergence
from hpcrun.script.change_warnings import ChangeWarnings
from hpcrun.script.copies import Copies
from hpcrun.script.describing import Describer
from hpcrun.script.failures import Failures
from hpcrun.script.history import History
from hpcrun.script.links import Link
from hpcrun.script.needs import Needs
from hpcrun.script.shared_values import SharedValues
from hpcrun.script.submissions import Call

if TYPE_CHECKING:
    from hpcrun.script.matching import Matcher, Mismatch

_LISTEN_EVERY_S = 0.1
_BRIEF_WAIT_S = 0.01  # which is not worth telling the supervisor about
# Empty looks before a submission are recorded only beyond this many, and replay allows as many more.
_IDLE_SLACK = 100


class Place(NamedTuple):
    """How far the script has got. In a replay it passes through the places of the attempts before."""

    submitted: int
    observed: int
    idle: int  # looks that have found nothing, since the last submission or observation


class Session:
    """The script's side of a run: its submissions and observations, replayed or live. Only it moves its place."""

    def __init__(
        self, link: Link, history: History, changes: ChangeWarnings | None, recompute: bool, needs: Needs
    ) -> None:
        self.needs = needs
        self.link = link
        self.history = history
        self.changes = changes
        self.recompute = recompute  # at a divergence, evaluate anew instead of stopping
        self.errors = Failures(link)
        self.values = SharedValues(link, history.facts)
        self._submitted = self._observed = self._idle = 0  # its `Place`
        self.at_end: list[Callable[[], None]] = []  # called when the script has ended, unless it was stopped
        self._restored: list[Checkpointed] = []  # the checkpoints that this attempt has gone on from
        self.halt: type[BaseException] | None = None  # once set, every call raises it
        # In the order they became known. A plain dict gets slow to find its first as its front is emptied.
        self.ready: OrderedDict[int, Outcome | m.Result] = OrderedDict()
        self.questions: deque[m.Asked] = deque()  # from evaluations, and not yet answered
        self._loaded: dict[int, bytes] = {}  # the pickles of recorded results, read early to check them
        # Recorded and unfinished. They wait until replay has checked all it can, so a divergence runs nothing.
        self._deferred: dict[int, Callable[[], None]] = {}
        self._describer = Describer(link)
        self._copies = Copies()
        self._extended = False  # history has been cut at this place, and grows from here
        self._replay_shown = not self.replaying
        self._received = 0  # outcomes from the supervisor, which compares that with how many it has sent
        self._told_waiting: tuple[int, int] | None = None
        self._stop_asked = False
        self._listened = time.monotonic()

    @property
    def place(self) -> Place:
        return Place(self._submitted, self._observed, self._idle)

    @property
    def replaying(self) -> bool:
        return self._submitted < self.history.submitted or self._observed < self.history.observed

    def cpus(self, count: Callable[[], int | None] = os.cpu_count) -> int:
        """As many as the run's first machine had, since libraries size their work by this."""
        key = f"cpus/{count.__module__}"
        if key not in self.history.facts:
            self.history.facts[key] = count() or 1
            self.link.send(Sighted({key: self.history.facts[key]}))
        return int(self.history.facts[key])

    def warn(self, text: str) -> None:
        self.link.send(m.Warn(text))
        self.link.flush()

    def skip_to(self, checkpoint: Checkpointed, idle: int) -> None:
        """The script has taken up the state of this checkpoint."""
        self._submitted, self._observed, self._idle = checkpoint.submitted, checkpoint.observed, idle
        self._restored.append(checkpoint)

    def count_empty_look(self) -> None:
        """For one that is no observation, such as an `ask` that gave nothing."""
        self._idle += 1

    def is_before_next_observation(self) -> bool | None:
        """Whether the record has more submissions or empty looks before its next one; None if it has no next."""
        event = self._upcoming()
        return event and (event.submitted, event.idle) > (self._submitted, self._idle)

    def submit(self, call: Call) -> int:
        self.check()
        self.errors.commit()
        if self.changes:
            self.changes.look_at(call, self._submitted)
        self._account_for_idling()
        id, fingerprint = self._submitted, call.fingerprint()
        recorded = self._recall(id)
        if recorded is None or not self._follows(recorded, call, fingerprint):
            self._submit_new(id, call, fingerprint)
        elif id not in self.ready:
            self._defer(call, recorded._replace(candidate=self._put_candidate_again(call, recorded.candidate)))
        self._submitted += 1
        self._idle = 0
        self._keep_listening()
        return id

    def pass_over_id(self) -> None:
        """One that a sweep's row has left."""
        self._submitted += 1

    def diverge(self, text: str) -> NoReturn:
        self._halt(Diverged, m.Exiting(State.DIVERGED, None, text))

    def rejoin(self, id: int, call: Call) -> None:
        """Take up an evaluation that was in flight at the checkpoint that has just been restored."""
        if (recorded := self._recall(id)) is None:
            self.submit_again(id, call)
        elif id not in self.ready:
            self._defer(call, recorded)  # as it was then: the search may have changed its copy since

    def submit_again(self, id: int, call: Call) -> None:
        """In place of a recorded outcome that cannot be used."""
        self._submit_new(id, call, call.fingerprint())

    def first_ready(self, among: Collection[int], patience_s: float = 0.0, or_question: bool = False) -> int | None:
        """The first of `among` to have an outcome. This is no observation, so it must decide nothing."""
        shorter, longer = (among, self.ready) if len(among) == 1 else (self.ready, among)
        while True:
            for id in shorter:
                if id in longer:
                    return id
            self.release()
            if (or_question and self.questions) or self._receive(patience_s) is None:
                return None

    def all_ready(self, among: Collection[int]) -> list[int]:
        """Those that have an outcome by now. Like `first_ready`, this must decide nothing."""
        while self.link.has_items:
            self._receive(0)
        return [id for id in self.ready if id in among]

    def wait(
        self,
        among: Collection[int],
        timeout_s: float | None = None,
        on_stop: Callable[[], None] | None = None,
        or_question: bool = False,
    ) -> int | None:
        """Like `first_ready`, but the script has nothing else to do. Raises `Suspended` if none will come."""
        self.check()
        end = None if timeout_s is None else time.monotonic() + timeout_s
        while (found := self.first_ready(among, _BRIEF_WAIT_S if end is None else 0.0, or_question)) is None:
            if or_question and self.questions:
                break
            if self._stop_asked:
                if on_stop:
                    on_stop()
                self.suspend()
            if self._told_waiting != (self._received, self._submitted):
                self._told_waiting = self._received, self._submitted
                self.link.send(m.Waiting(self._received))
            if self._receive(None if end is None else max(0, end - time.monotonic())) is None:
                break
        return found

    def take(self, id: int, candidate: Any) -> tuple[Any, EvaluationError | None]:
        if isinstance(outcome := self.ready[id], Errored):
            del self.ready[id]
            return None, self.errors.build(outcome, candidate)
        return self.unpickle(id, self.take_pickled(id)), None

    def take_pickled(self, id: int) -> bytes | Stored:
        """Of one that has finished."""
        outcome = self.ready.pop(id)
        assert not isinstance(outcome, Errored)
        return self._loaded.pop(id, None) or outcome.result

    def unpickle(self, id: int, pickled: bytes | Stored) -> Any:
        data = pickled if isinstance(pickled, bytes) else self.link.get(pickled)
        try:
            return pickles.loads(data)
        except Exception as error:
            raise HpcrunError(
                f"The result of evaluation {id} cannot be loaded: {error}. Put back what it needs, and resume."
            ) from None

    def observe(
        self, kind: str, look: Callable[[], Any], certain: bool, fits: Callable[[Any], bool] = lambda _: True
    ) -> Any:
        """What `look` saw here in an earlier attempt, else what it sees now. None stands for nothing.

        A `certain` look waits for something, and is not counted if it sets that aside.
        `fits` says whether a recorded value makes sense now.
        """
        self.check()
        self._keep_listening()
        event = self._upcoming()
        due = event is not None and (event.submitted, event.idle) <= (self._submitted, self._idle)
        if event and (certain or due) and event.kind == kind and fits(event.value):
            self._observed, self._idle = self._observed + 1, 0
            return event.value
        if self.replaying:
            slack = _IDLE_SLACK if self._submitted < self.history.submitted else 0
            recorded = event.idle if event and event.submitted == self._submitted else 0
            if not certain and self._idle < recorded + slack:
                self._idle += 1
                return None
            if event:
                self._depart(divergence.other_course(self._submitted))
        if (value := look()) is None:
            self._idle += not certain
        else:
            self._record(kind, value)
        return value

    def ask(self, question: m.Cancel | m.IsRunning | m.MayPause | m.AwaitJournal) -> Any:
        self.release()
        self.link.send(question)
        self._told_waiting = None  # a question shows the supervisor a script that is not waiting
        while not isinstance(answer := self._receive(None), m.Answer):
            pass
        return answer.value

    def forget(self, ids: Collection[int]) -> None:
        """The script no longer wants these."""
        for id in ids:
            for table in (self._deferred, self.ready, self._loaded):
                table.pop(id, None)

    def release(self) -> None:
        """Let recorded, unfinished evaluations run. Those that replay is about to cancel stay back."""
        if self._deferred:
            for id in list(self._deferred):
                if not (self.replaying and self.history.was_cancelled(id)):
                    self._deferred.pop(id)()
            if self.changes:
                self.changes.commit()

    def check(self) -> None:
        if self.halt:
            raise self.halt

    def stop_was_asked(self) -> bool:
        while self._receive(0) is not None:
            pass
        return self._stop_asked

    def suspend(self) -> NoReturn:
        self._halt(Suspended, m.Exiting(State.SUSPENDED, None, ""))

    def check_end(self) -> None:
        """The script has ended by itself. Straight from a checkpoint, it may hold a later state than it asks for."""
        if self._submitted < self.history.submitted:
            if self._restored and self._restored[-1].submitted == self._submitted:
                self.diverge(divergence.ended_early(self._submitted))
            self.link.send(m.Notice(f"The script ended before evaluation {self._submitted}, which is on record."))

    def exit(self, how: m.Exiting) -> None:
        if not self.halt:
            if self.changes and how.state == State.COMPLETE:
                self.changes.commit()
            self.link.send(how)
        self.link.flush()

    def _upcoming(self) -> Observed | None:
        return self.history.observation(self._observed)

    def _recall(self, id: int) -> Submitted | None:
        """The recorded submission, with its outcome made ready. What is damaged counts as never recorded."""
        try:
            recorded, outcome = self.history.evaluation(id)
            if isinstance(outcome, Finished):
                self._loaded[id] = self.link.get(outcome.result)
        except Damaged as error:
            self.link.send(m.Notice(f"{error}, so evaluation {id} runs again."))
            return None
        if outcome:
            self.ready[id] = outcome
        return recorded

    def _follows(self, recorded: Submitted, call: Call, fingerprint: str) -> bool:
        """Whether this is the recorded submission. If not, the script departs from its history here."""
        callee = call.callee
        if self.changes and self.changes.reseeded:
            self._depart(divergence.other_seed(recorded.id))
            return False
        if (recorded.function, recorded.bound, recorded.fingerprint) == (callee.name, callee.bound, fingerprint):
            return True
        if mismatch := self._matcher.mismatch(recorded, call, fingerprint):
            self._depart(divergence.other_evaluation(recorded, call, mismatch), mismatch)
        return mismatch is None

    @functools.cached_property
    def _matcher(self) -> "Matcher":
        from hpcrun.script.matching import Matcher  # few attempts need it

        return Matcher(self.link, self.history)

    def _put_candidate_again(self, call: Call, earlier: Stored) -> Stored:
        pickled = pickles.dumps_candidate(call.candidate)
        with contextlib.suppress(Damaged):
            if "|" not in earlier and self.link.get(earlier) == pickled:
                return earlier
        return self.values.put(pickled)

    def _submit_new(self, id: int, call: Call, fingerprint: str) -> None:
        if id in self.ready:  # the outcome of what was recorded under this id
            self.forget([id])
        met: pickles.Generators = []
        callee, stored = call.callee, self.values.put(pickles.dumps_candidate(call.candidate, met))
        holds_copy = bool(met) and self._copies.repeat([generator for generator, _ in met])
        record = Submitted(id, callee.name, callee.bound, fingerprint, stored, *preview(call.candidate), call.hint())
        function, need = call.shipped and call.shipped(), self.needs.of(call)
        if not self._extended and id >= self.history.submitted:
            self._cut_history()
        if not self.replaying:
            self.release()
        if self.changes:
            self.changes.commit()
        if callee.bound and self.changes:
            self._describer.describe(callee)
        self.link.send(m.Submit(call.pool.open(), True, function, call.spread, holds_copy, record, need))

    def _defer(self, call: Call, record: Submitted) -> None:
        function, need = call.shipped and call.shipped(), self.needs.of(call)
        self._deferred[record.id] = lambda: self.link.send(
            m.Submit(call.pool.open(), False, function, call.spread, False, record, need)
        )

    def _record(self, kind: str, value: Any) -> None:
        self.link.send(Observed(self._observed, self._submitted, self._idle, kind, value))
        self._observed, self._idle = self._observed + 1, 0

    def _account_for_idling(self) -> None:
        if not self.replaying:
            if self._idle > _IDLE_SLACK:
                self._record("idle", None)
        elif (event := self._upcoming()) and event.kind == "idle" and event.submitted <= self._submitted:
            self._observed += 1

    def _depart(self, difference: str, mismatch: "Mismatch | None" = None) -> None:
        """The script has left its history. That is harmless if no recorded submission is left."""
        if self._submitted < self.history.submitted:
            if not self.recompute:
                self.diverge(self._explained(difference, mismatch))
            self.link.send(m.Notice(divergence.recomputing(self._submitted, self.history.submitted)))
        self._cut_history()

    def _explained(self, difference: str, mismatch: "Mismatch | None") -> str:
        from hpcrun.script import causes

        assert self.changes
        found = causes.find(mismatch, self.history, self.changes, self._restored)
        return divergence.report(difference, found, mismatch)

    def _cut_history(self) -> None:
        history, here = self.history, (self._submitted, self._observed)
        # A checkpoint that was skipped in replay may hold the very state that has just diverged.
        last_sound = self._submitted - (self._submitted < history.submitted)
        dropped = [
            checkpoint.state
            for kept in history.checkpoints.values()
            for checkpoint in kept
            if checkpoint not in self._restored
            and (checkpoint.submitted > last_sound or checkpoint.observed > self._observed)
        ]
        if dropped or self.replaying:
            self.link.send(Rewound(*here, dropped))
        for kept in history.checkpoints.values():
            kept[:] = [checkpoint for checkpoint in kept if checkpoint.state not in dropped]
        history.submitted, history.observed = here
        self._extended = True

    def _keep_listening(self) -> None:
        """A replay never waits, so this is where it shows progress and obeys a stop."""
        if self._replay_shown:
            return
        self._replay_shown = not self.replaying
        if self._replay_shown or time.monotonic() - self._listened > _LISTEN_EVERY_S:
            self._listened = time.monotonic()
            self.link.send(m.Replaying(min(self._submitted, self.history.submitted), self.history.submitted))
            self.link.flush()
            if self.replaying and self.stop_was_asked():
                self.suspend()

    def _receive(self, timeout_s: float | None) -> object:
        item = self.link.receive(timeout_s)
        if isinstance(item, (m.Result, Errored)):
            self.ready[item.id] = item
            self._received += 1
        elif isinstance(item, m.Asked):
            self.questions.append(item)
        elif isinstance(item, m.Stop):
            self._stop_asked = True
        return item

    def _halt(self, exception: type[BaseException], how: m.Exiting) -> NoReturn:
        self.exit(how)
        self.halt = exception
        raise exception
