"""Draws in joblib's own workers, which are seeded from rules 3 on."""

import random

import hpcrun
from joblib import Parallel, delayed


def draws(_):
    return Parallel(n_jobs=2)(delayed(lambda: random.random())() for _ in range(3))


hpcrun.map(draws, [0, 1])
