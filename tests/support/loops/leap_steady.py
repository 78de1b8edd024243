"""LEAP steady state through drive."""

import hpcrun
from leap_ec import Representation, ops
from leap_ec.problem import ScalarProblem
from leap_ec.real_rep.initializers import create_real_vector
from leap_ec.real_rep.ops import mutate_gaussian
from witness import cost


class Bowl(ScalarProblem):
    def __init__(self):
        super().__init__(maximize=False)

    def evaluate(self, phenome):
        return cost(phenome)


rep = Representation(initialize=create_real_vector([(-3, 3)] * 4))


class Steady:
    def __init__(self):
        self.unborn, self.pop, self.births = rep.create_population(10, problem=Bowl()), [], 0

    def ask(self):
        if self.births == 120:
            return None
        self.births += 1
        if self.unborn:
            return self.unborn.pop()
        return next(
            mutate_gaussian(
                ops.clone(ops.tournament_selection(self.pop)), std=0.3, expected_num_mutations=2
            )
        )

    def tell(self, ind, fitness):
        ind.fitness = fitness
        self.pop = sorted([*self.pop, ind], reverse=True)[:10]


s = hpcrun.drive(Steady, lambda i: i.evaluate(), key=lambda i: i.genome, ordered=True, in_flight=2)
print("RESULT", repr((s.pop[0].fitness, s.pop[0].genome.tolist())))
