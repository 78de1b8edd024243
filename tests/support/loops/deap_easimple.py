"""DEAP eaSimple through map; no seed, no main guard."""

import random

import hpcrun
from deap import algorithms, base, creator, tools
from witness import witness

creator.create("Cost", base.Fitness, weights=(-1.0,))
creator.create("Genome", list, fitness=creator.Cost)


def evaluate(g):
    cost = sum((x - i / 10) ** 2 for i, x in enumerate(g)) + random.gauss(
        0, 0.01
    )  # noisy on purpose
    witness(list(g), 0.03)
    return (cost,)


tb = base.Toolbox()
tb.register("map", hpcrun.map)
tb.register("evaluate", evaluate)
tb.register("mate", tools.cxBlend, alpha=0.3)
tb.register("mutate", tools.mutGaussian, mu=0, sigma=0.3, indpb=0.3)
tb.register("select", tools.selTournament, tournsize=3)
pop = [creator.Genome(random.uniform(-2, 2) for _ in range(10)) for _ in range(20)]
hof = tools.HallOfFame(1)
algorithms.eaSimple(pop, tb, 0.6, 0.4, 8, halloffame=hof, verbose=False)
print("RESULT", repr((hof[0].fitness.values, list(hof[0]))))
