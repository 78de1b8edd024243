"""LEAP: its synchronous loop, which evaluates each generation on a Dask client."""

import random

import numpy as np
from distributed import Client
from leap_ec import ops
from leap_ec.binary_rep.initializers import create_binary_sequence
from leap_ec.binary_rep.ops import mutate_bitflip
from leap_ec.binary_rep.problems import MaxOnes
from leap_ec.decoder import IdentityDecoder
from leap_ec.distrib import DistributedIndividual, synchronous
from toolz import pipe

if __name__ == "__main__":
    random.seed(1)
    np.random.seed(1)
    with Client(n_workers=1, dashboard_address=None) as client:
        parents = DistributedIndividual.create_population(
            12, create_binary_sequence(3), IdentityDecoder(), MaxOnes()
        )
        parents = synchronous.eval_population(parents, client=client)
        for _ in range(4):
            parents = pipe(
                parents,
                ops.tournament_selection,
                ops.clone,
                mutate_bitflip(expected_num_mutations=1),
                synchronous.eval_pool(client=client, size=30),
            )
    print("best", max(parents).fitness)
