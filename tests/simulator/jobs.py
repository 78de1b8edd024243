"""A simulated attempt with `--join`: jobs come and go, each with the real `Lender` in it."""

import itertools
import math
from signal import SIGKILL

from hpcrun.ipc import messages as m
from hpcrun.ipc.joining import LEADERS_KEY, JobOrder, NodeSlots
from hpcrun.model.endings import Reason
from hpcrun.model.resources import Node
from hpcrun.model.settings import Options
from hpcrun.planning.deadline import TERM_GRACE_S
from hpcrun.supervisor.core import events as e
from hpcrun.supervisor.core import instructions as i
from hpcrun.supervisor.core.lender import Lender
from hpcrun.supervisor.core.stop_state import JobStatus
from hpcrun.system.signals import WARNINGS

from simulator.attempt import SimulatedAttempt
from simulator.scenario import LONGEST_SKEW_S


class SimulatedLeader(SimulatedAttempt):
    def __init__(self, run, conditions, planner, to_skip):
        super().__init__(run, conditions, planner, to_skip)
        self.slot_numbers = itertools.count()
        self.seats = {}  # by key
        self.jobs = {
            str(number): SimulatedJob(self, str(number), plan)
            for number, plan in enumerate(conditions.jobs)
        }

    def _announce_slots(self):
        self.add_seats(LEADERS_KEY, self._conditions.workers)

    def add_seats(self, key, workers):
        if workers:
            slots = list(itertools.islice(self.slot_numbers, workers))
            self.seats[key] = NodeSlots(key, slots, Node(max(3, workers), ["0"]))
        self._post(self._slots_changed())

    def remove_seats(self, key):
        """As the bridge does once it is sure that the node's workers are gone."""
        if seats := self.seats.pop(key, None):
            self._post(_SeatsGone(seats.slots, self._slots_changed()))

    def _slots_changed(self):
        by_node = list(self.seats.values())
        return e.SlotsChanged([slot for seats in by_node for slot in seats.slots], by_node)

    def workers_of(self, key):
        slots = self.seats[key].slots if key in self.seats else ()
        return [worker for worker in self._workers.values() if worker.slot in slots]

    def _own_workers(self):
        script = [one for one in self._workers.values() if one.slot == m.SCRIPT_SLOT]
        return script + self.workers_of(LEADERS_KEY)

    def _tell(self, event):
        if isinstance(event, _SeatsGone):
            for slot in event.slots:
                if self._workers.pop(slot, None):
                    super()._tell(e.FromWorker(slot, [m.Exited(slot, 0, lost=True)]))
            event = event.change
        super()._tell(event)

    def _carry_out(self, instruction):
        if isinstance(instruction, JobOrder):
            job = self.jobs[instruction.key]
            self._send(job, lambda: job.on_order(instruction))
            return
        super()._carry_out(instruction)
        if isinstance(instruction, i.StartWorker):
            for job in self.jobs.values():
                if not job.alive and instruction.slot in job.slots:
                    self._workers[instruction.slot].alive = False


class _SeatsGone:
    def __init__(self, slots, change):
        self.slots, self.change = slots, change


class SimulatedJob:
    """Stands where the lender's driver does, and plays its machine and its scheduler."""

    def __init__(self, leader, key, plan):
        self._leader, self._clock, self._key, self.plan = leader, leader.clock, key, plan
        status = JobStatus(sets_limit=True) if plan.has_scheduler else None
        limit = plan.ends_at if plan.ends_at < math.inf else None
        options = Options(walltime_s=None if status else limit, margin_s=plan.margin_s)
        self.lender = Lender(f"job {key}", options, status, plan.has_scheduler, limit)
        self.alive = True
        self.slots = []
        self.left_at = None
        self._stopping = None  # what its scheduler would say
        self._clock.at(plan.starts_at, self._start)

    def _start(self):
        plan, clock = self.plan, self._clock
        self.lender.join(self._key, clock.now)
        clock.after(plan.workers_after_s, self._add_seats)
        clock.at(min(plan.killed_at, plan.ends_at), self._die)
        clock.at(plan.preempted_at if plan.has_scheduler else math.inf, self._preempt)
        if plan.signal:
            clock.at(plan.signal.at, self._signal)
        self._beat()

    def _add_seats(self):
        if self.alive:
            self._leader.add_seats(self._key, self.plan.workers)
            self.slots = self._leader.seats[self._key].slots

    def _beat(self):
        if self.alive:
            self._report()
            self._clock.after(self._leader.run.scenario.report_s, self._beat)

    def _report(self):
        if not self.alive:
            return
        if self.lender.should_ask_scheduler(self._clock.now):
            stopping = self._stopping
            self._clock.after(self.plan.answer_s, lambda: self._answer(stopping))
        report = e.FromJob(self.lender.report(self._clock.now))
        self._leader._send(self.lender, lambda: self._leader._post(report))

    def _answer(self, stopping):
        self.lender.on_job_answer(stopping, None, self._clock.now)
        self._report()

    def on_order(self, order):
        before = (
            self.lender.report(self._clock.now),
            self.lender.job_status and self.lender.job_status.ask_at,
        )
        self.lender.on_order(order, self._clock.now)
        after = (
            self.lender.report(self._clock.now),
            self.lender.job_status and self.lender.job_status.ask_at,
        )
        if self.lender.leave:
            self._die()
        elif after != before:
            self._report()

    def _preempt(self):
        self._stopping = Reason.PREEMPTED
        for worker in self._leader.workers_of(self._key):
            worker.signal_program()

    def _signal(self):
        signal = self.plan.signal

        def soon(action):
            skew_s = self._leader.rng.uniform(0, LONGEST_SKEW_S) * signal.reaches_workers
            self._clock.after(skew_s, action)

        def arrive():
            self.lender.on_signal(signal.number, self._clock.now, self._clock.now)
            self._report()

        self._stopping = self._stopping or signal.reason
        soon(arrive)
        for worker in self._leader.workers_of(self._key) if signal.reaches_workers else ():
            soon(worker.signal_program)
            soon(worker.signal)
        if signal.number not in WARNINGS:
            self._clock.after(TERM_GRACE_S, self._die)

    def _die(self):
        """The kill may reach a program or a worker first, whose last words then get out."""
        if not self.alive:
            return
        self.alive = False
        self.left_at = self._clock.now
        leader = self._leader
        for worker in leader.workers_of(self._key):
            if leader.rng.random() < 0.3:
                worker.signal_program()
            if leader.rng.random() < 0.3:
                leader.end_worker(worker, -SIGKILL, lost=True)
            leader._stop(worker)
        self._clock.after(self.plan.noticed_after_s, lambda: leader.remove_seats(self._key))
