"""pymoo's GA, with map as its elementwise runner."""

import hpcrun
from pymoo.algorithms.soo.nonconvex.ga import GA
from pymoo.core.problem import ElementwiseProblem
from pymoo.optimize import minimize
from witness import cost


class Bowl(ElementwiseProblem):
    def _evaluate(self, x, out, *args, **kwargs):
        out["F"] = cost(x)


problem = Bowl(n_var=3, n_obj=1, xl=-3, xu=3, elementwise_runner=hpcrun.map)
best = minimize(problem, GA(pop_size=16), ("n_gen", 7))
print("RESULT", repr((best.F.tolist(), best.X.tolist())))
