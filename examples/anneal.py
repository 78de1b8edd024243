"""Which cooling rate finds the shortest tour of 30 cities? This script has nothing of hpcrun.

anneal.py [SECONDS_A_SETTING]

With HANG=1 the last setting never ends, so that the tutorial's kill cannot come too late.
"""

import math
import multiprocessing
import os
import random
import sys
import time

PAUSE_S = float(sys.argv[1]) if len(sys.argv) > 1 else 0.3
CITIES = [(math.sin(n * 12.9) * 100, math.cos(n * 7.3) * 100) for n in range(30)]


def length(tour):
    return sum(math.dist(a, b) for a, b in zip(tour, tour[1:] + tour[:1], strict=True))


def anneal(settings):
    rng = random.Random(settings["seed"])
    tour = list(CITIES)
    heat = 100.0
    for _ in range(3000):
        first, last = sorted(rng.sample(range(len(tour)), 2))
        other = tour[:first] + tour[first:last][::-1] + tour[last:]
        if length(other) - length(tour) < -heat * math.log(1 - rng.random()):
            tour = other
        heat *= settings["cooling"]
    time.sleep(PAUSE_S)  # stands for an hour of work
    while os.environ.get("HANG") and settings == {"cooling": 0.9995, "seed": 7}:
        time.sleep(1)
    return round(length(tour), 1)


if __name__ == "__main__":
    rates = (0.9, 0.99, 0.998, 0.9995)
    grid = [{"cooling": rate, "seed": seed} for rate in rates for seed in range(8)]
    with multiprocessing.Pool() as pool:
        lengths = pool.map(anneal, grid)
    print("shortest", min(lengths), "mean", round(sum(lengths) / len(lengths), 1))
