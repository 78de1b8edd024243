"""DEAP: a genetic algorithm whose toolbox maps with a process pool."""

import multiprocessing
import random

from deap import algorithms, base, creator, tools

creator.create("Fitness", base.Fitness, weights=(1.0,))
creator.create("Individual", list, fitness=creator.Fitness)


def count_ones(individual):
    return (sum(individual),)


toolbox = base.Toolbox()
toolbox.register("bit", random.randint, 0, 1)
toolbox.register("individual", tools.initRepeat, creator.Individual, toolbox.bit, 30)
toolbox.register("evaluate", count_ones)
toolbox.register("mate", tools.cxTwoPoint)
toolbox.register("mutate", tools.mutFlipBit, indpb=0.05)
toolbox.register("select", tools.selTournament, tournsize=3)

if __name__ == "__main__":
    random.seed(1)
    population = [toolbox.individual() for _ in range(20)]
    best = tools.HallOfFame(1)
    with multiprocessing.Pool(2) as pool:
        toolbox.register("map", pool.map)
        algorithms.eaSimple(population, toolbox, 0.5, 0.2, ngen=6, halloffame=best)
    print("best", best[0].fitness.values, best[0])
