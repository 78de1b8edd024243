"""LEAP: its asynchronous loop, which breeds a new individual whenever one has been evaluated."""

from distributed import Client
from leap_ec import Representation, ops
from leap_ec.binary_rep.initializers import create_binary_sequence
from leap_ec.binary_rep.ops import mutate_bitflip
from leap_ec.binary_rep.problems import MaxOnes
from leap_ec.distrib import DistributedIndividual, asynchronous
from leap_ec.distrib.logger import WorkerLoggerPlugin

if __name__ == "__main__":
    with Client(n_workers=1, dashboard_address=None) as client:
        client.register_plugin(WorkerLoggerPlugin())
        population = asynchronous.steady_state(
            client,
            max_births=120,
            init_pop_size=5,
            pop_size=5,
            representation=Representation(
                create_binary_sequence(3), individual_cls=DistributedIndividual
            ),
            problem=MaxOnes(),
            offspring_pipeline=[
                ops.tournament_selection,
                ops.clone,
                mutate_bitflip(expected_num_mutations=1),
                ops.pool(size=1),
            ],
        )
    print("best", max(population).fitness)
