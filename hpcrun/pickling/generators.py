"""Random generator objects, of any library, and those of them that a function inherits from the script."""

import random
from collections.abc import Iterable
from typing import Any

from hpcrun import integrations
from hpcrun.integrations.base import GeneratorKind
from hpcrun.pickling.bulk import BulkSearch
from hpcrun.pickling.reach import Reach, callers_variables


class _Standard(GeneratorKind):
    types = (random.Random,)

    def is_own_stream(self, generator: Any) -> bool:
        return generator is not random._inst and not isinstance(generator, random.SystemRandom)

    def reseed(self, generator: Any, seed: int) -> None:
        generator.seed(seed)

    def get_state(self, generator: Any) -> Any:
        return generator.getstate()

    def set_state(self, generator: Any, state: Any) -> None:
        generator.setstate(state)


_STANDARD = _Standard()
_bulk = BulkSearch()


def kinds() -> list[GeneratorKind]:
    return [_STANDARD, *(library.generators for library in integrations.loaded() if library.generators)]


def kind_of(generator: Any) -> GeneratorKind:
    return next(kind for kind in kinds() if issubclass(type(generator), kind.types))


def inherited_generators(near: Reach, rules: int) -> dict[str, Any]:
    """The script's generators that a function may use. Left alone, they give every worker the same draws."""
    types = types_of(kind for kind in kinds() if kind.since_rules <= rules)
    found = _among(near.objects.values(), types)
    if rules >= 2 and _bulk.finds(near.left_out(), types, found):
        # Those that are near keep their paths, and so the streams that they have under rules 1.
        far = (met for id, met in Reach(near.roots, whole=True).objects.items() if id not in near.objects)
        found |= _among(far, types)
    return _with_own_streams(found)


def held_by_callers() -> dict[str, Any]:
    """Those that are saved unasked, in the variables of the user's code that is running."""
    if not (types := types_of(kind for kind in kinds() if kind.saved_unasked)):
        return {}
    return _with_own_streams(_among(Reach(callers_variables(), through_code=False).objects.values(), types))


def types_of(some: Iterable[GeneratorKind]) -> tuple[type, ...]:
    return tuple(type_ for kind in some for type_ in kind.types)


def _among(objects: Iterable[tuple[str, Any]], types: tuple[type, ...]) -> dict[str, Any]:
    return {path: value for path, value in objects if issubclass(type(value), types)}


def _with_own_streams(generators: dict[str, Any]) -> dict[str, Any]:
    return {path: one for path, one in generators.items() if kind_of(one).is_own_stream(one)}
