"""A DEAP genetic algorithm for OneMax. One line is for hpcrun."""

import random

from deap import algorithms, base, creator, tools

import hpcrun

creator.create("Fitness", base.Fitness, weights=(1.0,))
creator.create("Individual", list, fitness=creator.Fitness)

toolbox = base.Toolbox()
toolbox.register("map", hpcrun.map)  # this one
toolbox.register("evaluate", lambda bits: (sum(bits),))
toolbox.register("mate", tools.cxTwoPoint)
toolbox.register("mutate", tools.mutFlipBit, indpb=0.05)
toolbox.register("select", tools.selTournament, tournsize=3)

population = [creator.Individual(random.randint(0, 1) for _ in range(30)) for _ in range(40)]
best = tools.HallOfFame(1)
settings = {"cxpb": 0.6, "mutpb": 0.3, "ngen": 20}
algorithms.eaSimple(population, toolbox, halloffame=best, verbose=False, **settings)
print("RESULT", best[0].fitness.values[0], "".join(map(str, best[0])))
