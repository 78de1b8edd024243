"""Randomness from the run's seed. This patches the standard library, and `libraries` the others.

The script, each evaluation and each task of a library's own workers are a scope. Within one, the
global generators, every generator made without a seed, and those inherited from the script draw
from the scope's name. The clock, `os.urandom` and `secrets` are left alone. How seeds are derived
is part of the disk format.
"""

import functools
import os
import random
import sys
import uuid
from collections.abc import Callable
from hashlib import blake2b
from types import FrameType
from typing import Any

from hpcrun import libraries
from hpcrun.libraries.base import GlobalGenerator, Library, SeedTask
from hpcrun.pickling.generators import (
    held_by_callers,
    kind_of,
    note_seed_of_ours,
    note_standard_seed,
    state_of,
)
from hpcrun.system import patches
from hpcrun.system.process_state import process_state

# The module that holds each global generator, by the generator's name in a snapshot.
_GLOBAL_GENERATORS = {
    "numpy": "numpy.random",
    "torch": "torch",
    "xpu": "torch.xpu",
    "numba": "numba",
    "keras": "keras",
}
# These modules ask for entropy on behalf of their callers. `_draw` skips their frames to find the
# package whose stream a draw is from, so a change to this list changes seeds.
_PASSING_ON = (__name__, "random", "hpcrun.libraries.numpy_random")
_TASKS_SINCE_RULES = 3  # a run that began under earlier rules seeds no library's own workers

_seed_random = random.Random.seed
_uuid4 = uuid.uuid4


def derive(*parts: str) -> int:
    """A seed of 128 bits. One of 32 would collide a hundred times in a million evaluations."""
    return int.from_bytes(blake2b("/".join(parts).encode(), digest_size=16).digest(), "big")


class Scope:
    """The randomness of the script, of one evaluation, or of a task in a library's own worker."""

    def __init__(
        self, name: str, rules: int, nonce: str | None = None, is_task: bool = False
    ) -> None:
        self.name = name
        self.rules = rules
        self.is_task = is_task
        # The run's random id, from which `uuid4` draws. Only the script's scope has one, since an
        # evaluation that is tried again must not get the same UUIDs again.
        self.nonce = nonce
        self.generators: dict[str, Any] = {}  # those that its snapshots include, by their paths
        self.drawn: dict[str, int] = {}  # how many seeds each stream has given out

    def enter(self) -> None:
        """Make this the process's scope, and seed the global generators from its name."""
        process_state.randomness = self
        _seed_random(random._inst, derive(self.name, "random"))
        for library in libraries.loaded():
            self.seed_library(library)

    def seed_library(self, library: Library) -> None:
        if (generator := library.global_generator) and generator.since_rules <= self.rules:
            generator.seed(derive(self.name, generator.name))

    def split(self, inherited: dict[str, Any]) -> None:
        """Give each of these generators a stream that no other scope has."""
        for path, generator in inherited.items():
            kind_of(generator).reseed(generator, derive(self.name, "inherited", path))

    def open_stage(self, is_loop: bool = False) -> None:
        """Add the generators that the user's running code holds to those that snapshots include.

        Call this as a stage opens, before `rewind`. A `restore` replaces its state with the saved
        one, generators included, so it adds only the kinds that are `saved_unasked`. A loop's
        generators stay the same objects, so it can add those of every kind.
        """
        known = set(map(id, self.generators.values()))
        held = held_by_callers(of_any_kind=is_loop)
        self.generators |= {path: one for path, one in held.items() if id(one) not in known}

    def snapshot(self) -> dict[str, Any]:
        """The states of the global generators and of `generators`, and each stream's count."""
        return {generator.name: generator.get_state() for generator in _global_generators()} | {
            "random": random.getstate(),
            "drawn": dict(self.drawn),
            "generators": {path: state_of(one) for path, one in self.generators.items()},
        }

    def rewind(self, snapshot: dict[str, Any]) -> None:
        """Put the generators back as a snapshot has them. One that it lacks stays as it is."""
        for name, module in _GLOBAL_GENERATORS.items():
            if snapshot.get(name) and (generator := libraries.importing(module).global_generator):
                generator.set_state(snapshot[name])
        if "random" in snapshot:
            random.setstate(snapshot["random"])
        self.drawn = dict(snapshot.get("drawn", self.drawn))
        for path, state in snapshot["generators"].items():
            if path in self.generators:
                kind_of(self.generators[path]).set_state(self.generators[path], state)


