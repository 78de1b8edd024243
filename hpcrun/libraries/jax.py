"""JAX."""

from enum import Enum
from typing import Any

import jax
from jax._src import xla_bridge

from hpcrun.libraries.base import ForkHazard, Library
from hpcrun.libraries.requirements import Requirements

_PLAIN = (bool, int, float, str, type(None))


class Jax(Library):
    requires = Requirements(
        names=("jax._src.xla_bridge:backends_are_initialized", ":config.values")
    )

    def fork_hazard(self) -> ForkHazard | None:
        return (
            ForkHazard("JAX", ("jax", "jaxlib")) if xla_bridge.backends_are_initialized() else None
        )

    def get_options(self) -> dict[str, Any]:
        """JAX's settings that have plain values.

        The chief one is `jax_enable_x64`, without which a worker would compute in single precision.
        """
        return {
            name: value for name, value in jax.config.values.items() if isinstance(value, _PLAIN)
        }

    def set_options(self, options: dict[str, Any]) -> None:
        now = jax.config.values
        for name, value in options.items():
            if now.get(name, value) != value:
                # An enum arrives as its value, which JAX does not always take in its place.
                is_enum = isinstance(now[name], Enum)
                jax.config.update(name, type(now[name])(value) if is_enum else value)


LIBRARY = Jax()
