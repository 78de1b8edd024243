"""SciPy: differential evolution with `workers`."""

from scipy.optimize import differential_evolution, rosen

if __name__ == "__main__":
    bounds = [(0, 2)] * 2
    found = differential_evolution(
        rosen, bounds, popsize=5, maxiter=6, polish=False, updating="deferred", workers=2, rng=1
    )
    print("best", found.fun, found.x)
