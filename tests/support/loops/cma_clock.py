"""pycma ask/tell through map, seeded from the clock: a resume must report a divergence."""

import cma
import hpcrun
from witness import cost

es = cma.CMAEvolutionStrategy([1.0] * 4, 0.5, {"popsize": 10, "verbose": -9})

while es.countiter < 13:
    xs = es.ask()
    es.tell(xs, hpcrun.map(cost, xs))

print("RESULT", repr((float(es.result.fbest), es.mean.tolist())))
