"""Simulates allocations under the real drain policy, beside two simple rules.

python benchmarks/drain.py [SEEDS]
"""

import heapq
import math
import random
import statistics
import sys
import time
from typing import NamedTuple

from hpcrun.planning.deadline import Deadline
from hpcrun.planning.drain import Planner
from hpcrun.planning.sizes import Evaluation

MINUTE = 60.0
EVALUATIONS, WORKERS, ALLOCATION = 1500, 32, 240 * MINUTE
TICK = 0.25 * MINUTE  # the supervisor looks ten times a second; this is enough for a simulation

# Minutes for evaluation i.
WORKLOADS = {
    "normal 50 ± 3": lambda rng, i: rng.gauss(50, 3),
    "normal 70 ± 5": lambda rng, i: rng.gauss(70, 5),
    "normal 90 ± 5": lambda rng, i: rng.gauss(90, 5),
    "lognormal 30, sigma 0.5": lambda rng, i: min(200, 30 * rng.lognormvariate(0, 0.5)),
    "lognormal 20, sigma 1": lambda rng, i: min(200, 20 * rng.lognormvariate(0, 1)),
    "70% 10 ± 1, 30% 90 ± 5": lambda rng, i: rng.gauss(10, 1) if rng.random() < 0.7 else rng.gauss(90, 5),
    "drifting from 20 to 100": lambda rng, i: (20 + 80 * i / EVALUATIONS) * rng.lognormvariate(0, 0.07),
    "generations of 100, lognormal 20, sigma 0.5": lambda rng, i: min(200, 20 * rng.lognormvariate(0, 0.5)),
}


class Score(NamedTuple):
    share: float
    allocations: int


class MeanPlusTwoSd(Planner):
    """Starts, in order, only if the mean plus two deviations of all finished durations fits."""

    def __init__(self, workers, cut_at, finished):
        super().__init__("off", workers, cut_at)
        self.finished = finished

    def learn(self, now):
        pass

    def choose(self, now, full_pools=()):
        if (evaluation := super().choose(now)) and len(self.finished) > 1:
            mean = statistics.fmean(self.finished)
            deviation = math.sqrt(statistics.fmean((seconds - mean) ** 2 for seconds in self.finished))
            return evaluation if now + mean + 2 * deviation <= self.cut_at or (not self.tries and not now) else None
        return evaluation


def simulate(workload, seed, rule="auto", hint=None, checkpoint_s=None, allocation=ALLOCATION):
    """`hint` is "cost" or "field", good to 10%. Every rule keeps the same margin."""
    rng = random.Random(seed)
    needs = [WORKLOADS[workload](rng, i) * MINUTE for i in range(EVALUATIONS)]
    evaluations = []
    for id, seconds in enumerate(needs):
        guess = seconds * rng.lognormvariate(0, 0.1)
        preview = {"rate": rng.random(), "kind": rng.choice("abc")} | ({"mesh": guess} if hint == "field" else {})
        evaluations.append(Evaluation(id, cost=guess if hint == "cost" else None, preview=preview))
    batch = 100 if workload.startswith("generations") else EVALUATIONS
    run = Run(needs, [evaluations[at : at + batch] for at in range(0, EVALUATIONS, batch)], checkpoint_s)
    charged = allocations = 0
    while run.batches or run.open:
        cut_at = Deadline(allocation).cut_at
        planner = MeanPlusTwoSd(WORKERS, cut_at, run.seconds) if rule == "2sd" else Planner(rule, WORKERS, cut_at)
        charged += WORKERS * run.attempt(planner)
        allocations += 1
    return Score(sum(needs) / charged, allocations)


class Run:
    def __init__(self, needs, batches, checkpoint_s):
        self.needs, self.batches, self.checkpoint_s = needs, batches, checkpoint_s
        self.open, self.finished, self.seconds, self.paces = {}, [], [], {}

    def attempt(self, planner):
        """Does what the supervisor does, and returns how long the allocation was held."""
        planner.paces = self.paces
        for evaluation in self.finished:
            planner.durations[evaluation.kind].add(evaluation, self.needs[evaluation.id])
        for evaluation in self.open.values():
            planner.add(evaluation)
        now, learn_at, events, saved = 0.0, 0.0, [], {}

        def schedule(evaluation):
            left = self.needs[evaluation.id] - saved[evaluation.id]
            heapq.heappush(events, (now + min(left, self.checkpoint_s or left), evaluation.id))

        while now < planner.cut_at:
            if not self.open and self.batches:
                self.open = {evaluation.id: evaluation for evaluation in self.batches.pop(0)}
                for evaluation in self.open.values():
                    planner.add(evaluation)
            if planner.mode != "off" and (now >= learn_at or len(self.finished) < 32):
                learn_at = now + MINUTE  # as for TICK
                planner.learn(now)
            while len(planner.tries) < WORKERS and (evaluation := planner.choose(now)):
                planner.start(evaluation, now)
                saved[evaluation.id] = evaluation.banked_s
                schedule(evaluation)
            if not events or planner.should_give_up(now):
                break
            now = min(events[0][0], now + TICK, planner.cut_at)
            while events and events[0][0] <= now:
                evaluation = self.open[heapq.heappop(events)[1]]
                saved[evaluation.id] = planner.tries[evaluation.id].worked_s(now)
                if saved[evaluation.id] >= self.needs[evaluation.id] - 1e-6:
                    planner.end(evaluation.id, now, finished=True)
                    self.finished.append(self.open.pop(evaluation.id))
                    self.seconds.append(self.needs[evaluation.id])
                elif planner.should_pause(evaluation.id, now, 0.0, pause_at_once=False):
                    planner.end(evaluation.id, now, finished=False)
                    evaluation.banked_s = evaluation.at_least_s = saved[evaluation.id]
                    planner.add(evaluation)
                else:
                    schedule(evaluation)
        for id, running in planner.tries.items():
            running.evaluation.at_least_s = max(running.evaluation.at_least_s, running.worked_s(now))
            running.evaluation.banked_s = saved[id]
        return now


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
    return {name: Score(*map(statistics.fmean, zip(*each, strict=True))) for name, each in runs.items()}


def decision_times():
    """Seconds to choose an evaluation, to judge whether to give up, and to update the estimates, near the end."""
    rng, planner = random.Random(0), Planner("auto", 1000, 1000.0)
    for id in range(101_600):
        planner.add(Evaluation(id, cost=rng.lognormvariate(0, 0.5)))
    for count in range(1600):
        planner.start(evaluation := planner.choose(0.0), 0.0 if count < 600 else rng.uniform(700, 900))
        if count < 600:
            planner.end(evaluation.id, 100 * evaluation.cost * rng.lognormvariate(0, 0.2), finished=True)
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
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
    print("| Minutes |", " | ".join(COLUMNS), "|\n" + "|---" * (len(COLUMNS) + 1) + "|")
    for workload in WORKLOADS:
        cells = (f"{share:.3f} ({count:.1f})" for share, count in scores(workload, seeds).values())
        print("|", workload, "|", " | ".join(cells), "|", flush=True)
    print(", ".join(f"{name}: {1000 * seconds:.2f} ms" for name, seconds in decision_times().items()))
