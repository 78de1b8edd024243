"""Keras 3.

A model's own pickle is an archive that holds the time of saving, so equal models have different
pickles. It also leaves out the generators of the model's dropout layers.

Stored pickles call `rebuild_model`, so its path and its signature are part of the disk format. This
module imports Keras only inside functions, since unpickling may load it before Keras is imported.
"""

import importlib
import sys
from collections.abc import Callable, Collection, Iterator
from types import FunctionType
from typing import Any

from hpcrun.libraries.base import GlobalGenerator, Library, Parts, derives_from
from hpcrun.libraries.requirements import Requirements

_GLOBAL_GENERATOR = "global_seed_generator"  # its name among Keras's global attributes


class _Global(GlobalGenerator):
    """The generator behind `keras.random`.

    Keras makes it on first use, with a seed that it draws from `random`. So to seed it is to drop
    it.
    """

    name = "keras"
    since_rules = 3

    def seed(self, seed: int) -> None:
        _global_state().set_global_attribute(_GLOBAL_GENERATOR, None)

    def get_state(self) -> Any:
        generator = _global_state().get_global_attribute(_GLOBAL_GENERATOR)
        return generator and generator.state.numpy().tolist()

    def set_state(self, state: Any) -> None:
        generator = sys.modules["keras"].random.SeedGenerator(seed=0)
        generator.state.assign(state)
        _global_state().set_global_attribute(_GLOBAL_GENERATOR, generator)


class Keras(Library):
    requires = Requirements(
        oldest=(3, 0),
        names=(
            ":Optimizer",
            ":Layer._flatten_layers",
            ":Layer._seed_generators",
            "keras.src.backend.common.global_state:get_global_attribute",
            "keras.src.backend.common.global_state:set_global_attribute",
        ),
    )
    global_generator = _Global()
    parts_since_rules = 3
    trainer = "keras"

    def parts(self, value: Any, left_out: Collection[str]) -> Parts | None:
        keras = sys.modules["keras"]
        if not issubclass(type(value), (keras.Layer, keras.Optimizer)):
            return None
        try:
            steps = [(".config", _with_lists(value.get_config()))]
        except (NotImplementedError, TypeError, ValueError):
            # This is a user's subclass with no working `get_config`. Keras needs the config to
            # pickle it too, so it gets the fingerprint of any object that cannot be pickled.
            return None
        steps.append((".variables", [variable.numpy() for variable in value.variables]))
        layers = value._flatten_layers() if isinstance(value, keras.Layer) else []
        steps.append((".attributes", [_plain_attributes(layer) for layer in layers]))
        if getattr(value, "compiled", False):
            steps += [
                (".compile_config", _with_lists(value.get_compile_config())),
                (".optimizer", value.optimizer),
            ]
        counted = [(step, part) for step, part in steps if step[1:] not in left_out]
        return Parts(type(value).__qualname__, counted)

    def reduced(self, value: Any) -> tuple[Any, ...] | None:
        layer = sys.modules["keras"].Layer
        if not issubclass(type(value), layer) or type(value).__reduce__ is not layer.__reduce__:
            return None
        load, arguments = value.__reduce__()
        used: list[Any] = [*map(type, value._flatten_layers()), getattr(value, "loss", None)]
        custom = _custom_code_in_config(value)
        # The layers and a plain loss are sure to be needed, so they win if a name is shared.
        custom |= {code.__name__: code for code in used if _is_custom(code)}
        states = [generator.state.numpy() for generator in _generators_of(value)]
        return rebuild_model, (load, arguments, custom, states)


def rebuild_model(
    load: Callable[..., Any], arguments: Any, custom: dict[str, Any], states: list[Any]
) -> Any:
    """Unpickle a model with Keras's own `load`, and give its generators their saved `states`.

    `custom` holds the user's classes and functions, which Keras finds only if they are registered.
    """
    with importlib.import_module("keras").saving.custom_object_scope(custom):
        model = load(*arguments)
    for generator, state in zip(_generators_of(model), states, strict=False):
        generator.state.assign(state)
    return model


def _with_lists(config: Any) -> Any:
    """A copy of `config` with a list in place of each tuple.

    A model is saved through JSON, so a restored one has lists where the original has tuples.
    """
    if type(config) in (list, tuple):
        return list(map(_with_lists, config))
    if type(config) is dict:
        return {name: _with_lists(part) for name, part in config.items()}
    return config


def _plain_attributes(layer: Any) -> dict[str, Any]:
    """The layer's public attributes that are numbers, booleans or texts.

    An attribute that the script has set is in no config, and yet a forked worker sees it.
    """
    public = ((name, value) for name, value in vars(layer).items() if not name.startswith("_"))
    return dict(
        sorted((name, value) for name, value in public if type(value) in (bool, int, float, str))
    )


def _generators_of(model: Any) -> list[Any]:
    return [generator for layer in model._flatten_layers() for generator in layer._seed_generators]


def _custom_code_in_config(model: Any) -> dict[str, Any]:
    """The user's classes and functions that the model's saved config names, by those names.

    A name that two of them share is left out. Loading then fails, where it would otherwise put one
    of them in the place of both.
    """
    config = repr(sys.modules["keras"].saving.serialize_keras_object(model))
    by_name: dict[str, set[Any]] = {}
    for code in _code_held_by(model):
        if _is_custom(code) and repr(code.__name__) in config:
            by_name.setdefault(code.__name__, set()).add(code)
    return {name: found.pop() for name, found in by_name.items() if len(found) == 1}


def _code_held_by(model: Any) -> Iterator[Any]:
    """The functions that a model holds at any depth, and the class of each part with a config."""
    seen: set[int] = set()
    waiting = [model]
    while waiting:
        part = waiting.pop()
        if id(part) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, FunctionType):
            yield part
        elif isinstance(part, (list, tuple)):
            waiting += part
        elif isinstance(part, dict):
            waiting += part.values()
        elif derives_from(part, "keras", "SerializableDict"):  # the arguments of `compile`
            waiting += vars(part).values()
        elif hasattr(type(part), "get_config"):
            yield type(part)
            waiting += getattr(part, "__dict__", {}).values()


def _is_custom(code: Any) -> bool:
    return hasattr(code, "__qualname__") and not str(code.__module__).startswith("keras.")


def _global_state() -> Any:
    return importlib.import_module("keras.src.backend.common.global_state")


LIBRARY = Keras()
