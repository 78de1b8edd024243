"""Whether the installed version of a library is one that hpcrun's support can work with."""

import inspect
import pkgutil
import re
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple


class Requirements(NamedTuple):
    """The versions of a library that are supported: from `oldest` on, if they have all `names`.

    A name is written `module:Class.attribute`, or `:attribute` if it is in the supported module.
    List only modules that the library imports by itself, since any other import could shift the
    script's seeds.
    """

    oldest: tuple[int, int] | None = None
    names: tuple[str, ...] = ()

    def unmet_by(self, module: str) -> str | None:
        """Why this module, which has been imported, is outside the range. None if it is inside."""
        numbers = re.match(r"(\d+)\.(\d+)", version_of(module))
        if self.oldest and numbers and tuple(map(int, numbers.groups())) < self.oldest:
            return f"it is older than {self.oldest[0]}.{self.oldest[1]}"
        for name in self.names:
            full_name = module + name if name.startswith(":") else name
            if not _exists(full_name):
                return f"it has no {full_name.replace(':', '.')}"
        return None


def version_of(module: str) -> str:
    """The version of the package that this module is in. Empty if the package does not say."""
    package = sys.modules.get(module.partition(".")[0])
    return str(getattr(package, "__version__", ""))


def _exists(name: str) -> bool:
    module, _, path = name.partition(":")
    owner_path, _, attribute = path.rpartition(".")
    try:
        owner = pkgutil.resolve_name(f"{module}:{owner_path}")
    except (ImportError, AttributeError):
        return False
    if hasattr(owner, attribute):
        return True
    if not isinstance(owner, type):
        return False
    # An attribute of instances is looked for in the class's code, since to make an instance could
    # draw a seed, or log.
    return any(attribute in code.co_names + code.co_consts for code in _methods(owner))


def _methods(cls: type) -> Iterator[CodeType]:
    for base in cls.__mro__:
        for member in vars(base).values():
            function: Any = member.fget if isinstance(member, property) else member
            if inspect.isfunction(function):
                function = inspect.unwrap(function)
            if inspect.isfunction(function):
                yield function.__code__
