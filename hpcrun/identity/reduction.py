"""An object taken apart as pickle does it, less the details in which equal objects may differ.

These are dropped: the function that would rebuild the object, the order of its attributes, and
whether they are held in a dict or in slots.
"""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from hpcrun.pickling import hooks


class Reduction(NamedTuple):
    arguments: Any
    state: Any  # its attributes by name, unless its class has a form of its own for them
    items: list[Any]
    pairs: list[Any]


class Refusal(NamedTuple):
    """What counts of an object that cannot be pickled: its attributes, if it has any."""

    state: Any


def reduce(value: Any, left_out: Collection[str]) -> Reduction | Refusal | str:
    """Take a value apart by pickle's protocol, without the names in `left_out`.

    The result is a string for an object that is pickled as a global's name, and a `Refusal` for one
    that cannot be pickled.
    """
    try:
        reduced = hooks.reduced(value)
    except (RecursionError, MemoryError):
        raise
    except Exception:
        return Refusal(_merged(getattr(value, "__dict__", None), left_out))
    if isinstance(reduced, str):
        return reduced
    # A reduction may leave off any of its last parts.
    padded: tuple[Any, ...] = (*reduced, None, None, None)
    arguments, state, items, pairs = padded[1:5]
    is_named_tuple = isinstance(value, tuple) and hasattr(value, "_fields")
    # A named tuple is pickled as its class and then its fields, with no names.
    if left_out and is_named_tuple and len(arguments) == len(value) + 1:
        fields = counted(zip(value._fields, value, strict=True), left_out)
        arguments = (arguments[0], *(field for _, field in fields))
    counted_pairs = list(counted(pairs or (), left_out))
    return Reduction(arguments, _merged(state, left_out), list(items or ()), counted_pairs)


def counted(pairs: Iterable[Any], left_out: Collection[str]) -> Iterable[Any]:
    """The pairs whose keys are not left out."""
    if not left_out:
        return pairs
    return (pair for pair in pairs if not _is_left_out(pair[0], left_out))


def _is_left_out(key: Any, left_out: Collection[str]) -> bool:
    return type(key) is str and key in left_out


def are_attributes(state: Any) -> bool:
    """Whether an object's pickled state is a plain dict of attributes by name."""
    return type(state) is dict and all(type(name) is str for name in state)


def _merged(state: Any, left_out: Collection[str]) -> Any:
    """Attributes sorted by name, whether they are held in a dict or in slots."""
    if type(state) is tuple and len(state) == 2 and _are_dict_and_slots(*state):
        in_dict, in_slots = state
        state = (in_dict or {}) | in_slots
    if are_attributes(state):
        return dict(sorted(counted(state.items(), left_out))) or None
    return state


def _are_dict_and_slots(in_dict: Any, in_slots: Any) -> bool:
    """Whether a pair is the state that pickle makes for an object with `__slots__`."""
    if type(in_slots) is not dict:
        return False
    if type(in_dict) is not dict:
        return in_dict is None
    # A name is in both when a class attribute hides its slot, as in DEAP's unpickled constants.
    return all(in_dict.get(name, value) is value for name, value in in_slots.items())
