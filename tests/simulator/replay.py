"""Whole runs of the script's real side (cursor, session and stages) against a model supervisor.

The model script submits, waits, polls, cancels and checkpoints. Each of its steps, and each of its
candidates, depends on all that it has seen. So if replay gives back anything other than what an
earlier attempt saw, the script diverges, and the simulator knows whether it had a right to.
"""

import io
import random
import zlib
from collections import deque
from dataclasses import dataclass, field

from hpcrun.ipc import messages as m
from hpcrun.model import records as r
from hpcrun.model.endings import State
from hpcrun.model.errors import Diverged, Suspended
from hpcrun.model.settings import Settings
from hpcrun.model.state import RunState, Status
from hpcrun.pickling import pickles
from hpcrun.script.checkpoints.stages import Stages
from hpcrun.script.client.links import InlineLink
from hpcrun.script.client.submissions import Call, Callee, WorkerPool
from hpcrun.script.diagnostics import Diagnostics
from hpcrun.script.replay.cursor import MANY_POLLS, UNRECORDED_POLLS
from hpcrun.script.replay.history import History
from hpcrun.script.runtime import Runtime
from hpcrun.store import values
from hpcrun.worker.prepared import PoolWork

_FAULTY_ATTEMPTS = 6
_STEPS = ["submit"] * 4 + ["wait", "wait", "poll", "poll_long", "cancel", "checkpoint"]


class Killed(BaseException):
    pass


def evaluate(candidate):
    return zlib.crc32(repr(candidate).encode())


@dataclass
class ScriptState:
    """What the model script checkpoints."""

    digest: int  # of all that it has seen
    step: int = 0
    is_edited: bool = False  # it has passed the step that the user has edited
    seen: list = field(default_factory=list)  # its observations


class Script:
    def __init__(self, run, stages):
        self._run = run
        self._stages = stages
        self._runtime = stages.runtime
        pool = WorkerPool(self._runtime.link, PoolWork(evaluate))
        self._template = Call(pool, Callee(evaluate), None)
        self._pending = {}  # candidates, by id

    def play(self):
        state = self._state = self._stages.restore(ScriptState(digest=self._run.seed))
        while state.step < self._run.steps:
            step = _STEPS[state.digest % len(_STEPS)] if self._pending else "submit"
            if state.step == self._run.edited_step:
                state.is_edited = True
                step = "submit"
            state.step += 1
            self._see(step)
            getattr(self, f"_{step}")()
        while self._pending:
            self._wait()
        self._runtime.session.check_end()
        self._runtime.halt.report_exit(m.Exiting(State.COMPLETE, None, ""))
        return state

    def _see(self, what):
        self._state.digest = evaluate((self._state.digest, what))

    def _submit(self):
        state = self._state
        candidate = (state.step, state.is_edited, state.digest)
        self._pending[self._runtime.session.submit(self._template.of(candidate))] = candidate

    def _wait(self):
        self._settle_one(timeout_s=None)

    def _poll(self):
        return self._settle_one(timeout_s=0)

    def _poll_long(self):
        """Now and then so often that the number of polls must be recorded."""
        self._run.supervisor.is_slow = self._state.digest % 8 == 0
        for _ in range(UNRECORDED_POLLS + 5):
            if self._poll():
                break
        self._run.supervisor.is_slow = False

    def _settle_one(self, timeout_s):
        session, inbox = self._runtime.session, self._runtime.inbox
        id = session.observe(
            "settled",
            lambda: inbox.wait(self._pending, timeout_s),
            blocking=timeout_s is None,
            fits=self._pending.__contains__,
        )
        self._see(id)
        if id is None:
            return False
        self._state.seen.append(id)
        inbox.wait([id])
        candidate = self._pending.pop(id)
        result, _ = inbox.take(id, candidate)
        assert result == evaluate(candidate), f"evaluation {id} has a wrong result"
        return True

    def _cancel(self):
        session, inbox = self._runtime.session, self._runtime.inbox
        ids = sorted(self._pending)[::2]
        cancelled = session.observe(
            "cancelled",
            lambda: inbox.ask(m.Cancel(ids, running=True)),
            blocking=True,
            fits=set(ids).issuperset,
        )
        self._see(cancelled)
        self._state.seen.append(cancelled)
        inbox.forget(cancelled)
        for id in cancelled:
            del self._pending[id]

    def _checkpoint(self):
        while self._pending:
            self._wait()
        self._stages.checkpoint(self._state)


