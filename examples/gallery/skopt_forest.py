"""scikit-optimize: a model of the results so far chooses each next point."""

from skopt import forest_minimize
from skopt.space import Integer, Real
from skopt.utils import use_named_args

SPACE = [Real(-2, 2, name="rate"), Integer(1, 8, name="depth")]


@use_named_args(SPACE)
def objective(rate, depth):
    return (rate - 0.5) ** 2 + abs(depth - 3)


result = forest_minimize(objective, SPACE, n_calls=12, n_points=100, random_state=1)
print("best", result.x, result.fun)
