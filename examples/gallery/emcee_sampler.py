"""emcee: an ensemble sampler with a process pool."""

from multiprocessing import Pool

import emcee
import numpy as np


def log_probability(x):
    return -0.5 * np.sum((x - 1) ** 2)


if __name__ == "__main__":
    np.random.seed(1)
    walkers = np.random.randn(8, 2)
    with Pool(2) as pool:
        sampler = emcee.EnsembleSampler(8, 2, log_probability, pool=pool)
        sampler.run_mcmc(walkers, 20)
    print("mean", sampler.get_chain(discard=5, flat=True).mean(axis=0))
