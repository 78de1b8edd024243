"""NumPy's random generators."""

import copy
import warnings
from collections.abc import Callable, Iterable
from typing import Any

# By name, since this runs before `numpy` has got its attribute `random`.
from numpy.random import BitGenerator, Generator, RandomState, SeedSequence, bit_generator, mtrand

from hpcrun.integrations.base import GeneratorKind, GlobalGenerator, Library


class _Global(GlobalGenerator):
    name = "numpy"

    def seed(self, seed: int) -> None:
        mtrand.seed([seed >> shift & 0xFFFFFFFF for shift in (0, 32, 64, 96)])

    def get_state(self) -> Any:
        return mtrand.get_state(legacy=False)

    def set_state(self, state: Any) -> None:
        mtrand.set_state(state)


class _Generators(GeneratorKind):
    types = (Generator, RandomState, BitGenerator)

    def is_own_stream(self, generator: Any) -> bool:
        return generator is not mtrand._rand

    def seed_of(self, generator: Any) -> int | str | None:
        entropy = getattr(_bits(generator)._seed_seq, "entropy", None)  # a RandomState that was seeded has no sequence
        return entropy if isinstance(entropy, int) else repr(entropy)

    def reseed(self, generator: Any, seed: int) -> None:
        _bits(generator).__init__(seed)  # in place, and with it the sequence that `spawn` uses
        if isinstance(generator, RandomState):  # which keeps a normal variate in hand
            generator.set_state(_bits(generator).state)

    def get_state(self, generator: Any) -> Any:
        """With the seed sequence, which counts the generators that have been spawned from this one."""
        state = generator.get_state(legacy=False) if isinstance(generator, RandomState) else _bits(generator).state
        return state | {"sequence": copy.copy(_bits(generator)._seed_seq)}

    def set_state(self, generator: Any, state: Any) -> None:
        if sequence := state.get("sequence"):  # format 1 has none
            _bits(generator).__init__(copy.copy(sequence))
        if isinstance(generator, RandomState):
            generator.set_state(state)
        else:
            _bits(generator).state = state


class NumpyRandom(Library):
    global_generator = _Global()
    generators = _Generators()

    def make_repeatable(self, entropy: Callable[[], int]) -> None:
        # A private hook, so check that this NumPy still uses it.
        asked: list[int] = []
        bit_generator.randbits = lambda count: asked.append(count) or 0  # type: ignore[func-returns-value]
        SeedSequence()
        bit_generator.randbits = lambda count: entropy()
        if not asked:
            warnings.warn("hpcrun cannot seed this NumPy's default_rng(); give it a seed.", stacklevel=1)

    def changing_parts(self, value: Any) -> Iterable[tuple[str, Any]] | None:
        return [(".n_children_spawned", value.n_children_spawned)] if type(value) is SeedSequence else None


def _bits(generator: Any) -> Any:
    return getattr(generator, "_bit_generator", generator)


LIBRARY = NumpyRandom()
