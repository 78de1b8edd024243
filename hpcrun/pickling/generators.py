"""Random generator objects, of any library, and those of them that a function inherits from the script."""

import random
from typing import Any

from hpcrun import integrations
from hpcrun.integrations.base import GeneratorKind
from hpcrun.pickling.reach import Reach, users_code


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


def kinds() -> list[GeneratorKind]:
    return [_STANDARD, *(library.generators for library in integrations.loaded() if library.generators)]


def kind_of(generator: Any) -> GeneratorKind:
    return next(kind for kind in kinds() if issubclass(type(generator), kind.types))


def inherited_generators(function: Any) -> dict[str, Any]:
    """The script's generators that `function` may use. Left alone, they give every worker the same draws."""
    types = tuple(type_ for kind in kinds() for type_ in kind.types)
    return {
        path: value
        for path, value in Reach({"function": function} | users_code()).objects.values()
        if issubclass(type(value), types) and kind_of(value).is_own_stream(value)
    }
