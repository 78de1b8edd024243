"""pycma: ask and tell, with its own parallel evaluator. Without a seed it uses the clock."""

import cma
from cma.optimization_tools import EvalParallel2


def sphere(x):
    return float(sum(x**2))


if __name__ == "__main__":
    strategy = cma.CMAEvolutionStrategy([1.0] * 3, 0.5, {"seed": 1, "maxiter": 6, "verbose": -9})
    with EvalParallel2(sphere, 2) as evaluate_all:
        while not strategy.stop():
            solutions = strategy.ask()
            strategy.tell(solutions, evaluate_all(solutions))
    print("best", strategy.result.fbest)