def nested_seed() -> int | None:
    """A seed for an evaluation that runs inside another. None under plain Python."""
    scope = process_state.randomness
    return _next_seed(scope, scope.name, "nested") if scope else None


def install() -> None:
    """Patch `random` and `uuid` to draw from the scope. Call this before the script's imports.

    A library is patched if and when it is imported.
    """
    patches.RANDOM_SEED_METHOD.apply(random.Random, _seed)
    patches.RANDOM_SEED_FUNCTION.apply(random, random._inst.seed)
    patches.UUID4.apply(uuid, uuid4)
    os.register_at_fork(after_in_child=_leave)
    libraries.on_import(_take_over)


def _global_generators() -> list[GlobalGenerator]:
    return [library.global_generator for library in libraries.loaded() if library.global_generator]


def _take_over(library: Library) -> None:
    """Patch a library that has been imported to draw from the scope, and seed its generator."""

    def entropy() -> int:
        assert library.global_generator
        bits = _draw(library.global_generator.name)
        return _ours(random.SystemRandom().getrandbits(128) if bits is None else bits)

    library.make_repeatable(entropy)
    library.seed_own_workers(_begin_parallel_call)
    if process_state.randomness:
        process_state.randomness.seed_library(library)


def _begin_parallel_call() -> SeedTask | None:
    """For a library's parallel call, a function that wraps each task in a scope of its own.

    None if the tasks are not to be seeded.
    """
    scope = process_state.this_threads_randomness()
    if scope is None or scope.rules < _TASKS_SINCE_RULES:
        return None
    seed = _next_seed(scope, scope.name, "parallel call")

    def seed_task(number: int, function: Callable[..., Any]) -> Callable[..., Any]:
        return functools.partial(_run_task, f"{seed}/{number}", scope.rules, function)

    return seed_task


def _run_task(
    name: str, rules: int, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Call the function in a new scope of that name.

    This runs in the library's worker, which is a fresh interpreter at its first task.
    """
    is_first_task = process_state.randomness is None
    if is_first_task:
        install()
    Scope(name, rules, is_task=True).enter()
    return function(*args, **kwargs)


def _leave() -> None:
    """Drop the scope in a forked child, so that the user's children do not all draw alike.

    Without a scope, a process takes real entropy.
    """
    process_state.randomness = None


def _draw(purpose: str) -> int | None:
    """The next 128 bits for whoever wants entropy, or None where they should get the real thing.

    Each package counts for itself, so one that makes a generator on import shifts no other's.
    """
    scope = process_state.this_threads_randomness()
    if scope is None:
        return None
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__") in _PASSING_ON:
        frame = frame.f_back
    package = str(frame and frame.f_globals.get("__name__")).partition(".")[0]
    source = scope.nonce if purpose == "uuid" else scope.name
    # MLflow's ids are keys in its database, where one that came again would be an error.
    if (
        source is None
        or package in ("tempfile", "hpcrun")
        or (purpose, package) == ("uuid", "mlflow")
    ):
        return None
    return _next_seed(scope, source, f"{purpose}/{package}")


def _next_seed(scope: Scope, source: str, stream: str) -> int:
    count = scope.drawn[stream] = scope.drawn.get(stream, 0) + 1
    return derive(source, stream, str(count))


def _seed(self: random.Random, a: Any = None, version: int = 2) -> None:
    """Stands in for `random.Random.seed`."""
    if a is not None:
        _seed_random(self, a, version)
        note_standard_seed(self, a)
        return
    bits = _draw("random")
    _seed_random(self, bits, version)
    if bits is not None:
        note_standard_seed(self, _ours(bits))


def _ours(seed: int) -> int:
    """Note that this seed comes from hpcrun, and not from the user. Returns the seed."""
    scope = process_state.randomness
    # Only the script has a nonce. An evaluation's seeds need no note, since no other evaluation
    # inherits the generators that it makes.
    if scope is None or scope.nonce:
        note_seed_of_ours(seed)
    return seed


def uuid4() -> uuid.UUID:
    """Generate a random UUID."""
    bits = _draw("uuid")
    return _uuid4() if bits is None else uuid.UUID(int=bits, version=4)


# Pickles and fingerprints know these by the names that they replace.
uuid4.__module__ = "uuid"
_seed.__module__ = "random"
_seed.__name__ = "seed"
_seed.__qualname__ = "Random.seed"
