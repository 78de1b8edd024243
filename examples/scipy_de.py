"""SciPy's differential evolution. `workers=` is the only change."""

from scipy.optimize import differential_evolution, rosen

import hpcrun

bounds = [(-2, 2)] * 2
settings = {"maxiter": 30, "updating": "deferred", "polish": False}
result = differential_evolution(rosen, bounds, workers=hpcrun.map, **settings)
print("RESULT", result.fun, result.x.tolist())
