"""Simulates allocations under the real core, with its drain policy and with two simple rules.

python benchmarks/drain.py [SEEDS]
"""

import functools
import math
import multiprocessing
import random
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

from hpcrun.model.settings import Options, Settings
from hpcrun.planning.evaluation import Evaluation
from hpcrun.planning.planner import Planner

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from simulator.run import Run
from simulator.scenario import Call, Conditions, Scenario, Work

MINUTE = 60.0
EVALUATIONS, WORKERS, ALLOCATION = 1500, 32, 240 * MINUTE
TICK = 0.25 * MINUTE  # the supervisor looks ten times a second; this is enough for a simulation
FIRST_SEED = 100  # the policy was tuned on seeds below 15

# Minutes for evaluation i.
WORKLOADS = {
    "normal 50 ± 3": lambda rng, i: rng.gauss(50, 3),
    "normal 70 ± 5": lambda rng, i: rng.gauss(70, 5),
    "normal 90 ± 5": lambda rng, i: rng.gauss(90, 5),
    "lognormal 30, sigma 0.5": lambda rng, i: min(200, 30 * rng.lognormvariate(0, 0.5)),
    "lognormal 20, sigma 1": lambda rng, i: min(200, 20 * rng.lognormvariate(0, 1)),
    "70% 10 ± 1, 30% 90 ± 5": lambda rng, i: (
        rng.gauss(10, 1) if rng.random() < 0.7 else rng.gauss(90, 5)
    ),
    "drifting from 20 to 100": lambda rng, i: (
        (20 + 80 * i / EVALUATIONS) * rng.lognormvariate(0, 0.07)
    ),
    "generations of 100, lognormal 20, sigma 0.5": lambda rng, i: min(
        200, 20 * rng.lognormvariate(0, 0.5)
    ),
}
STRAGGLERS = {
    "2 ± 0.2, and 180 for one in a hundred": lambda rng, i: (
        180 if i % 100 == 99 else rng.gauss(2, 0.2)
    ),
}


class Score(NamedTuple):
    share: float
    allocations: int


class MeanPlusTwoSd(Planner):
    """Starts, in order, only if the mean plus two deviations of all finished durations fits."""

    def __init__(self, workers, finished):
        super().__init__("off", workers)
        self.finished = finished

    def learn(self, now):
        pass

    def end(self, id, now, finished, stopped_early=False):
        self.finished += [self.tries[id].worked_s(now)] * finished
        super().end(id, now, finished, stopped_early)

    def choose(self, now, full_pools=(), allocator=None):
        if (evaluation := super().choose(now)) and len(self.finished) > 1:
            mean = statistics.fmean(self.finished)
            deviation = math.sqrt(
                statistics.fmean((seconds - mean) ** 2 for seconds in self.finished)
            )
            return (
                evaluation
                if now + mean + 2 * deviation <= self.cut_at or not self._starts
                else None
            )
        return evaluation


def scenario_for(workload, seed, rule="auto", hint=None, checkpoint_s=None, allocation=ALLOCATION):
    """`hint` is "cost" or "field", good to 10%. Every rule keeps the same margin."""
    rng = random.Random(seed)
    needs = [(WORKLOADS | STRAGGLERS)[workload](rng, i) * MINUTE for i in range(EVALUATIONS)]
    work = []
    for seconds in needs:
        guess = seconds * rng.lognormvariate(0, 0.1)
        preview = {"rate": rng.random(), "kind": rng.choice("abc")} | (
            {"mesh": guess} if hint == "field" else {}
        )
        how = ("checkpoints", checkpoint_s) if checkpoint_s else ()
        work.append(Work(seconds, *how, cost=guess if hint == "cost" else None, preview=preview))
    size = 100 if workload.startswith("generations") else EVALUATIONS
    calls = [Call(work[at : at + size]) for at in range(0, EVALUATIONS, size)]
    settings = Settings(drain="off" if rule == "2sd" else rule)
    return Scenario(
        calls, settings, [Conditions(WORKERS, Options(walltime_s=allocation))], seed, TICK
    )


def simulate(workload, seed, rule="auto", **how):
    scenario = scenario_for(workload, seed, rule, **how)
    finished = []
    planner = (lambda mode, workers: MeanPlusTwoSd(workers, finished)) if rule == "2sd" else Planner
    run = Run(scenario, watched=False, make_planner=planner).play()
    return Score(
        sum(work.seconds for work in scenario.work) / run.charged_s, len(run.state.attempts)
    )


COLUMNS = {
    "No drain": {"rule": "off"},
    "Mean + 2 sd": {"rule": "2sd"},
    "auto": {},
    "auto, cost": {"hint": "cost"},
    "auto, field": {"hint": "field"},
    "auto, checkpoints": {"checkpoint_s": 2 * MINUTE},
    "One allocation": {"rule": "off", "allocation": math.inf},
}


def scores(workload, seeds, columns=COLUMNS):
    runs = {name: [simulate(workload, seed, **COLUMNS[name]) for seed in seeds] for name in columns}
    return {
        name: Score(*map(statistics.fmean, zip(*each, strict=True))) for name, each in runs.items()
    }


def decision_times():
    """Seconds, near the end, to choose an evaluation, judge giving up, and update estimates."""
    rng, planner = random.Random(0), Planner("auto", 1000, 1000.0)
    for id in range(101_600):
        planner.add(Evaluation(id, cost=rng.lognormvariate(0, 0.5)))
    for count in range(1600):
        planner.start(
            evaluation := planner.choose(0.0), 0.0 if count < 600 else rng.uniform(700, 900)
        )
        if count < 600:
            planner.end(
                evaluation.id, 100 * evaluation.cost * rng.lognormvariate(0, 0.2), finished=True
            )
    calls = {"update": planner.learn, "choose": planner.choose, "give up": planner.should_give_up}
    times = {name: [] for name in calls}
    for step in range(200):
        planner.durations[""].add(evaluation, 100 * evaluation.cost)
        for name, call in calls.items():
            began = time.perf_counter()
            call(900.0 + 2 * (step % 45) if name != "update" else 900.0 + 2 * step)
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(each) for name, each in times.items()}


if __name__ == "__main__":
    seeds = range(FIRST_SEED, FIRST_SEED + (int(sys.argv[1]) if len(sys.argv) > 1 else 5))
    print("| Minutes |", " | ".join(COLUMNS), "|\n" + "|---" * (len(COLUMNS) + 1) + "|")
    with multiprocessing.Pool() as pool:
        for workload, row in zip(
            WORKLOADS, pool.imap(functools.partial(scores, seeds=seeds), WORKLOADS), strict=True
        ):
            cells = (f"{share:.3f} ({count:.1f})" for share, count in row.values())
            print("|", workload, "|", " | ".join(cells), "|", flush=True)
    print(
        ", ".join(f"{name}: {1000 * seconds:.2f} ms" for name, seconds in decision_times().items())
    )
