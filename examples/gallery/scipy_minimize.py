"""SciPy: `minimize` calls a costly function, one point at a time."""

from scipy.optimize import minimize


def misfit(x):
    return (x[0] - 1) ** 2 + 10 * (x[1] - x[0] ** 2) ** 2


print("best", minimize(misfit, [0.0, 0.0], method="Nelder-Mead").x)
