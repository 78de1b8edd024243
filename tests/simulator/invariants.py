"""What must hold of every run, whatever happens to it. These go by what the models did, not by the core's word."""

import re
from collections import Counter

from hpcrun.ipc import messages as m
from hpcrun.model import records as r
from hpcrun.model.endings import State
from hpcrun.model.state import Status
from hpcrun.supervisor import events as e
from hpcrun.supervisor import instructions as i
from hpcrun.supervisor.validation import validate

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
        self.on_attempt()

    def on_attempt(self):
        self._stopped = False
        self._paused = set()
        self._running = {}  # the worker of each, by id
        self._gone = set()  # workers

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
            assert record.id not in self._outcomes, f"{record} comes after the outcome {self._outcomes[record.id]}"
        if isinstance(record, tuple(_STATUSES)) and not getattr(record, "retry", False):
            self._outcomes[record.id] = record

    def on_event(self, attempt, event, instructions):
        validate(attempt.core, self._run.state)
        late_s = attempt.clock.now - attempt.kill_at
        has_just_woken = attempt.clock.now < attempt.frozen_until + _WAKING_S
        assert late_s <= attempt.stalled_s * has_just_woken, f"the attempt has not ended {late_s:.3f} s after its kill"
        assert attempt.clock.now < _LONGEST_ATTEMPT_S, "the attempt does not end"
        self._stopped |= isinstance(event, (e.Signalled, e.StopAsked))
        for instruction in instructions if self._stopped else ():
            starts = isinstance(instruction, i.ToWorker) and isinstance(instruction.message, (m.Evaluate, m.Batch))
            assert not starts, f"work starts after a stop: {instruction}"

    def on_try(self, id, worker):
        if worker not in self._gone:
            assert id not in self._outcomes, f"evaluation {id} runs again after {self._outcomes[id]}"
            assert self._running.setdefault(id, worker) is worker, f"evaluation {id} runs on two workers at once"

    def on_try_ended(self, id, worker):
        if self._running.get(id) is worker:
            del self._running[id]

    def on_worker_gone(self, worker):
        self._gone.add(worker)
        self._running = {id: its for id, its in self._running.items() if its is not worker}

    def on_told_to_pause(self, id):
        assert id not in self._paused, f"evaluation {id} is paused a second time in one attempt"
        self._paused.add(id)

    def on_delivered(self, outcome, awaited):
        assert outcome.id in awaited, f"the script gets an outcome that it does not await: {outcome}"
        assert outcome.id in self._outcomes, f"the script gets an outcome that is not on record: {outcome}"

    def on_cancelled(self, ids):
        assert all(isinstance(self._outcomes.get(id), r.Cancelled) for id in ids), (
            f"{ids} are not on record as cancelled"
        )

    def on_attempt_ended(self, attempt):
        if not (attempt.killed or attempt.has_failed):
            state = self._run.state.attempts[-1].state
            assert state in (State.COMPLETE, State.SUSPENDED, State.ERRORED), f"a signal has made the attempt {state}"

    def on_run_ended(self):
        for id in range(len(self._run.scenario.work)):
            assert id in self._outcomes, f"evaluation {id} has no outcome"
            assert self._run.state.statuses[id] in _STATUSES[type(self._outcomes[id])], (
                f"evaluation {id} lost its outcome"
            )
