"""Platypus: NSGA-II with its process pool evaluator."""

import random

from platypus import NSGAII, Problem, ProcessPoolEvaluator, Real


def two_parabolas(x):
    return [x[0] ** 2, (x[0] - 2) ** 2]


if __name__ == "__main__":
    random.seed(1)
    problem = Problem(1, 2)
    problem.types[:] = Real(-10, 10)
    problem.function = two_parabolas
    with ProcessPoolEvaluator(2) as evaluator:
        algorithm = NSGAII(problem, population_size=10, evaluator=evaluator)
        algorithm.run(50)
    print("front", sorted(round(one.objectives[0], 6) for one in algorithm.result))
