"""What a simulated run consists of, and a generator of such runs."""

import math
import random
from dataclasses import dataclass, field
from signal import SIGINT, SIGTERM, SIGUSR1, Signals

from hpcrun.ipc.messages import LimitReached, StorageFailed
from hpcrun.model.endings import Reason
from hpcrun.model.resources import Need, Node
from hpcrun.model.settings import Options, Settings

FAULTY_ATTEMPTS = 4  # the later ones have no faults and no limit, so every run can end
LONGEST_SKEW_S = 0.4  # between the signals of one stop; hpcrun allows for half a second


@dataclass
class Work:
    """One evaluation, as it behaves in a worker."""

    seconds: float
    function: str = "plain"  # or "checkpoints", "polls", "program", or "children", which runs a solver with a penalty
    interval_s: float = math.inf  # between its checkpoints, or its questions whether to stop
    has_folder: bool = False  # of a program
    fault: str | None = None  # "raises", "crashes" or "hangs"
    faults: int = 0  # how many of its tries that get that far have the fault
    reports: bool = False
    cost: float | None = None
    preview: object = None
    need: Need | None = None


@dataclass
class Call:
    """One `map`, or one use of an executor."""

    work: list[Work]
    limit: int | None = None
    stays_open: bool = False  # its idle workers are in the way of the next call's
    cancel_after_s: float | None = None
    cancel_running: bool = False
    is_recorded: bool = False  # the script runs the work itself, one call after another


@dataclass
class JobSignal:
    """A stop signal for the job. Each process that it reaches gets it at its own time within the skew."""

    at: float
    number: Signals
    reaches_workers: bool = False
    kills_script: bool = False  # as when a library has put back the default action
    reason: Reason | None = None


@dataclass
class JobPlan:
    """What happens to a job that joins an attempt, in that attempt's time."""

    workers: int
    starts_at: float = 0.0
    ends_at: float = math.inf  # its time limit
    has_scheduler: bool = True
    margin_s: float | None = None
    answer_s: float = 0.01
    workers_after_s: float = 0.0
    signal: JobSignal | None = None
    preempted_at: float = math.inf
    killed_at: float = math.inf
    noticed_after_s: float = 0.01  # from its end until its seats are taken away


@dataclass
class Conditions:
    """Of one attempt."""

    workers: int
    options: Options = field(default_factory=Options)
    job_limit_s: float | None = None  # None outside a job
    answer_s: float = 0.01  # that the scheduler takes
    workers_after_s: float = 0.0
    signals: list[JobSignal] = field(default_factory=list)
    preempted_at: float = math.inf  # in a job; only programs get a signal then
    stray_signals: list[float] = field(
        default_factory=list
    )  # the times at which one worker gets one
    stop_at: float = math.inf  # `hpcrun stop`
    kill_at: float = math.inf  # SIGKILL for everything
    losses: list[float] = field(default_factory=list)  # the times at which a worker is lost
    stalls: list[tuple[float, float]] = field(
        default_factory=list
    )  # when the supervisor freezes, and how long
    skips_unfinished: bool = False
    fails_at: float = math.inf  # a worker meets the `failure`
    failure: type = StorageFailed
    jobs: list[JobPlan] = field(default_factory=list)  # with the option `join`
    kill_takes_s: float = 0.0  # until a worker that is killed is gone
    nodes: list[Node] = field(default_factory=lambda: [Node(2, ["0"]), Node(3, [])])


@dataclass
class Scenario:
    calls: list[Call]
    settings: Settings
    attempts: list[Conditions]  # the last one repeats
    seed: int = 0
    tick_s: float = 0.1
    report_s: float = 1.0
    idle_s: float = 5.0
    latency_s: float = 0.002  # the most that a message takes

    def __post_init__(self):
        self.work = [work for call in self.calls for work in call.work]


def draw(seed):
    rng = random.Random(seed)
    timeout_s = rng.choice([None, None, 3.0])  # longer than any work, and shorter than a stall
    calls = [_call(rng, timeout_s) for _ in range(rng.randint(1, 3))]
    settings = Settings(
        drain=rng.choice(["auto", "auto", "off", "strict"]),
        timeout_s=timeout_s,
        retries=rng.choice([0, 0, 1]),
        max_errors=rng.choice([None] * 5 + [2]),
        isolate=rng.random() < 0.1,
        stop_rules=["loss>0.8"] * (rng.random() < 0.3),
    )
    span_s = 0.1 + sum(work.seconds for call in calls for work in call.work) / 3
    attempts = [_conditions(rng, span_s) for _ in range(rng.randint(1, FAULTY_ATTEMPTS))]
    if rng.random() < 0.15:  # sizes are mixed from one of the calls on
        for work in rng.choice(calls).work:
            work.need = rng.choice([Need(), Need(2), Need(1, 1), Need(1, 0, 4), Need(3, 0, 1)])
    last_workers = rng.randint(1, 4)
    if rng.random() < 0.3:
        calls.append(_recorded_calls(rng))
    settings = settings._replace(retry_wait_s=rng.choice([0.0, 0.0, 0.7]))
    return Scenario(calls, settings, [*attempts, Conditions(last_workers)], seed)


