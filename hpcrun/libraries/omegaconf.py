"""OmegaConf, which holds Hydra's configurations."""

from collections.abc import Collection, Iterator
from typing import Any

from omegaconf import Container, ValueNode

from hpcrun.libraries.base import Library, Parts
from hpcrun.libraries.requirements import Requirements


class OmegaConf(Library):
    requires = Requirements(
        names=(
            ":Container._metadata",
            ":Container._parent",
            ":DictConfig._content",
            ":ListConfig._content",
            ":ValueNode._value",
        )
    )

    # The first remembers what `${now:...}` gave, and the second fills as the configuration is read.
    names_left_out_by_rules_2 = frozenset({"resolver_cache", "_flags_cache"})
    parts_since_rules = 3

    def parts(self, value: Any, left_out: Collection[str]) -> Parts | None:
        """A configuration by its keys and values as the user wrote them, without its caches."""
        if not issubclass(type(value), Container):
            return None
        schema = getattr(value._metadata.object_type, "__qualname__", None)
        return Parts(f"{type(value).__name__} of {schema}", _steps(value, left_out))


def _steps(config: Any, left_out: Collection[str]) -> Iterator[tuple[str, Any]]:
    content = vars(config)["_content"]
    if isinstance(content, dict):
        for key, node in content.items():
            if key not in left_out:
                is_name = type(key) is str and key.isidentifier()
                yield f".{key}" if is_name else f"[{key!r}]", _unwrapped(node)
    elif isinstance(content, list):
        yield from ((f"[{index}]", _unwrapped(node)) for index, node in enumerate(content))
    else:  # None, a missing value or an interpolation
        yield "._content", content
    # An interpolation can read any other part of the whole configuration.
    if (parent := vars(config)["_parent"]) is not None:
        yield "._parent", parent


def _unwrapped(node: Any) -> Any:
    return node._value() if isinstance(node, ValueNode) else node


LIBRARY = OmegaConf()