class Supervisor(InlineLink):
    """The script's link for one attempt. A kill loses what the script has not flushed."""

    is_supervised = True

    def __init__(self, run, stop_after, kill_after):
        """The stop and the kill come after that many of the script's flushes."""
        super().__init__()
        self.is_slow = False  # no evaluation ends unless the script waits for one
        self.has_evaluated = False
        self._run = run
        self._stop_after = stop_after
        self._kill_after = kill_after
        self._unsent = deque()
        self._running = {}  # candidates, by id

    def send(self, item):
        self._unsent.append(item)

    def flush(self):
        self._stop_after -= 1
        self._kill_after -= 1
        while self._unsent:
            if self._kill_after <= 0 and self._run.rng.random() < 0.5:
                raise Killed
            self._take(self._unsent.popleft())
        if self._running and not self.is_slow and self._run.rng.random() < 0.3:
            self._finish_one()

    def receive(self, timeout_s):
        if not self._replies:
            self.flush()
        if not self._replies and timeout_s is None:
            if self._stop_after <= 0:
                return m.NoMoreOutcomes()
            assert self._running, "the script waits for ever"
            self._finish_one()
        return super().receive(timeout_s)

    def put_checkpoint(self, dump):
        file = io.BytesIO()
        dump(file)
        data = file.getvalue()
        name = f"@checkpoints/1-{len(self._run.files)}:0:{len(data)}:0"
        self._run.files[name] = data
        return name

    def get(self, stored):
        return self._run.files.get(stored) or values.from_inline(stored)

    def _take(self, item):
        match item:
            case m.Submit():
                self._start(item.submitted, item.new)
            case m.Cancel():
                cancelled = [id for id in item.ids if self._running.pop(id, None)]
                for id in cancelled:
                    self._run.record(r.Cancelled(id, 0.0))
                self._replies.append(m.Answer(cancelled))
            case m.MayPause():
                self._replies.append(m.Answer(False))
            case _ if isinstance(item, r.Record):
                self._run.record(item)

    def _start(self, submitted, is_new):
        run, id = self._run, submitted.id
        if is_new:
            assert id == len(run.state.statuses), f"evaluation {id} is recorded out of turn"
            run.record(submitted)
        assert run.state.statuses[id] != Status.FINISHED, f"evaluation {id} runs again"
        assert id not in run.seen_cancelled(), f"evaluation {id} runs after its cancel"
        self.has_evaluated = True
        self._running[id] = pickles.loads(self.get(submitted.candidate))

    def _finish_one(self):
        id = self._run.rng.choice(list(self._running))
        result = self.put(pickles.dumps(evaluate(self._running.pop(id)), "result"))
        submission = self._run.state.submissions[id]
        self._run.record(r.Finished(id, submission, 0.0, 1, 0.0, result, None, None))
        self._replies.append(m.Result(id, result))


class Unexplained(Diagnostics):
    def explain_submission(self, recorded, mismatch, restored):
        return "another submission"

    def explain_observation(self, submitted, restored):
        return "another course"


class NoRandomness:
    """In place of a `Scope`: the model script draws nothing, and the tests' generators must stay."""

    name = "script"

    def open_stage(self):
        pass

    def snapshot(self):
        return None

    def rewind(self, snapshot):
        pass


