"""Random generator objects of any library, and those that a function inherits from the script."""

import random
import weakref
from collections.abc import Iterable
from typing import Any

from hpcrun import libraries
from hpcrun.libraries.base import GeneratorKind
from hpcrun.pickling.frames import callers_variables
from hpcrun.pickling.reach import BulkSearch, Reach
from hpcrun.system.process_state import process_state


class _Standard(GeneratorKind):
    types = (random.Random,)

    def is_own_stream(self, generator: Any) -> bool:
        return generator is not random._inst and not isinstance(generator, random.SystemRandom)

    def seed_of(self, generator: Any) -> int | str | None:
        _, seed = _standard_seeds.get(id(generator), (None, None))
        return seed

    def reseed(self, generator: Any, seed: int) -> None:
        generator.seed(seed)

    def get_state(self, generator: Any) -> Any:
        return generator.getstate()

    def set_state(self, generator: Any, state: Any) -> None:
        generator.setstate(state)


_STANDARD = _Standard()
_bulk = BulkSearch()
# A `random.Random` does not keep its seed, so it is noted here by the generator's id. With it goes
# a weak reference, whose callback removes the entry.
_standard_seeds: dict[int, tuple[object, int | str]] = {}


def note_standard_seed(generator: random.Random, seed: object) -> None:
    key = id(generator)
    reference = weakref.ref(generator, lambda _: _standard_seeds.pop(key, None))
    _standard_seeds[key] = reference, seed if isinstance(seed, int) else repr(seed)[:100]


def note_seed_of_ours(seed: int) -> None:
    """Note that hpcrun chose this seed, so that `is_seeded_by_user` can tell."""
    process_state.seeds_of_ours.add(seed)


def is_seeded_by_user(generator: Any) -> bool:
    return kind_of(generator).seed_of(generator) not in process_state.seeds_of_ours


def note_copy(generator: Any, seeded_by_user: bool) -> None:
    """Tell this process what the script knew of the generator that this one was unpickled from."""
    if not seeded_by_user:
        process_state.seeds_of_ours.add(kind_of(generator).seed_of(generator))
    elif isinstance(generator, random.Random):
        note_standard_seed(generator, "the script's")


def kinds() -> list[GeneratorKind]:
    return [
        _STANDARD,
        *(library.generators for library in libraries.loaded() if library.generators),
    ]


def is_generator(value: Any) -> bool:
    """Whether the value is a random generator with a stream of its own, unlike a global one."""
    return any(
        issubclass(type(value), kind.types) and kind.is_own_stream(value) for kind in kinds()
    )


def kind_of(generator: Any) -> GeneratorKind:
    return next(kind for kind in kinds() if issubclass(type(generator), kind.types))


def state_of(generator: Any) -> Any:
    return kind_of(generator).get_state(generator)


def inherited_generators(near: Reach, rules: int) -> dict[str, Any]:
    """The script's generators that a function may use, by path.

    Left alone, they give every worker the same draws. `near` is a walk from the function, which may
    have given up before the end of large data. From rules 2 on, the rest is searched too.
    """
    types = _types_of(kind for kind in kinds() if kind.since_rules <= rules)
    found = _among(near.objects.values(), types)
    if rules >= 2 and _bulk.finds(near.unfinished(), types, found):
        # The generators that `near` found keep their paths, and so their streams of rules 1.
        everything = Reach(near.roots, whole=True).objects
        far = [met for id, met in everything.items() if id not in near.objects]
        found |= _among(far, types)
    return _with_own_streams(found)


def held_by_callers(of_any_kind: bool = False) -> dict[str, Any]:
    """The generators in the variables of the user's running code, by path.

    Without `of_any_kind`, only those of the kinds that are `saved_unasked` are given.
    """
    types = _types_of(kind for kind in kinds() if kind.saved_unasked or of_any_kind)
    if not types:
        return {}
    held = Reach(callers_variables(), through_code=False)
    return _with_own_streams(_among(held.objects.values(), types))


def within(candidate: Any) -> list[Any]:
    """The generators that a candidate holds."""
    held = Reach({"candidate": candidate}, through_code=False)
    generators = _among(held.objects.values(), _types_of(kinds()))
    return list(_with_own_streams(generators).values())


def _types_of(some: Iterable[GeneratorKind]) -> tuple[type, ...]:
    return tuple(type_ for kind in some for type_ in kind.types)


def _among(objects: Iterable[tuple[str, Any]], types: tuple[type, ...]) -> dict[str, Any]:
    return {path: value for path, value in objects if issubclass(type(value), types)}


def _with_own_streams(generators: dict[str, Any]) -> dict[str, Any]:
    return {path: one for path, one in generators.items() if is_generator(one)}
