"""hyperopt: `fmin` tries one point at a time."""

import numpy as np
from hyperopt import fmin, hp, tpe


def loss(x):
    return (x - 1) ** 2


space = hp.uniform("x", -5, 5)
best = fmin(loss, space, tpe.suggest, 24, rstate=np.random.default_rng(1), verbose=False)
print("best", best)