def draw_with_jobs(seed):
    """As `draw`, with jobs that come and go in every attempt but the last."""
    scenario = draw(seed)
    rng = random.Random(f"jobs {seed}")
    span_s = 0.1 + sum(work.seconds for work in scenario.work) / 4
    for work in scenario.work:
        work.need = work.need and Need(min(2, work.need.cpus), work.need.gpus)
    for conditions in scenario.attempts[:-1]:
        conditions.jobs = [_job(rng, span_s) for _ in range(rng.randint(1, 4))]
        conditions.kill_takes_s = rng.choice([0.0, 0.05, 0.2])
        conditions.workers = rng.choice([0, 1, conditions.workers])
        conditions.options = conditions.options._replace(join=True, workers=conditions.workers)
        if not conditions.workers:  # such a leader waits for ever
            conditions.jobs.append(JobPlan(rng.randint(1, 2), rng.uniform(0, 2 * span_s)))
            conditions.stop_at = min(conditions.stop_at, 100.0)
    return scenario


def _job(rng, span_s):
    starts_at = rng.choice([0.0, rng.uniform(0, span_s)])

    def sometime(chance, least_s=0.0):
        return starts_at + least_s + rng.uniform(0, span_s) if rng.random() < chance else math.inf

    has_scheduler = rng.random() < 0.6
    reason = rng.choice([None, Reason.PREEMPTED, Reason.CANCELLED]) if has_scheduler else None
    number = rng.choice([SIGTERM, SIGTERM, SIGUSR1, SIGINT])
    return JobPlan(
        workers=rng.randint(1, 3),
        starts_at=starts_at,
        ends_at=sometime(0.5, least_s=1.5),
        has_scheduler=has_scheduler,
        answer_s=rng.choice([0.01, 0.01, 0.4, 3]),
        workers_after_s=rng.choice([0.0, 0.3]),
        signal=JobSignal(sometime(0.4), number, rng.random() < 0.6, reason=reason),
        preempted_at=sometime(0.2),
        killed_at=sometime(0.25),
        noticed_after_s=rng.choice([0.01, 1.0, 27.0]),
    )


def _call(rng, timeout_s):
    if (
        rng.random() < 0.3
    ):  # brief ones, which travel in batches, and a few that hold their batch up
        seconds = (
            rng.choice([0.0002] * 12 + [rng.uniform(0.045, 0.051), 0.3])
            for _ in range(rng.randint(20, 45))
        )
        work = [Work(each) for each in seconds]
    else:
        function = rng.choice(["plain", "checkpoints", "polls", "program", "program", "children"])
        mean_s, has_folder = rng.uniform(0.1, 1.5), rng.random() < 0.5
        work = [
            Work(
                mean_s * rng.uniform(0.3, 1.7),
                function,
                rng.uniform(0.15, 0.5),
                has_folder,
                reports=rng.random() < 0.3,
            )
            for _ in range(rng.randint(1, 6))
        ]
    for one in work:
        if rng.random() < 0.4 / len(work):
            one.fault, one.faults = (
                rng.choice(["raises", "crashes", *["hangs"] * bool(timeout_s)]),
                rng.randint(1, 2),
            )
    cancel_after_s = rng.uniform(0, 1.5 * work[0].seconds + 0.02) if rng.random() < 0.3 else None
    return Call(
        work, rng.choice([None, None, 1, 2]), rng.random() < 0.2, cancel_after_s, rng.random() < 0.6
    )


def _recorded_calls(rng):
    work = _call(rng, timeout_s=None).work
    for one in work:
        one.fault = one.fault and "raises"  # a crash would be the script's own
    return Call(work, is_recorded=True)


def _conditions(rng, span_s):
    def moment():
        return rng.uniform(0, span_s)

    def sometimes(chance, value, otherwise=None):
        return value if rng.random() < chance else otherwise

    signals = [
        JobSignal(
            at=moment(),
            number=rng.choice([SIGTERM, SIGTERM, SIGUSR1, SIGINT]),
            reaches_workers=rng.random() < 0.6,
            kills_script=rng.random() < 0.15,
            reason=rng.choice([None, Reason.PREEMPTED, Reason.CANCELLED]),
        )
        for _ in range(rng.choice([0, 0, 1, 1, 2]))
    ]
    return Conditions(
        workers=rng.randint(1, 4),
        options=Options(
            walltime_s=sometimes(0.35, 1.5 + moment()), grace_s=sometimes(0.7, rng.uniform(1, 4))
        ),
        job_limit_s=sometimes(0.3, 2 + moment()),
        answer_s=rng.choice([0.01, 0.01, 0.4, 40]),
        workers_after_s=sometimes(0.1, moment() / 4, 0.0),
        signals=signals,
        preempted_at=sometimes(0.3, moment(), math.inf),
        stray_signals=[moment()] * (rng.random() < 0.2),
        stop_at=sometimes(0.1, moment(), math.inf),
        kill_at=sometimes(0.25, moment(), math.inf),
        losses=[
            moment() for _ in range(rng.choice([0, 0, 0, 1, 2]))
        ],  # a third would rightly be an error
        stalls=[
            (moment(), rng.choice([0.03, 0.3, 1.0, 4.0])) for _ in range(rng.choice([0, 0, 1, 2]))
        ],
        skips_unfinished=rng.random() < 0.15,
        fails_at=sometimes(0.1, moment(), math.inf),
        failure=rng.choice([StorageFailed, LimitReached]),
    )
