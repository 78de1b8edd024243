"""A small evolution strategy that needs nothing but hpcrun.

hpcrun start examples/evolve.py --dir runs/evolve -- 12
"""

import random
import sys
import time

import hpcrun

GENERATIONS = int(sys.argv[1]) if len(sys.argv) > 1 else 12


def evaluate(genome):
    time.sleep(0.1)  # stands for the simulation
    return sum(gene**2 for gene in genome)


def mutate(genome):
    return [gene + random.gauss(0, 0.4) for gene in genome]


population = [[random.uniform(-5, 5) for _ in range(4)] for _ in range(16)]
generation, population, best = hpcrun.restore((0, population, None))
while generation < GENERATIONS:
    losses = hpcrun.map(evaluate, population)
    ranked = sorted(zip(losses, population, strict=True))
    best = ranked[0]
    generation += 1
    if not hpcrun.replaying():
        print(f"generation {generation}: best {best[0]:.4f}", flush=True)
    parents = [genome for _, genome in ranked[:4]]
    population = [mutate(random.choice(parents)) for _ in range(16)]
    hpcrun.checkpoint((generation, population, best))
print("RESULT", best)
