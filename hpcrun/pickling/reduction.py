"""An object taken apart as pickle does it, without what depends on how the object came about."""

import copyreg
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple


class Reduction(NamedTuple):
    arguments: Any
    state: Any  # its attributes by name, unless its class has a form of its own for them
    items: list[Any]
    pairs: list[Any]


class Refusal(NamedTuple):
    """Of an object that cannot be pickled. A lock or a file says nothing by its state, but other objects may."""

    state: Any


def reduce(value: Any, left_out: Collection[str]) -> Reduction | Refusal | str:
    """A string is the name under which the object is found."""
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    except (RecursionError, MemoryError):
        raise
    except Exception:
        return Refusal(_merged(getattr(value, "__dict__", None), left_out))
    if isinstance(reduced, str):
        return reduced
    arguments, (state, items, pairs) = reduced[1], (*reduced[2:], None, None, None)[:3]
    if left_out and isinstance(value, tuple) and hasattr(value, "_fields") and len(arguments) == len(value) + 1:
        arguments = (arguments[0], *(field for _, field in counted(zip(value._fields, value, strict=True), left_out)))
    return Reduction(arguments, _merged(state, left_out), list(items or ()), list(counted(pairs or (), left_out)))


def counted(pairs: Iterable[Any], left_out: Collection[str]) -> Iterable[Any]:
    """Those whose key is not left out."""
    return (pair for pair in pairs if not (type(pair[0]) is str and pair[0] in left_out)) if left_out else pairs


def are_attributes(state: Any) -> bool:
    return type(state) is dict and all(type(name) is str for name in state)


def _merged(state: Any, left_out: Collection[str]) -> Any:
    """Attributes by name, whether they are held in a dict or in slots, and whenever they were set."""
    if type(state) is tuple and len(state) == 2 and _are_dict_and_slots(*state):
        state = (state[0] or {}) | state[1]
    if are_attributes(state):
        return dict(sorted(counted(state.items(), left_out))) or None
    return state


def _are_dict_and_slots(in_dict: Any, in_slots: Any) -> bool:
    if type(in_slots) is not dict:
        return False
    # A name is in both when a class attribute hides its slot, as in DEAP's constants once they are unpickled.
    return in_dict is None or (type(in_dict) is dict and all(in_dict.get(k, v) is v for k, v in in_slots.items()))
