"""LEAP: a generational algorithm. Its own parallel operators use Dask, so one line maps."""

import random

import numpy as np
from leap_ec import Individual, ops
from leap_ec.decoder import IdentityDecoder
from leap_ec.problem import FunctionProblem
from leap_ec.real_rep.initializers import create_real_vector
from leap_ec.real_rep.ops import mutate_gaussian
from toolz import pipe

import hpcrun


def sphere(genome):
    return np.sum(genome**2)


def evaluated(individual):
    individual.evaluate()
    return individual


random.seed(1)
np.random.seed(1)
initialize = create_real_vector([(-5, 5)] * 3)
problem = FunctionProblem(sphere, maximize=False)
parents = Individual.create_population(10, initialize, IdentityDecoder(), problem)
parents = hpcrun.map(evaluated, parents)
for _ in range(5):
    mutate = mutate_gaussian(std=0.5, expected_num_mutations=1)
    offspring = pipe(parents, ops.tournament_selection, ops.clone, mutate, ops.pool(size=10))
    parents = hpcrun.map(evaluated, offspring)
print("best", max(parents).fitness)
