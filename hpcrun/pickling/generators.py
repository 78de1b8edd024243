"""Random generator objects, of any library, and those of them that a function inherits from the script."""

import random
from collections.abc import Iterable
from typing import Any

from hpcrun import integrations
from hpcrun.integrations.base import GeneratorKind
from hpcrun.pickling.reach import Reach, callers_variables, users_code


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


def inherited_generators(function: Any, rules: int) -> dict[str, Any]:
    """The script's generators that `function` may use. Left alone, they give every worker the same draws."""
    reach = Reach({"function": function} | users_code())
    return _among(reach.objects.values(), [kind for kind in kinds() if kind.since_rules <= rules])


def held_by_callers() -> dict[str, Any]:
    """Those that are saved unasked, in the variables of the user's code that is running."""
    wanted = [kind for kind in kinds() if kind.saved_unasked]
    return _among(Reach(callers_variables(), through_code=False).objects.values(), wanted) if wanted else {}


def _among(objects: Iterable[tuple[str, Any]], wanted: list[GeneratorKind]) -> dict[str, Any]:
    types = tuple(type_ for kind in wanted for type_ in kind.types)
    return {path: one for path, one in objects if issubclass(type(one), types) and kind_of(one).is_own_stream(one)}
