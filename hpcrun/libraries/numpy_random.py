"""NumPy's random generators."""

import copy
import ctypes
from collections.abc import Callable, Iterable
from typing import Any

# These are imported by name, since this runs before `numpy` has got its attribute `random`.
from numpy.random import (
    MT19937,
    BitGenerator,
    Generator,
    RandomState,
    SeedSequence,
    bit_generator,
    mtrand,
)

from hpcrun.libraries.base import GeneratorKind, GlobalGenerator, Library
from hpcrun.libraries.requirements import Requirements
from hpcrun.system import patches

_TWISTER_BYTES = 625 * 4  # its words and its position


class _Global(GlobalGenerator):
    name = "numpy"

    def seed(self, seed: int) -> None:
        mtrand.seed([seed >> shift & 0xFFFFFFFF for shift in (0, 32, 64, 96)])

    def __init__(self) -> None:
        self._last_bytes = b""  # the generator's memory when its state was last read
        self._last_state: Any = None

    def get_state(self) -> Any:
        """The global generator's state, which is read again only if it may have changed.

        NumPy takes 40 µs to give it, and a recorded call asks twice.
        """
        bits = _bits(mtrand._rand)
        if type(bits) is not MT19937:
            return mtrand.get_state(legacy=False)
        memory = ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES)
        # A normal variate that has been drawn ahead lies in the `RandomState`, and not the twister.
        memory += _fields_in_memory(mtrand._rand)
        if memory != self._last_bytes:
            self._last_state = mtrand.get_state(legacy=False)
            self._last_bytes = memory
        return self._last_state

    def set_state(self, state: Any) -> None:
        self._last_bytes = b""
        mtrand.set_state(state)


def _fields_in_memory(value: object) -> bytes:
    """The bytes of a compiled object, without its header, which holds its count of references."""
    header = object.__basicsize__
    return ctypes.string_at(id(value) + header, type(value).__basicsize__ - header)


class _Generators(GeneratorKind):
    types = (Generator, RandomState, BitGenerator)

    def is_own_stream(self, generator: Any) -> bool:
        return generator is not mtrand._rand

    def seed_of(self, generator: Any) -> int | str | None:
        # A RandomState that was seeded has no sequence.
        entropy = getattr(_bits(generator)._seed_seq, "entropy", None)
        return entropy if isinstance(entropy, int) else repr(entropy)

    def reseed(self, generator: Any, seed: int) -> None:
        _bits(generator).__init__(seed)  # in place, and with it the sequence that `spawn` uses
        if isinstance(generator, RandomState):  # this drops its cached normal variate
            generator.set_state(_bits(generator).state)

    def get_state(self, generator: Any) -> Any:
        """Its state, with the seed sequence, which counts the generators spawned from it."""
        if isinstance(generator, RandomState):
            state = generator.get_state(legacy=False)
        else:
            state = _bits(generator).state
        return state | {"sequence": copy.copy(_bits(generator)._seed_seq)}

    def set_state(self, generator: Any, state: Any) -> None:
        if sequence := state.get("sequence"):  # format 1 has none
            _bits(generator).__init__(copy.copy(sequence))
        if isinstance(generator, RandomState):
            generator.set_state(state)
        else:
            _bits(generator).state = state


class NumpyRandom(Library):
    requires = Requirements(
        oldest=(1, 21),
        names=(
            ":mtrand._rand",
            ":bit_generator.randbits",
            ":BitGenerator._seed_seq",
            ":Generator._bit_generator",
            ":RandomState._bit_generator",
        ),
    )
    global_generator = _Global()
    generators = _Generators()

    def make_repeatable(self, entropy: Callable[[], int]) -> None:
        """Have a generator that is made without a seed take one from `entropy`."""
        # `randbits` is a private hook, so first check that this NumPy's `SeedSequence` calls it.
        asked: list[int] = []
        original = bit_generator.randbits
        patches.NUMPY_RANDBITS.apply(bit_generator, lambda count: asked.append(count) or 0)  # type: ignore[func-returns-value]
        SeedSequence()
        if not asked:
            patches.NUMPY_RANDBITS.apply(bit_generator, original)
            # This is one of the errors for which a library is left alone, with a warning.
            raise LookupError(
                "default_rng() does not take its seed from numpy.random.bit_generator.randbits"
            )
        patches.NUMPY_RANDBITS.apply(bit_generator, lambda count: entropy())

    def changing_parts(self, value: Any) -> Iterable[tuple[str, Any]] | None:
        if type(value) is SeedSequence:
            return [(".n_children_spawned", value.n_children_spawned)]
        return None


def _bits(generator: Any) -> Any:
    """The `BitGenerator` inside a `Generator` or a `RandomState`, or the one that was given."""
    return getattr(generator, "_bit_generator", generator)


LIBRARY = NumpyRandom()
