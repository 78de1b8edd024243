"""Truncated Monte Carlo Shapley values, sampled until their standard errors are small.

The game is an airport's: a group of airlines needs the longest runway that any of them needs.
"""

import json
from concurrent.futures import FIRST_COMPLETED, wait

import numpy as np

import hpcrun

RUNWAYS = np.array([1.0, 2.0, 4.0, 7.0, 8.0])
WORKERS = 4
TOLERANCE = 0.08


def value(group):
    return RUNWAYS[group].max(initial=0.0)


def marginals(order):
    gains = np.zeros(len(order))
    before = 0.0
    for size, player in enumerate(order, 1):
        if value(order) - before < 1e-9:  # truncation: the rest can add nothing
            break
        now = value(order[:size])
        gains[player] = now - before
        before = now
    return gains


def standard_errors(samples):
    return np.std(samples, axis=0, ddof=1) / np.sqrt(len(samples))


samples = []
pending = set()
with hpcrun.Executor(WORKERS) as executor:
    while len(samples) < 30 or standard_errors(samples).max() > TOLERANCE:
        while len(pending) < 2 * WORKERS:
            pending.add(executor.submit(marginals, np.random.permutation(len(RUNWAYS))))
        done, pending = wait(pending, return_when=FIRST_COMPLETED)
        samples += [future.result() for future in done]
    executor.shutdown(cancel_futures=True)
print("RESULT", json.dumps(np.mean(samples, axis=0).tolist()))
