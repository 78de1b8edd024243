"""dynesty: static nested sampling with a process pool."""

from multiprocessing import Pool

import dynesty
import numpy as np


def log_likelihood(x):
    return -0.5 * np.sum(x**2)


def prior_transform(u):
    return 6 * u - 3


if __name__ == "__main__":
    with Pool(2) as pool:
        sampler = dynesty.NestedSampler(
            log_likelihood,
            prior_transform,
            ndim=2,
            nlive=30,
            pool=pool,
            queue_size=4,
            rstate=np.random.default_rng(1),
        )
        sampler.run_nested(dlogz=1.0, print_progress=False)
    print("log evidence", sampler.results.logz[-1])
