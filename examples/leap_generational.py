"""LEAP's generational EA, with an operator that evaluates a whole generation through hpcrun."""

from leap_ec import Representation, ops
from leap_ec.algorithm import generational_ea
from leap_ec.problem import FunctionProblem
from leap_ec.real_rep.initializers import create_real_vector
from leap_ec.real_rep.ops import mutate_gaussian

import hpcrun


def bowl(genome):
    return sum(genome**2)


def evaluate_all(population):
    fitnesses = hpcrun.map(lambda one: one.evaluate(), population)
    for individual, fitness in zip(population, fitnesses, strict=True):
        individual.fitness = fitness
    return population


population = generational_ea(
    max_generations=15,
    pop_size=16,
    problem=FunctionProblem(bowl, maximize=False),
    representation=Representation(initialize=create_real_vector([(-3, 3)] * 4)),
    init_evaluate=evaluate_all,
    pipeline=[
        ops.tournament_selection,
        ops.clone,
        mutate_gaussian(std=0.3, expected_num_mutations=2),
        ops.pool(size=16),
        evaluate_all,
    ],
)
print("RESULT", max(population).fitness)
