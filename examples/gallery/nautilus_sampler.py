"""nautilus: importance nested sampling, with the pool that it makes itself."""

import numpy as np
from nautilus import Sampler


def log_likelihood(x):
    return -0.5 * np.sum(x**2)


def prior(u):
    return 6 * u - 3


if __name__ == "__main__":
    sampler = Sampler(prior, log_likelihood, n_dim=2, n_live=100, n_networks=0, pool=2, seed=1)
    sampler.run(n_eff=100, f_live=0.3)
    print("log evidence", sampler.log_z)
