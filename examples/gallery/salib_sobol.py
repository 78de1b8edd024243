"""SALib: Sobol indices, with the model evaluated on a process pool."""

from multiprocessing import Pool

import numpy as np
from SALib.analyze import sobol as analysis
from SALib.sample import sobol as sampling

PROBLEM = {"num_vars": 2, "names": ["a", "b"], "bounds": [[0, 1], [0, 2]]}


def model(x):
    return x[0] + x[0] * x[1] ** 2


if __name__ == "__main__":
    samples = sampling.sample(PROBLEM, 16, seed=1)
    with Pool(2) as pool:
        values = np.array(pool.map(model, samples))
    print("first order", analysis.analyze(PROBLEM, values, seed=1)["S1"])
