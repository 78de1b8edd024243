"""An ordinary script, with nothing of hpcrun in it: which cooling rate finds the shortest tour of 30 cities?"""

import math
import multiprocessing
import random
import time

CITIES = [(math.sin(n * 12.9) * 100, math.cos(n * 7.3) * 100) for n in range(30)]


def length(tour):
    return sum(math.dist(a, b) for a, b in zip(tour, tour[1:] + tour[:1], strict=True))


def anneal(settings):
    rng, tour, heat = random.Random(settings["seed"]), list(CITIES), 100.0
    for _ in range(3000):
        first, last = sorted(rng.sample(range(len(tour)), 2))
        other = tour[:first] + tour[first:last][::-1] + tour[last:]
        if length(other) - length(tour) < -heat * math.log(1 - rng.random()):
            tour = other
        heat *= settings["cooling"]
    time.sleep(0.3)  # stands for an hour of work
    return round(length(tour), 1)


if __name__ == "__main__":
    grid = [{"cooling": cooling, "seed": seed} for cooling in (0.9, 0.99, 0.998, 0.9995) for seed in range(8)]
    with multiprocessing.Pool() as pool:
        lengths = pool.map(anneal, grid)
    print("shortest", min(lengths), "mean", round(sum(lengths) / len(lengths), 1))
