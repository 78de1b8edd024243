"""What an attempt with `--join` decides about the jobs that lend it their workers."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from hpcrun.ipc.joining import LEADERS_KEY, JobOrder, JobReport, Leave, NodeSlots
from hpcrun.model import records as r
from hpcrun.model.resources import Need
from hpcrun.planning.allocator import Allocator
from hpcrun.planning.growth import Demand
from hpcrun.planning.planner import Planner
from hpcrun.supervisor.core.attribution import HOLD_S, SignalAttribution
from hpcrun.supervisor.core.cluster import Cluster, Place, WorkingJob
from hpcrun.supervisor.core.dispatcher import Dispatcher
from hpcrun.supervisor.core.evaluations import Evaluations
from hpcrun.supervisor.core.instructions import Instruct, Recorder, Say

SILENT_S = 30.0  # a job that has not reported for this long is taken to be gone
# A job's report and its tries' outcomes come by different ways. One may lag by this much.
_OVERTAKING_S = 2.0
_COSTLY_SHARE = 0.1  # of the core-time; a change of leader that loses more gets a warning


@dataclass(eq=False)
class _KnownLender:
    """What the leader knows of another job, beyond what its tries need."""

    job: WorkingJob
    report: JobReport  # its latest
    heard_at: float
    question: int = 0  # the number of the latest question whether it is being stopped
    asked_at: float | None = None  # when that question was asked; None once it is answered
    leave: Leave | None = None  # why it has been told to leave, once it has


class Leader:
    """Admits jobs, gives each its own drain, and tells each when to leave.

    An outcome that a signal could explain stands only on its job's word that none had come. So a
    job that vanishes leaves no error and no spoilt result behind.
    """

    def __init__(
        self,
        cluster: Cluster,
        dispatcher: Dispatcher,
        evaluations: Evaluations,
        recorder: Recorder,
        instruct: Instruct,
        warn: Callable[[str], None],
        own_name: str,
        idle_s: float,
        max_stalls: int,
    ) -> None:
        self._cluster = cluster
        self._dispatcher = dispatcher
        self._evaluations = evaluations
        self._recorder = recorder
        self._instruct = instruct
        self._warn = warn
        self._own_name = own_name
        self._idle_s = idle_s
        self._max_stalls = max_stalls
        self._fruitless_jobs = 0  # so many in a row had no use for the work that waits
        self._lenders: dict[str, _KnownLender] = {}  # by key, with those that have left
        self._node_slots: list[NodeSlots] = []
        self._places: dict[int, Place] = {}  # by the first slot of each
        self._counts_cores = False

    def on_slots(self, node_slots: list[NodeSlots]) -> None:
        own = self._cluster.own.number
        is_on_record = own in self._recorder.state.attempts[-1].jobs
        # Record the leader's own job here, since `_resize` never records one that has no workers.
        if not is_on_record:
            self._recorder.record(r.Joined(own, 0.0, self._own_name, size=0))
        self._node_slots = node_slots
        self._arrange()

    def on_report(self, report: JobReport, now: float) -> None:
        """Take in a lender's report of its deadline and signals. Its first report admits it."""
        lender = self._lenders.get(report.key) or self._admit(report, now)
        earlier = lender.report
        lender.report = report
        lender.heard_at = now
        job = lender.job
        if not lender.leave:
            job.jobs_cut_at = math.inf if report.cut_in_s is None else now + report.cut_in_s
            job.jobs_margin_s = report.margin_s
            job.planner.cut_at = job.cut_at
            if report.signals > earlier.signals:
                job.is_signalled = job.planner.closed = True
                job.attribution.on_signal(now + _OVERTAKING_S)
            if lender.asked_at is not None and report.answered == lender.question:
                # The job has had no signal up to the question, but one may have been on its way.
                job.attribution.on_job_answer(lender.asked_at - HOLD_S, report.is_stopped, now)
                lender.asked_at = None
        self._send_order(lender)  # a job that hears nothing takes its leader to be gone

    def count_cores(self) -> int:
        """Count each job's size in cores from here on, not in slots. Returns all jobs' cores."""
        self._counts_cores = True
        self._arrange()
        return sum(place.allocator.cores for place in self._cluster.places)

    def credit_stall(self, seconds: float) -> None:
        """Leave out of each lender's silence the seconds in which the supervisor could not run."""
        for lender in self._lenders.values():
            lender.heard_at += seconds

    def check_clocks(self, now: float) -> None:
        if self._cluster.own.planner.tries_here:
            self._cluster.own.worked_at = now
        if not self._cluster.own.planner.has_waiting:
            self._fruitless_jobs = 0
        for lender in self._lenders.values():
            if not lender.leave:
                self._check(lender, now)

    def _check(self, lender: _KnownLender, now: float) -> None:
        """Ask, cut or dismiss one lender, as its clocks demand."""
        job = lender.job
        planner = job.planner
        planner.cut_at = job.cut_at
        planner.closed |= job.has_stopped_a_program or self._cluster.own.planner.closed
        if planner.tries_here:
            job.worked_at = now
        if now > lender.heard_at + SILENT_S:
            self._dismiss(lender, Leave.LOST, now)
            return
        if lender.asked_at is None and job.attribution.wants_job_answer(now):
            lender.question += 1
            lender.asked_at = now
            self._send_order(lender)
        if not job.ends_with_attempt and (now >= job.cut_at or planner.should_give_up(now)):
            planner.closed = True
            self._dispatcher.cut_all(now, let_programs_save=now < job.cut_at, of_job=job)
        if planner.tries_here or self._dispatcher.is_busy_in(job):
            return
        if why := self._why_to_leave(job, lender.report, now):
            self._dismiss(lender, why, now)

    def _why_to_leave(self, job: WorkingJob, report: JobReport, now: float) -> Leave | None:
        """Why a job that runs nothing is to leave, or None if it is to stay."""
        if job.is_signalled:
            return Leave.STOPPED
        if self._cluster.own.planner.closed:  # the leader drains; the job awaits the next one
            return Leave.OUT_OF_TIME if now >= job.jobs_cut_at else None
        has_had_its_chance = bool(job.places) and job.planner.is_out_of_time(now)
        if not job.ends_with_attempt and (job.planner.closed or has_had_its_chance):
            has_run_nothing = has_had_its_chance and not job.planner.has_started_any
            return Leave.UNFIT if has_run_nothing else Leave.OUT_OF_TIME
        # A job with no workers is never idle: it is waiting to lead.
        if now <= job.worked_at + self._idle_s or not report.has_workers:
            return None
        is_too_small = job.planner.need_that_fails(self._cluster.fits) is not None
        return Leave.UNFIT if is_too_small and not job.planner.has_started_any else Leave.IDLE

    def is_stuck(self, now: float) -> bool:
        """Whether the attempt should end, and not wait for another job.

        Call it while nothing runs and work waits.
        """
        own = self._cluster.own
        jobs = [job for job in self._cluster.jobs if job.places] or [own]
        if self._has_tried_enough_jobs and jobs == [own]:
            return True
        if all(job.ends_with_attempt and job.planner.is_out_of_time(now) for job in jobs):
            return True
        if not own.places or any(now <= job.worked_at + self._idle_s for job in jobs):
            return False
        if need := own.planner.need_that_fails(self._cluster.fits):
            self._warn(_why_unfit(need))
        return True

    @property
    def _has_tried_enough_jobs(self) -> bool:
        """Whether so many jobs in a row could run nothing that no more are to be asked for.

        Without this, a leader that lasts would never give up, and would submit jobs for ever.
        """
        return self._fruitless_jobs >= self._max_stalls

    def demand(self, now: float) -> Demand:
        """The waiting work and the present jobs, which decide whether to submit another job."""
        planner = self._cluster.own.planner
        waiting = 0 if self._has_tried_enough_jobs else planner.waiting_cores
        work_s = planner.work_left_s()
        if work_s is None:  # none has finished, so each takes at least as long as one has had
            longest_s = max((one.worked_s(now) for one in planner.tries.values()), default=0)
            work_s = waiting * longest_s
        jobs = self._recorder.state.attempts[-1].jobs.values()
        present = [job for job in jobs if job.left is None]
        own_size = next((job.size for job in jobs if job.name == self._own_name), 0)
        largest_size = max((job.size for job in jobs), default=1)
        return Demand(
            waiting=waiting,
            work_s=work_s,
            capacity=sum(job.size for job in present),
            job_size=own_size or largest_size,  # a leader may have no workers
            present=frozenset(job.name for job in present),
            have_joined=frozenset(job.name for job in jobs),
        )

    def on_suspending(self, now: float) -> None:
        """The attempt is suspending, so dismiss the lenders whose own end is near too.

        Otherwise each would take over as the leader, only to leave.
        """
        for lender in self._lenders.values():
            job = lender.job
            job.planner.cut_at = job.jobs_cut_at
            if not lender.leave and job.planner.is_out_of_time(now):
                self._dismiss(lender, Leave.OUT_OF_TIME, now)

    def is_change_costly(self, now: float) -> bool:
        """Whether the change of leader is costly, since it drains the lenders that remain.

        It is if the core-time that they have lost is over a tenth of all the attempt's core-time.
        """
        summaries = self._recorder.state.attempts[-1].jobs
        lost_s = 0.0
        for job in self._cluster.jobs:
            if job.number and (summary := summaries.get(job.number)):
                lost_s += summary.charged_s(now) - summary.useful_s - job.planner.unneeded_s(now)
        return lost_s > _COSTLY_SHARE * sum(one.charged_s(now) for one in summaries.values())

    def _admit(self, report: JobReport, now: float) -> _KnownLender:
        own = self._cluster.own
        began = max(0.0, now - report.age_s)
        planner = Planner(own.planner.mode, 0, workload=own.planner.workload, began=began)
        attribution = SignalAttribution(scheduler_explains_signals=True)
        job = WorkingJob(
            len(self._lenders) + 1, planner, attribution, own.attempts_stop, worked_at=now
        )
        if report.cut_in_s is not None:
            job.jobs_cut_at = now + report.cut_in_s
        lender = self._lenders[report.key] = _KnownLender(job, report._replace(signals=0), now)
        self._cluster.jobs.append(job)
        self._arrange()
        return lender

    def _dismiss(self, lender: _KnownLender, why: Leave, now: float) -> None:
        """Cut a lender's tries, take it out of the cluster, and tell it to leave."""
        job = lender.job
        lender.leave = why
        job.planner.closed = True
        self._dispatcher.cut_all(now, of_job=job)
        job.attribution.on_job_gone()
        self._evaluations.release_held(job, now)
        if why is Leave.UNFIT:
            self._fruitless_jobs += 1
            self._warn(_why_unfit(job.planner.need_that_fails(self._cluster.fits)))
        elif job.planner.has_started_any:
            self._fruitless_jobs = 0
        self._cluster.jobs.remove(job)
        job.planner.workload.planners.remove(job.planner)
        self._arrange()
        left_at = min(now, lender.heard_at) if why is Leave.LOST else now
        reason = lender.report.stop_reason or why.value
        self._recorder.record(r.Left(job.number, r.stamp(left_at), reason))
        self._instruct(Say(f"{lender.report.name.capitalize()} has left ({reason})."))
        self._send_order(lender)

    def _send_order(self, lender: _KnownLender) -> None:
        self._instruct(JobOrder(lender.report.key, lender.question, lender.leave))

    def _arrange(self) -> None:
        """Make the cluster's places from the slots of the jobs that have reported, and not left."""
        cluster = self._cluster
        jobs = {key: lender.job for key, lender in self._lenders.items() if not lender.leave}
        jobs[LEADERS_KEY] = cluster.own
        for job in cluster.jobs:
            job.places = []
        earlier, self._places = self._places, {}
        for on_node in self._node_slots:
            if on_node.key in jobs:
                job = jobs[on_node.key]
                first = on_node.slots[0]
                new = Place(job, Allocator([on_node.node]), on_node.slots)
                job.places.append(self._places.setdefault(first, earlier.get(first, new)))
        cluster.sort()
        self._dispatcher.slots.numbers = [
            number for place in cluster.places for number in place.numbers
        ]
        for key, job in jobs.items():
            name = self._own_name if key == LEADERS_KEY else self._lenders[key].report.name
            self._resize(job, name)

    def _resize(self, job: WorkingJob, name: str) -> None:
        """If a job has slots and its size has changed, tell its planner and the journal."""
        size = sum(
            place.allocator.cores if self._counts_cores else len(place.numbers)
            for place in job.places
        )
        if not size or size == job.planner.workers:
            return
        if not job.planner.workers and job.number:
            self._instruct(Say(f"{name.capitalize()} has joined."))
        job.planner.resize(size)
        self._recorder.record(r.Joined(job.number, r.stamp(job.planner.began), name, size))


def _why_unfit(need: Need | None) -> str:
    if need:
        return f"An evaluation needs {need}, which none of the run's jobs has held."
    return (
        "A job has had too little time for any of the evaluations that wait. Ask for more, or have "
        "them save as they go (in Python, with hpcrun.loop)."
    )
