"""An asynchronous steady-state EA from LEAP's parts. No worker waits for a generation to end."""

from leap_ec import Representation, ops
from leap_ec.problem import FunctionProblem
from leap_ec.real_rep.initializers import create_real_vector
from leap_ec.real_rep.ops import mutate_gaussian

import hpcrun

SIZE = 10
BIRTHS = 200


def bowl(genome):
    return sum(genome**2)


class SteadyState:
    def __init__(self):
        representation = Representation(initialize=create_real_vector([(-3, 3)] * 4))
        problem = FunctionProblem(bowl, maximize=False)
        self.unborn = representation.create_population(SIZE, problem=problem)
        self.population = []
        self.births = 0

    def ask(self):
        if self.births == BIRTHS or not (self.unborn or self.population):
            return None
        self.births += 1
        if self.unborn:
            return self.unborn.pop()
        parents = ops.clone(ops.tournament_selection(self.population))
        return next(mutate_gaussian(parents, std=0.3, expected_num_mutations=2))

    def tell(self, individual, fitness):
        individual.fitness = fitness
        self.population = sorted([*self.population, individual], reverse=True)[:SIZE]


search = hpcrun.drive(SteadyState, lambda individual: individual.evaluate())
print("RESULT", search.population[0].fitness)
