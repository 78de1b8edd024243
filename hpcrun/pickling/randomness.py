"""Randomness from the run's seed. All patching of other people's code for that purpose is here.

The script and each evaluation are a scope. Within one, both global generators, every generator made without
a seed, and those inherited from the script draw from the scope's name. The clock, `os.urandom` and `secrets`
are left alone. How seeds are derived is part of the disk format.
"""

import importlib.util
import os
import random
import sys
import threading
import uuid
import warnings
from collections.abc import Sequence
from hashlib import blake2b
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from hpcrun.pickling.names import global_generator_name
from hpcrun.pickling.reach import Reach, users_code

_seed_random = random.Random.seed
_uuid4 = uuid.uuid4
_scope: "Scope | None" = None


def derive(*parts: str) -> int:
    """128 bits: 32 would collide a hundred times in a million evaluations."""
    return int.from_bytes(blake2b("/".join(parts).encode(), digest_size=16).digest(), "big")


class Scope:
    def __init__(self, name: str, generators: dict[str, Any], nonce: str | None = None) -> None:
        self.name = name
        self.generators = generators
        self.nonce = nonce  # only the script has one: a retried evaluation must not repeat its ids
        self.drawn: dict[str, int] = {}

    def enter(self) -> None:
        global _scope
        _scope = self
        _seed_random(random._inst, derive(self.name, "random"))
        if numpy_random := sys.modules.get("numpy.random"):
            self.seed_numpy(numpy_random)
        for path, generator in self.generators.items():
            _reseed(generator, derive(self.name, "inherited", path))

    def seed_numpy(self, numpy_random: ModuleType) -> None:
        numpy_random.seed(_words(derive(self.name, "numpy")))

    def snapshot(self) -> dict[str, Any]:
        numpy_random = sys.modules.get("numpy.random")
        return {
            "random": random.getstate(),
            "numpy": numpy_random and numpy_random.get_state(legacy=False),
            "drawn": dict(self.drawn),
            "generators": {path: _get_state(generator) for path, generator in self.generators.items()},
        }

    def rewind(self, snapshot: dict[str, Any]) -> None:
        random.setstate(snapshot["random"])
        if snapshot["numpy"]:
            importlib.import_module("numpy.random").set_state(snapshot["numpy"])
        self.drawn = dict(snapshot["drawn"])
        for path in self.generators.keys() & snapshot["generators"].keys():
            _set_state(self.generators[path], snapshot["generators"][path])


def inherited_generators(function: Any) -> dict[str, Any]:
    """The script's generators that `function` may use. Left alone, they give every worker the same draws."""
    kinds: tuple[type, ...] = (random.Random,)
    if numpy_random := sys.modules.get("numpy.random"):
        kinds += (numpy_random.Generator, numpy_random.RandomState, numpy_random.BitGenerator)
    return {
        path: value
        for path, value in Reach({"function": function} | users_code()).objects.values()
        if issubclass(type(value), kinds)
        and not isinstance(value, random.SystemRandom)
        and not global_generator_name(value)
    }


def install() -> None:
    """Call before the script's imports. NumPy is patched if and when the script imports it."""
    random.Random.seed = _seed  # type: ignore[method-assign]
    random.seed = random._inst.seed
    uuid.uuid4 = uuid4
    os.register_at_fork(after_in_child=_leave)
    if numpy_random := sys.modules.get("numpy.random"):
        _patch_numpy(numpy_random)
    else:
        sys.meta_path.insert(0, _NumpyWatcher())


def _leave() -> None:
    """Children that the user forks would all make the same draws."""
    global _scope
    _scope = None


def _draw(purpose: str) -> int | None:
    """The next 128 bits for whoever wants entropy, or None where they should get the real thing.

    Each package counts for itself, so a library that makes a generator on import shifts nobody else's.
    """
    if _scope is None or threading.current_thread() is not threading.main_thread():
        return None
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__") in (__name__, "random"):
        frame = frame.f_back
    package = str(frame and frame.f_globals.get("__name__")).partition(".")[0]
    source = _scope.nonce if purpose == "uuid" else _scope.name
    if source is None or package in ("tempfile", "hpcrun"):
        return None
    stream = f"{purpose}/{package}"
    count = _scope.drawn[stream] = _scope.drawn.get(stream, 0) + 1
    return derive(source, stream, str(count))


def _seed(self: random.Random, a: Any = None, version: int = 2) -> None:
    _seed_random(self, _draw("random") if a is None else a, version)


def uuid4() -> uuid.UUID:
    """Generate a random UUID."""
    bits = _draw("uuid")
    return _uuid4() if bits is None else uuid.UUID(int=bits, version=4)


# Pickles and fingerprints know these by the names that they replace.
uuid4.__module__ = "uuid"
_seed.__module__, _seed.__name__, _seed.__qualname__ = "random", "seed", "Random.seed"


def _patch_numpy(numpy_random: ModuleType) -> None:
    drawn = []

    def randbits(count: int) -> int:
        bits = _draw("numpy")
        return random.SystemRandom().getrandbits(count) if bits is None else bits

    # A private hook, so check that this NumPy still uses it.
    numpy_random.bit_generator.randbits = lambda count: drawn.append(count) or 0  # type: ignore[func-returns-value]
    numpy_random.SeedSequence()
    numpy_random.bit_generator.randbits = randbits
    if not drawn:
        warnings.warn("hpcrun cannot seed this NumPy's default_rng(); give it a seed.", stacklevel=1)
    if _scope:
        _scope.seed_numpy(numpy_random)


class _NumpyWatcher:
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name != "numpy.random":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        sys.meta_path.insert(0, self)  # a search is not always followed by an import
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                _patch_numpy(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


def _words(seed: int) -> list[int]:
    return [seed >> shift & 0xFFFFFFFF for shift in (0, 32, 64, 96)]


def _bit_generator(generator: Any) -> Any:
    return getattr(generator, "_bit_generator", generator)


def _reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, random.Random):
        generator.seed(seed)
        return
    _bit_generator(generator).__init__(seed)  # in place, and with it the sequence that `spawn` uses
    if hasattr(generator, "set_state"):  # a RandomState keeps a normal variate in hand
        generator.set_state(_bit_generator(generator).state)


def _get_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    return generator.get_state(legacy=False) if hasattr(generator, "get_state") else _bit_generator(generator).state


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        _bit_generator(generator).state = state
