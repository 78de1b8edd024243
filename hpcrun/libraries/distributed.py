"""Dask's `Client` in a script. `hpcrun.adopt.dask` takes over its tasks."""

from hpcrun.libraries.base import Library
from hpcrun.libraries.requirements import Requirements


class Distributed(Library):
    requires = Requirements(
        names=("distributed.worker:thread_state", "distributed.client:_global_clients")
    )
    adopted_as = "dask"
    adopted_since_rules = 3


LIBRARY = Distributed()
