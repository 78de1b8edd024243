"""One simulated attempt: it stands where the driver does, and plays the machine and the scheduler too."""

import functools
import math
from collections import deque
from signal import SIGINT, SIGKILL

from hpcrun.ipc import messages as m
from hpcrun.model.endings import Reason
from hpcrun.model.errors import StorageError
from hpcrun.planning.deadline import TERM_GRACE_S
from hpcrun.stop_rules.judge import Judge
from hpcrun.supervisor.core import events as e
from hpcrun.supervisor.core import instructions as i
from hpcrun.supervisor.core import stop_state
from hpcrun.supervisor.core.attempt import Attempt
from hpcrun.supervisor.core.phases import AttemptPhase
from hpcrun.supervisor.core.terms import AttemptTerms
from hpcrun.supervisor.driver.watchdog import LOOK_S, LOOKS_AT_A_HANG
from hpcrun.system.signals import WARNINGS

from simulator.kernel import Clock
from simulator.scenario import LONGEST_SKEW_S
from simulator.script import Script
from simulator.worker import Worker

_UNTIL_THE_WATCHDOG_S = LOOKS_AT_A_HANG * LOOK_S


class SimulatedAttempt:
    def __init__(self, run, conditions, planner, to_skip):
        self.run, self.rng, self.clock = run, run.rng, Clock()
        self.killed = self.has_failed = False
        self.stalled_s = 0.0
        self.kill_at = (
            conditions.options.walltime_s or conditions.job_limit_s or math.inf
        )  # by the scheduler
        self._conditions = conditions
        config = m.AttemptConfig(
            "",
            1,
            "",
            run.scenario.settings,
            "",
            conditions.workers,
            False,
            False,
            None,
            nodes=conditions.nodes,
        )
        terms = AttemptTerms(
            config,
            run.scenario.settings,
            conditions.options,
            to_skip,
            in_job=conditions.job_limit_s is not None,
            planned_limit=conditions.job_limit_s,
            tick_s=run.scenario.tick_s,
            job_name="the leader",
            idle_s=run.scenario.idle_s,
        )
        self.core = Attempt(terms, run, planner)
        self._script = Script(self)
        self._workers = {}  # by slot
        self._unread = deque()  # events, each with the worker that it is from, if any
        self._signals = deque()
        self._last_arrival = {}  # by receiver, so that no message overtakes another
        self.frozen_until = 0.0
        self._wake_at = math.inf
        self._stopping = None  # what the scheduler would say

    def play(self):
        conditions, clock = self._conditions, self.clock
        clock.at(conditions.workers_after_s, self._announce_slots)
        clock.at(conditions.stop_at, lambda: self._post(e.StopAsked()))
        clock.at(conditions.kill_at, lambda: setattr(self, "killed", True))
        for signal in conditions.signals:
            clock.at(signal.at, functools.partial(self._signal_job, signal))
        if conditions.job_limit_s:
            clock.at(conditions.preempted_at, self._preempt)
        for time in conditions.stray_signals:
            clock.at(time, self._signal_one_worker)
        for time in conditions.losses:
            clock.at(time, self._lose_worker)
        for time, seconds in conditions.stalls:
            clock.at(time, functools.partial(self._freeze, seconds))
        clock.at(conditions.fails_at, lambda: self._fail_one_worker(conditions.failure))
        self._wake_by(0.0)
        while not self.killed and self.core.phase is not AttemptPhase.ENDED:
            clock.advance()

    def _announce_slots(self):
        self._post(e.SlotsChanged(list(range(self._conditions.workers))))

    def _own_workers(self):
        """Those that the signals of the attempt's job can reach."""
        return list(self._workers.values())

    def latency_s(self):
        return self.rng.random() * self.run.scenario.latency_s

    # What the model processes do.

    def from_script(self, message):
        self._post(e.FromScript([message]))

    def from_worker(self, worker, messages):
        if worker.slot != m.SCRIPT_SLOT:
            self._post(e.FromWorker(worker.slot, messages), worker)
            return
        self._post(e.FromScript(messages))
        if isinstance(messages[-1], (m.Returned, m.Raised, m.Paused)):
            self.clock.after(0, lambda: self._script.deliver(messages[-1]))

    def scripts_worker(self):
        """The part of the script that runs a recorded call."""
        if m.SCRIPT_SLOT not in self._workers:
            self._workers[m.SCRIPT_SLOT] = Worker(self, m.SCRIPT_SLOT, m.SCRIPT_POOL)
        return self._workers[m.SCRIPT_SLOT]

    def end_script(self, code):
        if self._script.alive:
            self._script.alive = False
            for worker in self._workers.values():
                self._stop(worker)
            self._post(e.ScriptExited(code))

    def end_worker(self, worker, code, lost=False):
        if worker.alive:
            self._stop(worker)
            self._post(e.FromWorker(worker.slot, [m.Exited(worker.slot, code, lost)]), worker)

    def _stop(self, worker):
        worker.alive = False
        self.run.invariants.on_worker_gone(worker)
        self.run.invariants.on_worker_dead(worker)

    # Faults.

    def _signal_job(self, signal):
        def soon(action):
            self.clock.after(self.rng.uniform(0, LONGEST_SKEW_S) * signal.reaches_workers, action)

        self._stopping = self._stopping or signal.reason
        soon(lambda: self._signal_supervisor(signal.number))
        for worker in self._own_workers() if signal.reaches_workers else ():
            soon(worker.signal_program)
            soon(worker.signal)
        if signal.kills_script and signal.reaches_workers:
            soon(lambda: self.end_script(-signal.number))

    def _preempt(self):
        self._stopping = Reason.PREEMPTED
        for worker in self._own_workers():
            worker.signal_program()

    def _signal_one_worker(self):
        if self._workers:
            self.rng.choice(list(self._workers.values())).signal()

    def _signal_supervisor(self, number):
        grace_s = self._conditions.options.grace_s
        if number not in WARNINGS and number != SIGINT:  # nobody kills it after those
            self.kill_at = min(self.kill_at, self.clock.now + (grace_s or TERM_GRACE_S))
        self._signals.append((number, self.clock.now))
        self._wake_by(self.clock.now)

    def _lose_worker(self):
        if others := [one for one in self._workers.values() if one.slot != m.SCRIPT_SLOT]:
            self.end_worker(self.rng.choice(others), -SIGKILL, lost=True)

    def _freeze(self, seconds):
        self.frozen_until = max(self.frozen_until, self.clock.now + seconds)
        self.stalled_s += min(seconds, _UNTIL_THE_WATCHDOG_S)
        self.clock.after(
            _UNTIL_THE_WATCHDOG_S, functools.partial(self._watch_hang, self.clock.now + seconds)
        )

    def _watch_hang(self, until, has_stopped_programs=False):
        if (now := self.clock.now) < until:
            plan = stop_state.plan_for_hang(self.core.stop, list(self._signals))
            if now >= plan.stop_programs_at and not has_stopped_programs:
                has_stopped_programs = True
                for slot in self._workers.keys() - {m.SCRIPT_SLOT}:
                    self._carry_out(i.ToWorker(slot, m.StopProgram()))
            self.killed |= now + LOOK_S >= plan.leave_at
            self.clock.after(LOOK_S, lambda: self._watch_hang(until, has_stopped_programs))

    def _fail_one_worker(self, how):
        if self._workers:
            self.has_failed = True
            self.rng.choice(list(self._workers.values())).fail(how)

    # The driver's part.

    def _post(self, event, worker=None):
        self._unread.append((event, worker))
        self._wake_by(self.clock.now + self.latency_s())

    def _wake_by(self, time):
        if time < self._wake_at:
            self._wake_at = time
            self.clock.at(time, lambda: time == self._wake_at and self._turn())

    def _turn(self):
        """One pass of the driver's loop. A worker can say more between the read and the step."""
        self._wake_at = math.inf
        if self.clock.now < self.frozen_until:
            self._wake_by(self.frozen_until)
            return
        self._read(lambda worker: True)
        self._wake_at = -math.inf
        self.clock.after(self.latency_s(), self._step)

    def _step(self):
        if self.clock.now < self.frozen_until:  # with what has come since unread
            self.clock.at(self.frozen_until, self._step)
            return
        while self._signals:
            self._tell(e.SignalArrived(*self._signals.popleft()))
        self._tell(e.Decide())
        self._wake_at = math.inf
        self._wake_by(self.clock.now if self._unread else self.core.decide_at)

    def _read(self, wanted):
        unread = [item for item in self._unread if wanted(item[1])]
        self._unread = deque(item for item in self._unread if not wanted(item[1]))
        for event, worker in unread:
            if (
                worker is None or self._workers.get(worker.slot) is worker
            ):  # else its pool has been closed
                if worker and isinstance(event.messages[-1], m.Exited):
                    del self._workers[worker.slot]
                is_report = m.Report in map(type, getattr(event, "messages", ()))
                if is_report and self.core.evaluations.judge is None:
                    self._tell(e.CurvesRead(self.run.replayed(Judge(self.run.scenario.settings))))
                self._tell(event)

    def _tell(self, event):
        try:
            instructions = self.core.handle(event, self.clock.now)
        except StorageError:
            self.core.handle(e.WritingFailed(), self.clock.now)
            self.killed = True
            return
        self.run.invariants.on_event(self, event, instructions)
        for instruction in instructions:
            self._carry_out(instruction)

    def _carry_out(self, instruction):
        match instruction:
            case i.ToScript():
                self._send(self._script, lambda: self._script.deliver(instruction.message))
            case i.ToWorker() if worker := self._workers.get(instruction.slot):
                self._send(worker, lambda: worker.deliver(instruction.message))
            case i.StartWorker():
                assert instruction.slot not in self._workers, "two workers in one slot"
                worker = self._workers[instruction.slot] = Worker(
                    self, instruction.slot, instruction.pool
                )
                worker.alive = self._script.alive
            case i.KillWorker() if worker := self._workers.get(instruction.slot):
                self.run.invariants.on_worker_gone(
                    worker
                )  # what it does from here on counts for nothing
                kill = functools.partial(self.end_worker, worker, -SIGKILL)
                self._send(worker, lambda: self.clock.after(self._conditions.kill_takes_s, kill))
            case i.ReadWorker():
                self._read(lambda worker: worker is not None and worker.slot == instruction.slot)
                self._tell(e.ReadAll(instruction.slot, self.clock.now))
            case m.ClosePool():
                for worker in [
                    worker for worker in self._workers.values() if worker.pool == instruction.pool
                ]:
                    self._stop(self._workers.pop(worker.slot))
            case i.KillScript():
                self.clock.after(self.latency_s(), lambda: self.end_script(-SIGKILL))
            case i.AskScheduler():
                answer = e.JobAnswered(self._stopping, self._conditions.job_limit_s)
                self.clock.after(self._conditions.answer_s, lambda: self._post(answer))

    def _send(self, receiver, arrive):
        time = self._last_arrival[receiver] = max(
            self._last_arrival.get(receiver, 0), self.clock.now + self.latency_s()
        )
        self.clock.at(time, arrive)
