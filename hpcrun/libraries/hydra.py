"""Hydra. `hpcrun.adopt.hydra` records the jobs of its `--multirun`."""

from hpcrun.libraries.base import Library
from hpcrun.libraries.requirements import Requirements


class Hydra(Library):
    requires = Requirements(names=(":Hydra.multirun", "hydra.core.utils:datetime"))
    adopted_as = "hydra"
    adopted_since_rules = 3


LIBRARY = Hydra()
