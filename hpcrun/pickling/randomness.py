"""Randomness from the run's seed. The standard library is patched for that here, and others in `integrations`.

The script and each evaluation are a scope. Within one, the global generators, every generator made without
a seed, and those inherited from the script draw from the scope's name. The clock, `os.urandom` and `secrets`
are left alone. How seeds are derived is part of the disk format.
"""

import os
import random
import sys
import threading
import uuid
from hashlib import blake2b
from types import FrameType
from typing import Any

from hpcrun import integrations
from hpcrun.integrations.base import GlobalGenerator, Library
from hpcrun.pickling.generators import held_by_callers, kind_of, note_seed_of_ours, note_standard_seed, state_of

# The module that holds each global generator, by the generator's name in a snapshot.
_GLOBAL_GENERATORS = {"numpy": "numpy.random", "torch": "torch", "numba": "numba"}
_PASSING_ON = (__name__, "random", "hpcrun.integrations.numpy_random")  # these ask for entropy on behalf of others

_seed_random = random.Random.seed
_uuid4 = uuid.uuid4
_scope: "Scope | None" = None


def derive(*parts: str) -> int:
    """128 bits: 32 would collide a hundred times in a million evaluations."""
    return int.from_bytes(blake2b("/".join(parts).encode(), digest_size=16).digest(), "big")


class Scope:
    """The randomness of the script, or of one evaluation."""

    def __init__(self, name: str, rules: int, nonce: str | None = None) -> None:
        self.name = name
        self.rules = rules
        self.nonce = nonce  # only the script has one: a retried evaluation must not repeat its ids
        self.generators: dict[str, Any] = {}  # the objects that its snapshots include, by their paths
        self.drawn: dict[str, int] = {}  # how many seeds each stream has given out

    def enter(self) -> None:
        global _scope
        _scope = self
        _seed_random(random._inst, derive(self.name, "random"))
        for library in integrations.loaded():
            self.seed_library(library)

    def seed_library(self, library: Library) -> None:
        if (generator := library.global_generator) and generator.since_rules <= self.rules:
            generator.seed(derive(self.name, generator.name))

    def split(self, inherited: dict[str, Any]) -> None:
        """Give each of these generators a stream that no other scope has."""
        for path, generator in inherited.items():
            kind_of(generator).reseed(generator, derive(self.name, "inherited", path))

    def open_stage(self) -> None:
        """Call at each `restore`, before it rewinds: the generators held around it join the snapshots."""
        known = set(map(id, self.generators.values()))
        self.generators |= {path: one for path, one in held_by_callers().items() if id(one) not in known}

    def snapshot(self) -> dict[str, Any]:
        return {generator.name: generator.get_state() for generator in _global_generators()} | {
            "random": random.getstate(),
            "drawn": dict(self.drawn),
            "generators": {path: state_of(one) for path, one in self.generators.items()},
        }

    def rewind(self, snapshot: dict[str, Any]) -> None:
        for name, module in _GLOBAL_GENERATORS.items():
            if snapshot.get(name) and (generator := integrations.importing(module).global_generator):
                generator.set_state(snapshot[name])
        random.setstate(snapshot["random"])
        self.drawn = dict(snapshot["drawn"])
        for path in self.generators.keys() & snapshot["generators"].keys():
            kind_of(self.generators[path]).set_state(self.generators[path], snapshot["generators"][path])


def nested_seed() -> int | None:
    """For an evaluation that runs inside another. None under plain Python, where there is no seed."""
    return _next_seed(_scope.name, "nested") if _scope else None


def install() -> None:
    """Call before the script's imports. A library is patched if and when the script imports it."""
    random.Random.seed = _seed  # type: ignore[method-assign]
    random.seed = random._inst.seed
    uuid.uuid4 = uuid4
    os.register_at_fork(after_in_child=_leave)
    integrations.on_import(_take_over)


def _global_generators() -> list[GlobalGenerator]:
    return [library.global_generator for library in integrations.loaded() if library.global_generator]


def _take_over(library: Library) -> None:
    def entropy() -> int:
        assert library.global_generator
        bits = _draw(library.global_generator.name)
        return _ours(random.SystemRandom().getrandbits(128) if bits is None else bits)

    library.make_repeatable(entropy)
    if _scope:
        _scope.seed_library(library)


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
    while frame and frame.f_globals.get("__name__") in _PASSING_ON:
        frame = frame.f_back
    package = str(frame and frame.f_globals.get("__name__")).partition(".")[0]
    source = _scope.nonce if purpose == "uuid" else _scope.name
    if source is None or package in ("tempfile", "hpcrun"):
        return None
    return _next_seed(source, f"{purpose}/{package}")


def _next_seed(source: str, stream: str) -> int:
    assert _scope
    count = _scope.drawn[stream] = _scope.drawn.get(stream, 0) + 1
    return derive(source, stream, str(count))


def _seed(self: random.Random, a: Any = None, version: int = 2) -> None:
    seed = bits if a is None and (bits := _draw("random")) is not None else a
    _seed_random(self, seed, version)
    if seed is not None:
        note_standard_seed(self, seed if a is not None else _ours(seed))


def _ours(seed: int) -> int:
    if _scope is None or _scope.nonce:  # what an evaluation makes, no other inherits
        note_seed_of_ours(seed)
    return seed


def uuid4() -> uuid.UUID:
    """Generate a random UUID."""
    bits = _draw("uuid")
    return _uuid4() if bits is None else uuid.UUID(int=bits, version=4)


# Pickles and fingerprints know these by the names that they replace.
uuid4.__module__ = "uuid"
_seed.__module__, _seed.__name__, _seed.__qualname__ = "random", "seed", "Random.seed"
