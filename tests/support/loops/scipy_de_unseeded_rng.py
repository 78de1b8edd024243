"""scipy differential_evolution through map (rng=np.random.default_rng())."""

import hpcrun
import numpy as np
from scipy.optimize import differential_evolution
from witness import cost

r = differential_evolution(
    cost,
    [(-3, 3)] * 3,
    args=(0.4,),
    popsize=5,
    maxiter=8,
    tol=0,
    polish=False,
    workers=hpcrun.map,
    updating="deferred",
    rng=np.random.default_rng(),
)
print("RESULT", repr((float(r.fun), r.x.tolist())))
