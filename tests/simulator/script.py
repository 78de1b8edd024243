"""The model of a script: it makes its calls in turn, and replays what the journal has."""

import math

from hpcrun.ipc import messages as m
from hpcrun.model.endings import State
from hpcrun.model.records import Errored, Submitted
from hpcrun.model.state import Status

from simulator.kernel import Process


class Script(Process):
    def __init__(self, attempt):
        self._attempt = attempt
        self._recorded = bytes(attempt.run.state.statuses)
        self._awaited = set()
        self._received = 0
        self._stop_asked = False
        self._unasked_until = 0.0
        super().__init__(attempt.clock)

    def live(self):
        assert isinstance((yield from self.receive()), m.AttemptConfig)
        first = 0
        for pool, call in enumerate(self._attempt.run.scenario.calls, 1):
            if call.is_recorded:
                for id, work in enumerate(call.work, first):
                    if not (yield from self._make_recorded_call(id, work)):
                        return self._exit(State.SUSPENDED)
            elif self._submit(pool, call, first):
                yield from self._wait(call)
                if self._awaited:
                    return self._exit(State.SUSPENDED, m.ClosePool(pool))
                if not call.stays_open:
                    self._send(m.ClosePool(pool))
            first += len(call.work)
        return self._exit(State.COMPLETE)

    def _submit(self, pool, call, first):
        """Whether there is anything to wait for."""
        for id, work in enumerate(call.work, first):
            is_new = id >= len(self._recorded)
            if is_new or self._recorded[id] < Status.FINISHED:
                if not self._awaited:
                    self._send(m.OpenPool(pool, call.limit, None))
                self._awaited.add(id)
                record = Submitted(id, work.function, "", "", "", work.preview, None, work.cost)
                self._send(m.Submit(pool, is_new, None, "", False, record, work.need))
        return bool(self._awaited)

    def _wait(self, call):
        cancel_at = (
            math.inf if call.cancel_after_s is None else self.clock.now + call.cancel_after_s
        )
        while self._awaited and not self._stop_asked:
            if not self.inbox:
                self._send(m.Waiting(self._received))
            if (message := (yield from self.receive(cancel_at))) is not None:
                self._take(message)
            elif self.clock.now >= cancel_at:
                cancel_at = math.inf
                self._send(m.Cancel(sorted(self._awaited)[::2], call.cancel_running))
                while not isinstance(message := (yield from self.receive()), m.Answer):
                    self._take(message)
                self._attempt.run.invariants.on_cancelled(message.value)
                self._awaited -= set(message.value)

    def _make_recorded_call(self, id, work):
        """As `RecordedCalls` does it. Returns whether the call has an outcome."""
        is_new = id >= len(self._recorded)
        if not is_new and self._recorded[id] >= Status.FINISHED:
            return True
        worker = self._attempt.scripts_worker()
        is_running = is_new and self.clock.now < self._unasked_until
        record = Submitted(id, work.function, "", "", "", work.preview, None, work.cost)
        self._send(m.Submit(m.SCRIPT_POOL, is_new, None, "", False, record, None, is_running))
        if is_running:
            self._attempt.run.invariants.on_begun_unasked(id)
            worker.deliver(m.Evaluate(id, None, "", False, "", 1, "", [], None, False))
        self._awaited.add(id)
        while self._awaited and (is_running or not self._stop_asked):
            if not (self.inbox or is_running):
                self._send(m.Waiting(self._received))
            match message := (yield from self.receive()):
                case m.Evaluate():
                    self._received += 1
                    self._unasked_until = self.clock.now + 0.05
                    is_running = True
                    worker.deliver(message)
                case m.Answer() | m.StopProgram():
                    worker.deliver(message)
                case m.Returned(evidence=None):
                    self._awaited.remove(id)
                case m.Returned() | m.Raised() | m.Paused():
                    is_running = False
                case _:
                    self._take(message)
        return not self._awaited

    def _take(self, message):
        if isinstance(message, (m.Result, Errored)):
            self._attempt.run.invariants.on_delivered(message, self._awaited)
            self._awaited.remove(message.id)
            self._received += 1
        self._stop_asked |= isinstance(message, m.NoMoreOutcomes)

    def _send(self, message):
        self._attempt.from_script(message)

    def _exit(self, state, *last_words):
        for message in (m.Exiting(state, None, ""), *last_words):
            self._send(message)
        self.clock.after(self._attempt.latency_s(), lambda: self._attempt.end_script(0))
