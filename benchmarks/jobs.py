"""Simulates the workloads of drain.py on 8 jobs of 4 workers that join one run.

python benchmarks/jobs.py [SEEDS]
"""

import functools
import multiprocessing
import random
import statistics
import sys
from pathlib import Path

import drain

from hpcrun.ipc.joining import Leave
from hpcrun.model.endings import State
from hpcrun.model.settings import Options

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from simulator.jobs import SimulatedJob, SimulatedLeader
from simulator.run import Run
from simulator.scenario import Conditions, JobPlan

JOBS, WORKERS, IDLE_S, MARGIN_S = 8, 4, 180.0, 60.0


def job_from(start):
    return JobPlan(WORKERS, start, start + drain.ALLOCATION, has_scheduler=False, margin_s=MARGIN_S)


class Queue(SimulatedLeader):
    """A job that is out of time starts again at once, and one that was idle when work waits."""

    def play(self):
        self.unqueued = self.run.unqueued
        self._followed = set()
        self._look()
        super().play()

    def _look(self):
        for job in list(self.jobs.values()):
            if not job.alive and job not in self._followed:
                self._followed.add(job)
                if job.lender.leave is Leave.IDLE:
                    self.unqueued += 1
                else:
                    self._submit()
        waiting = self.core.planner.waiting
        has_no_job = not any(job.alive for job in self.jobs.values())
        wanted = min(self.unqueued, max(round(waiting / WORKERS), waiting and has_no_job))
        self.unqueued -= wanted
        for _ in range(wanted):
            self._submit()
        self.clock.after(drain.TICK, self._look)

    def _submit(self):
        key = str(len(self.jobs))
        self.jobs[key] = SimulatedJob(self, key, job_from(self.clock.now + drain.TICK))

    def charged_s(self):
        end = self.clock.now
        spans = (
            min(end, job.left_at or end) - min(end, job.plan.starts_at)
            for job in self.jobs.values()
        )
        return WORKERS * sum(spans)

    def later_jobs(self):
        """Those that the next leader finds, in its time."""
        now = self.clock.now
        plans = [
            job_from(0.0)
            for job in self.jobs.values()
            if not job.alive and job not in self._followed
        ]
        for job in self.jobs.values():
            if job.alive and job.lender.leave is None:
                plan = job_from(job.plan.starts_at - now)
                plan.starts_at, plan.ends_at = max(0.0, plan.starts_at), job.plan.ends_at - now
                plans.append(plan)
        return plans


def simulate(workload, seed, leaders_change, **how):
    scenario = drain.scenario_for(workload, seed, **how)
    scenario.report_s, scenario.idle_s = drain.TICK, IDLE_S
    run = Run(scenario, watched=False, leader=Queue)
    run.unqueued = 0
    rng = random.Random(seed)
    plans = [job_from(0.0), *(job_from(rng.uniform(0, drain.ALLOCATION)) for _ in range(JOBS - 1))]
    charged_s = 0.0
    while True:
        conditions = Conditions(0, Options(0, join=True), jobs=plans)
        if leaders_change:
            running = [plan for plan in plans if not plan.starts_at]
            leader = max(running, key=lambda plan: plan.ends_at)
            options = Options(WORKERS, leader.ends_at, margin_s=MARGIN_S, join=True)
            conditions = Conditions(
                WORKERS, options, jobs=[one for one in plans if one is not leader]
            )
        attempt = run.play_attempt(len(run.state.attempts) + 1, conditions)
        charged_s += attempt.charged_s() + conditions.workers * attempt.clock.now
        if run.state.attempts[-1].state is State.COMPLETE:
            return sum(work.seconds for work in scenario.work) / charged_s
        plans, run.unqueued = [*attempt.later_jobs(), job_from(0.0)], attempt.unqueued


COLUMNS = {
    "One job": lambda workload, seed: drain.simulate(workload, seed).share,
    "A lasting leader": functools.partial(simulate, leaders_change=False),
    "Leaders that change": functools.partial(simulate, leaders_change=True),
    "The same, with checkpoints": functools.partial(
        simulate, leaders_change=True, checkpoint_s=2 * drain.MINUTE
    ),
}


def row(workload, seeds):
    return [statistics.fmean(share(workload, seed) for seed in seeds) for share in COLUMNS.values()]


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 5
    seeds = range(drain.FIRST_SEED, drain.FIRST_SEED + count)
    workloads = [*drain.WORKLOADS, *drain.STRAGGLERS]
    print("| Minutes |", " | ".join(COLUMNS), "|\n" + "|---" * (len(COLUMNS) + 1) + "|")
    with multiprocessing.Pool() as pool:
        rows = pool.imap(functools.partial(row, seeds=seeds), workloads)
        for workload, shares in zip(workloads, rows, strict=True):
            print(
                "|", workload, "|", " | ".join(f"{share:.3f}" for share in shares), "|", flush=True
            )
