"""pycma ask/tell through map, drawing from the run's seed."""

import cma
import hpcrun
import numpy as np
from witness import cost

es = cma.CMAEvolutionStrategy(
    [1.0] * 4, 0.5, {"popsize": 10, "verbose": -9, "seed": np.random.randint(1, 2**31)}
)
while es.countiter < 10:
    xs = es.ask()
    es.tell(xs, hpcrun.map(cost, xs))
print("RESULT", repr((float(es.result.fbest), es.mean.tolist())))
