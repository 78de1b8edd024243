"""pymoo: a genetic algorithm whose problem is evaluated through a pool's starmap."""

import multiprocessing

from pymoo.algorithms.soo.nonconvex.ga import GA
from pymoo.core.problem import ElementwiseProblem
from pymoo.optimize import minimize
from pymoo.parallelization.starmap import StarmapParallelization


class Sphere(ElementwiseProblem):
    def __init__(self, **options):
        super().__init__(n_var=3, n_obj=1, xl=-5, xu=5, **options)

    def _evaluate(self, x, out, *args, **kwargs):
        out["F"] = (x**2).sum()


if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        problem = Sphere(elementwise_runner=StarmapParallelization(pool.starmap))
        found = minimize(problem, GA(pop_size=12), ("n_gen", 5), seed=1)
    print("best", found.F, found.X)
