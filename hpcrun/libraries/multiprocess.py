"""multiprocess, the copy of `multiprocessing` that pathos, SALib and schwimmbad use."""

from hpcrun.libraries.base import Library
from hpcrun.libraries.requirements import Requirements


class Multiprocess(Library):
    requires = Requirements(names=(":Pool", ":TimeoutError"))
    adopted_as = "multiprocessing"
    adopted_since_rules = 3


LIBRARY = Multiprocess()
