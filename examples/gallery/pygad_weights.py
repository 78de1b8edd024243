"""PyGAD: a genetic algorithm with `parallel_processing`."""

import numpy as np
import pygad

INPUTS = np.array([3.0, -1.0, 2.5])


def fitness(search, solution, index):
    return -abs(solution @ INPUTS - 10)


if __name__ == "__main__":
    search = pygad.GA(
        num_generations=5,
        num_parents_mating=4,
        sol_per_pop=10,
        num_genes=3,
        mutation_num_genes=1,
        fitness_func=fitness,
        parallel_processing=["process", 2],
        random_seed=1,
    )
    search.run()
    print("best", search.best_solution()[1])
