"""LEAP generational_ea; whole Individuals, each with a uuid4, through map."""

import hpcrun
from leap_ec import Representation, ops
from leap_ec.algorithm import generational_ea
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


def evaluate_all(pop):
    for ind, fit in zip(pop, hpcrun.map(lambda i: i.evaluate(), pop), strict=True):
        ind.fitness = fit
    return pop


best = max(
    generational_ea(
        7,
        16,
        Bowl(),
        rep,
        init_evaluate=evaluate_all,
        pipeline=[
            ops.tournament_selection,
            ops.clone,
            mutate_gaussian(std=0.3, expected_num_mutations=2),
            ops.pool(size=16),
            evaluate_all,
        ],
    )
)
print("RESULT", repr((best.fitness, best.genome.tolist())))
