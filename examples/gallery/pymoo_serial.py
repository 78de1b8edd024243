"""pymoo: NSGA-II on a problem that is evaluated in the script's own process."""

from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.core.problem import ElementwiseProblem
from pymoo.optimize import minimize


class TwoWells(ElementwiseProblem):
    def __init__(self):
        super().__init__(n_var=2, n_obj=2, xl=-3, xu=3)

    def _evaluate(self, x, out, *args, **kwargs):
        out["F"] = [((x - 1) ** 2).sum(), ((x + 1) ** 2).sum()]


found = minimize(TwoWells(), NSGA2(pop_size=12), ("n_gen", 8), seed=1)
print("front", len(found.F), found.F.sum())