class ReplayedRun:
    """Attempt after attempt on one journal in memory, of which it is also the reader."""

    def __init__(self, seed):
        self.seed = seed
        self.rng = random.Random(seed)
        self.steps = self.rng.randint(5, 40)
        self.edited_step = None
        self.journal = [None]  # position 0 stands for no record
        self.state = RunState()
        self.files = {}  # the checkpoints
        self.endings = []
        self.supervisor = None

    def record(self, record):
        self.state.apply(record, len(self.journal))
        self.journal.append(record)

    def read(self, position):
        return self.journal[position]

    def scan(self):
        return enumerate(self.journal[1:], 1)

    def observations(self):
        return [self.journal[position] for position in self.state.observations]

    def seen_cancelled(self):
        return [id for one in self.observations() if one.kind == "cancelled" for id in one.value]

    def play(self):
        rng = self.rng
        edits_before = rng.choice([None, rng.randint(1, _FAULTY_ATTEMPTS)])  # that attempt
        recompute = False
        for number in range(_FAULTY_ATTEMPTS):
            if number == edits_before:
                self.edited_step = rng.randrange(self.steps)
            if rng.random() < 0.3:
                self._lose_a_result()
            self._attempt(
                recompute=recompute,
                from_top=rng.random() < 0.2,
                stop_after=rng.choice([rng.randint(1, 30), 10**6]),
                kill_after=rng.choice([rng.randint(1, 30), rng.randint(1, 150)]),
            )
            recompute = self.endings[-1] == "Diverged"
        # A checkpoint from beyond the edited step would hide the edit.
        answer = self._attempt(recompute=True, from_top=self.edited_step is not None)
        self._check_answer(answer)
        return self

    def _lose_a_result(self):
        """As `verify --repair` writes off a damaged one."""
        if finished := self.state.having(Status.FINISHED):
            self.record(r.Repaired([], [self.rng.choice(finished)], []))

    def _check_answer(self, answer):
        """Replay gives it again, with nothing run or recorded, from the top and from a checkpoint."""
        recorded = [one.value for one in self.observations() if one.kind != MANY_POLLS]
        assert answer.seen == recorded[: len(answer.seen)], "what the script saw is not on record"
        self._attempt(recompute=False, from_top=True)  # for a result lost before the checkpoint
        for from_top in (True, False):
            again = self._attempt(recompute=False, from_top=from_top)
            assert again == answer, "a replay gives another answer"
            assert not self.supervisor.has_evaluated, "a replay evaluates"

    def _is_outdated(self):
        """Whether the record holds a submission from beyond the edited step, made before the edit."""
        if self.edited_step is None:
            return False
        candidates = [self.journal[position].candidate for position in self.state.submissions]
        steps = [pickles.loads(values.from_inline(candidate)) for candidate in candidates]
        return any(step > self.edited_step and not is_edited for step, is_edited, _ in steps)

    def _attempt(self, recompute, from_top, stop_after=10**6, kill_after=10**6):
        """Returns the script's last state, if it got to its end."""
        was_outdated = self._is_outdated()
        first_new = len(self.journal)
        self.supervisor = Supervisor(self, stop_after, kill_after)
        config = m.AttemptConfig("", 1, "", Settings(), "", 1, recompute, from_top, None)
        runtime = Runtime(self.supervisor, self._history(), Unexplained(), config)
        answer = None
        try:
            answer = Script(self, Stages(runtime, NoRandomness(), from_top)).play()
            self.endings.append("complete")
        except (Killed, Suspended, Diverged) as ending:
            self.endings.append(type(ending).__name__)

        assert was_outdated or self.endings[-1] != "Diverged", "it diverges with no cause"
        superseded = self.state.counts()["superseded"] - self._history_state.counts()["superseded"]
        assert (was_outdated and recompute) or not superseded, "work is given up unasked"
        if self.endings[-1] == "Diverged":
            new_kinds = set(map(type, self.journal[first_new:]))
            assert not new_kinds & {r.Submitted, r.Rewound}, "a divergence changes the history"
        return answer

    def _history(self):
        state = self._history_state = RunState()
        for position, record in self.scan():
            state.apply(record, position)
        return History(state, self)


def play_seed(seed):
    try:
        return ReplayedRun(seed).play()
    except Exception as error:
        raise AssertionError(
            f"Seed {seed}: {error}\nSee its journal with: make simulate ARGS='replay --seed {seed}'"
        ) from error
