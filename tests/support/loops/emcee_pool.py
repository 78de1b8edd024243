"""emcee, with the hpcrun module as its pool."""

import emcee
import hpcrun
import numpy as np
from witness import cost

sampler = emcee.EnsembleSampler(12, 2, lambda x: -cost(x), pool=hpcrun)
sampler.run_mcmc(np.random.randn(12, 2), 8)
print("RESULT", repr(sampler.get_chain().mean(axis=(0, 1)).tolist()))
