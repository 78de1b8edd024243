"""SciPy's differential evolution. `workers=` is the only change."""

from scipy.optimize import differential_evolution, rosen

import hpcrun

result = differential_evolution(rosen, [(-2, 2)] * 2, maxiter=30, workers=hpcrun.map, updating="deferred", polish=False)
print("RESULT", result.fun, result.x.tolist())
