"""OmegaConf, which holds Hydra's configurations."""

from hpcrun.integrations.base import Library


class OmegaConf(Library):
    # The first remembers what `${now:...}` gave, and the second fills as the configuration is read.
    harmless_names = frozenset({"resolver_cache", "_flags_cache"})


LIBRARY = OmegaConf()
