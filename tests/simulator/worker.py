"""The model of a worker. A result is the evaluation's id, unless a signal has spoilt it."""

import math

from hpcrun.ipc import messages as m

from simulator.kernel import Process

SPOILT = "a program's result after a stop signal"
OWN_FAULT = "its own fault"
_SAVING_S = 0.05


class Worker(Process):
    def __init__(self, attempt, slot, pool):
        self.slot, self.pool = slot, pool
        self._signalled = self._program_signalled = False  # during this try
        self._attempt, self._run = attempt, attempt.run
        self._stop_asked = False
        super().__init__(attempt.clock)

    def signal(self):
        self._signalled = True

    def signal_program(self):
        self._program_signalled = True
        self.wake()

    def fail(self, how):
        """Its disk is full, or its program cannot start."""
        if self.alive:
            self._program_signalled = self._stop_asked = True
            self._tell(how("no room"))

    def live(self):
        self._tell(m.FunctionLoaded())
        while True:
            order = yield from self.receive()
            if isinstance(order, m.Evaluate):
                self._tell((yield from self._evaluate(order)))
            elif isinstance(order, m.Batch):
                yield from self._work_through(order)

    def _work_through(self, batch):
        """As `hpcrun.ipc.batches.work_through`, with time passing between the two looks at the clock."""
        for order in batch.orders[:-1]:
            outcome = yield from self._evaluate(order)
            if self.clock.now > batch.until:
                return self._tell(m.Declined(late=False), outcome)
            yield from self.sleep(
                self._attempt.rng.choice([0.0] * 9 + [0.03, 0.2])
            )  # it may lose its CPU here
            self._tell(outcome)
            if self.clock.now > batch.until:
                return self._tell(m.Declined(late=True))
        return self._tell((yield from self._evaluate(batch.orders[-1])))

    def _evaluate(self, order):
        work, run = self._run.scenario.work[order.id], self._run
        self._stop_asked = self._signalled = self._program_signalled = False
        run.invariants.on_try(order.id, order.tries, self)
        has_children = work.function in ("program", "children")
        evidence = m.Evidence.HAD_CHILDREN if has_children else None
        outcome = yield from (self._run_program if has_children else self._run_function)(
            order, work
        )
        if outcome is None and run.faults_had[order.id] < work.faults:
            run.faults_had[order.id] += 1
            outcome = m.Raised(OWN_FAULT, "", None, evidence)
            if work.fault == "crashes":
                self._attempt.end_worker(self, 1)
            if work.fault != "raises":
                yield from self.sleep(math.inf)
        stopped = None
        if outcome is None and work.reports:
            waits = run.scenario.settings.stops_early
            report = m.Report(1, 1, {"loss": self._attempt.rng.random()}, None, False, waits)
            stopped = (yield from self._ask(report)) if waits else self._tell(report)
        run.invariants.on_try_ended(order.id, self)
        return outcome or m.Returned(str(order.id), None, None, evidence, stopped)

    def _run_function(self, order, work):
        saves = order.saves[-1][1] if order.saves else 0
        done_s = saves * work.interval_s if saves else self._run.folders[order.id]
        while work.function != "plain" and done_s + work.interval_s < work.seconds:
            yield from self.sleep(work.interval_s)
            done_s += work.interval_s
            if work.function == "checkpoints":
                saves += 1
                question = m.Save(1, saves, f"{order.id}-{saves}", 0.0)
            else:
                question = m.ShouldStop()
            if (yield from self._ask(question)):
                if work.function == "polls":
                    self._run.folders[order.id] = done_s
                self._run.invariants.on_told_to_pause(order.id)
                return m.Paused(work.function == "polls", None)
        yield from self.sleep(work.seconds - done_s)
        return None

    def _run_program(self, order, work):
        is_command = work.function == "program"
        if is_command:
            self._tell(m.RunsProgram(work.has_folder))
        began, saves = self.clock.now, is_command and work.has_folder
        end = began + work.seconds - self._run.folders[order.id]
        while self.clock.now < end and not (self._stop_asked or self._program_signalled):
            yield end
            self._stop_asked |= bool(self.inbox) and isinstance(self.inbox.popleft(), m.StopProgram)
        finished = self.clock.now >= end
        if saves and not finished:
            self._run.folders[order.id] += self.clock.now - began
            yield from self.sleep(_SAVING_S)
        if self._stop_asked:
            return m.Paused(saves, _SAVING_S)
        if self._signalled and not order.signals_itself:
            return m.Paused(saves, None, m.Evidence.SIGNALLED)
        if finished:
            return None
        # The signal has reached the program alone. One that saves exits with 0, and a function returns its penalty.
        return (
            m.Returned(SPOILT, None, None, m.Evidence.HAD_CHILDREN)
            if saves or not is_command
            else m.Raised("SIGTERM", "", None, m.Evidence.ABRUPT_ERROR)
        )

    def _ask(self, question):
        self._tell(question)
        while isinstance(answer := (yield from self.receive()), m.StopProgram):
            self._stop_asked = True
        return answer.value

    def _tell(self, *messages):
        self._attempt.from_worker(self, list(messages))
