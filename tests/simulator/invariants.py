"""What must hold of every run, whatever happens to it. These go by what the models did, not by the core's word."""

import re
from collections import Counter

from hpcrun.ipc import messages as m
from hpcrun.model import records as r
from hpcrun.model.endings import State
from hpcrun.model.state import Status
from hpcrun.supervisor.core import events as e
from hpcrun.supervisor.core import instructions as i
from hpcrun.supervisor.core.validation import validate

from simulator.worker import OWN_FAULT

_LONGEST_ATTEMPT_S = 600  # far beyond all the work of a drawn scenario
_WAKING_S = 0.25
_STATUSES = {
    r.Finished: (Status.FINISHED, Status.EARLY_STOPPED),
    r.Errored: (Status.ERRORED,),
    r.Cancelled: (Status.CANCELLED,),
}


class Unwatched:
    """For long runs, of which only the time is wanted."""

    def __getattr__(self, name):
        return lambda *facts: None


class Invariants:
    def __init__(self, run):
        self._run = run
        self._outcomes = {}  # the record of each, by id
        self._errors = Counter()
        self._tries = Counter()  # that a worker has really begun, by id
        self._sent = {}  # the ids in the latest order, by slot
        self._in_doubt = (
            set()
        )  # the ids whose worker went before it could say whether it had begun them
        self.on_attempt()

    def on_attempt(self):
        self._doubt(list(self._sent))
        self._stopped = False
        self._paused = set()
        self._running = {}  # the worker of each, by id
        self._gone = set()  # workers
        self._writing = {}  # like `_running`, but with those that are killed and not dead yet
        self.is_joined = False

    def on_record(self, record):
        if isinstance(record, r.Errored):
            self._errors[record.id] += 1
            is_own = re.search(f"{OWN_FAULT}|code 1|--timeout", record.message)
            assert is_own and self._errors[record.id] <= self._run.faults_had[record.id], (
                f"an interruption is an error: {record}"
            )
        if isinstance(record, r.Finished):
            assert record.result == str(record.id), f"a wrong result: {record}"
        if isinstance(record, (r.Started, r.Interrupted, *_STATUSES)):
            assert record.id not in self._outcomes, (
                f"{record} comes after the outcome {self._outcomes[record.id]}"
            )
        if isinstance(record, tuple(_STATUSES)) and not getattr(record, "retry", False):
            self._outcomes[record.id] = record

    def on_event(self, attempt, event, instructions):
        validate(attempt.core, self._run.state)
        late_s = attempt.clock.now - attempt.kill_at
        has_just_woken = attempt.clock.now < attempt.frozen_until + _WAKING_S
        assert late_s <= attempt.stalled_s * has_just_woken, (
            f"the attempt has not ended {late_s:.3f} s after its kill"
        )
        assert attempt.clock.now < _LONGEST_ATTEMPT_S, "the attempt does not end"
        self._follow_orders(event, instructions)
        self._stopped |= isinstance(event, (e.SignalArrived, e.StopAsked))
        for instruction in instructions if self._stopped else ():
            starts = isinstance(instruction, (i.ToWorker, i.ToScript)) and isinstance(
                instruction.message, (m.Evaluate, m.Batch)
            )
            assert not starts, f"work starts after a stop: {instruction}"

    def _follow_orders(self, event, instructions):
        if isinstance(event, e.FromWorker) and isinstance(event.messages[-1], m.Exited):
            self._doubt([event.slot])
        for instruction in instructions:
            match instruction:
                case i.ToWorker(message=m.Evaluate() as order):
                    self._sent[instruction.slot] = [order.id]
                case i.ToScript(message=m.Evaluate() as order):
                    self._sent[m.SCRIPT_SLOT] = [order.id]
                case i.ToWorker(message=m.Batch() as batch):
                    self._sent[instruction.slot] = [order.id for order in batch.orders]
                case i.KillWorker():
                    self._doubt([instruction.slot])
                case m.ClosePool():
                    self._doubt(list(self._sent))

    def _doubt(self, slots):
        for slot in slots:
            self._in_doubt.update(self._sent.get(slot, ()))

    def on_begun_unasked(self, id):
        """The supervisor may be killed before it has read of that."""
        self._in_doubt.add(id)

    def on_try(self, id, tries, worker):
        self._tries[id] += 1
        assert self._writing.setdefault(id, worker) is worker or not self.is_joined, (
            f"two workers write in the folder of evaluation {id}"
        )
        if worker not in self._gone:
            assert id in self._in_doubt or tries == self._tries[id], (
                f"evaluation {id} counts a try that never began"
            )
            assert id not in self._outcomes, (
                f"evaluation {id} runs again after {self._outcomes[id]}"
            )
            assert self._running.setdefault(id, worker) is worker, (
                f"evaluation {id} runs on two workers at once"
            )

    def on_worker_dead(self, worker):
        """Or no longer in a try."""
        self._writing = {id: its for id, its in self._writing.items() if its is not worker}

    def on_try_ended(self, id, worker):
        self.on_worker_dead(worker)
        if self._running.get(id) is worker:
            del self._running[id]

    def on_worker_gone(self, worker):
        self._gone.add(worker)
        self._running = {id: its for id, its in self._running.items() if its is not worker}

    def on_told_to_pause(self, id):
        pause = id, self._run.state.begun[id].job if id in self._run.state.begun else 0
        assert pause not in self._paused, f"evaluation {id} is paused a second time in one job"
        self._paused.add(pause)

    def on_delivered(self, outcome, awaited):
        assert outcome.id in awaited, (
            f"the script gets an outcome that it does not await: {outcome}"
        )
        assert outcome.id in self._outcomes, (
            f"the script gets an outcome that is not on record: {outcome}"
        )

    def on_cancelled(self, ids):
        assert all(isinstance(self._outcomes.get(id), r.Cancelled) for id in ids), (
            f"{ids} are not on record as cancelled"
        )

    def on_attempt_ended(self, attempt):
        if not (attempt.killed or attempt.has_failed):
            state = self._run.state.attempts[-1].state
            assert state in (State.COMPLETE, State.SUSPENDED, State.ERRORED), (
                f"a signal has made the attempt {state}"
            )

    def on_run_ended(self):
        for id in range(len(self._run.scenario.work)):
            assert id in self._outcomes, f"evaluation {id} has no outcome"
            assert self._run.state.statuses[id] in _STATUSES[type(self._outcomes[id])], (
                f"evaluation {id} lost its outcome"
            )
