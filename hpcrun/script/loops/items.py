"""Going on in a loop's iterable, and noticing that it is no longer the one that was begun."""

import inspect
import itertools
import numbers
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from hpcrun import libraries
from hpcrun.identity.fingerprint import fingerprint
from hpcrun.identity.randomness import Scope
from hpcrun.model.units import plural
from hpcrun.pickling.attributes import PLAIN
from hpcrun.pickling.in_place import has_state_dict

_GOES_ON = "The loop goes on after them, with the state in its checkpoint."
_START_OVER = "To start it over, resume with --from-top."


def position_marker(iterable: Any, done: int, last: Any) -> dict[str, Any]:
    """What a checkpoint keeps of the iterable, when `last` was the last of `done` items."""
    if _saves_its_position(iterable):
        return {"state_dict": iterable.state_dict()}
    if _can_be_sliced(iterable):
        return {"done": _fingerprint(iterable[:done])}
    return {"last": _fingerprint(last) if _is_constant(last) else None}


def length_of(iterable: Any) -> int:
    """The number of items, or 0 if it is not known."""
    try:
        return len(iterable)
    except (TypeError, NotImplementedError, OverflowError):
        return 0


class RemainingItems:
    """The items that a resumed loop has yet to do.

    Make this object before the checkpoint's state is put back, and use it afterwards. The done
    items are drawn again and dropped, from the state that the loop has at its start, since that
    state may be what shuffles them. A list is only read afterwards, since it may itself be in the
    state.
    """

    def __init__(self, iterable: Any, done: int, marker: dict[str, Any], randomness: Scope) -> None:
        self._iterable = iterable
        self._done = done
        self._marker = marker
        self._iterator: Iterator[Any] | None = None
        self._skipped = done
        self.last_skipped: Any = None  # only of an iterable whose items had to be drawn again
        self._has_other_last = False
        self._draws_as_it_goes = False  # from the script's generators, after its first item
        if "state_dict" in marker and _saves_its_position(iterable):
            self._iterable.load_state_dict(marker["state_dict"])
            self._iterator = iter(iterable)
        elif not _can_be_sliced(iterable):
            self._skip(randomness)

    def items(self) -> Iterator[Any]:
        if self._iterator is not None:
            return self._iterator
        if type(self._iterable) is range:
            return iter(self._iterable[self._done :])
        return itertools.islice(self._iterable, self._done, None)  # a list may yet grow

    def difference(self) -> str | None:
        """A warning, if the items that count as done are not those that were."""
        done = plural(self._done, "item")
        available = self._skipped if self._iterator is not None else len(self._iterable)
        if available < self._done:
            return (
                f"The loop's checkpoint comes after {done}, and it now has only {available:,}. Its "
                f"state is that of the checkpoint. {_START_OVER}"
            )
        # A loader's draws only alter single items, while a generator may reshuffle what is left.
        is_unknown = inspect.isgenerator(self._iterable) and not self._marker.get("last")
        if self._draws_as_it_goes and (self._has_other_last or is_unknown):
            return (
                "The loop's iterable draws random numbers as it goes, so a resume cannot draw the "
                "same items again. If later ones depend on earlier ones, as with a new shuffle for "
                "each epoch, the answer is another. Give it a generator of its own, or use one "
                "loop for the epochs and another inside it."
            )
        differs = self._has_other_last
        if self._iterator is None and self._marker.get("done"):
            differs = _fingerprint(self._iterable[: self._done]) != self._marker["done"]
        if differs:
            return (
                f"The loop has done {done}, and its first ones are now others, or come in another "
                f"order. {_GOES_ON} {_START_OVER}"
            )
        return None

    def _skip(self, randomness: Scope) -> None:
        """Draw and drop the done items, and note any sign that they are not the same as before."""
        self._iterator = iter(self._iterable)
        self._skipped = 0
        # The fingerprint of the script's generators after the first item.
        after_first = None
        for item in itertools.islice(self._iterator, self._done):
            self.last_skipped = item
            self._skipped += 1
            after_first = after_first or fingerprint(randomness.snapshot())
        self._draws_as_it_goes = after_first not in (
            None,
            fingerprint(randomness.snapshot()),
        )
        if self._marker.get("last"):
            self._has_other_last = _fingerprint(self.last_skipped) != self._marker["last"]


def _saves_its_position(iterable: Any) -> bool:
    """A PyTorch module that holds layers has a `state_dict` too, but only of their weights."""
    return has_state_dict(iterable) and not hasattr(type(iterable), "named_modules")


def _can_be_sliced(iterable: Any) -> bool:
    if type(iterable) in (range, list, tuple, str):
        return True
    return any(library.is_array(iterable) for library in libraries.loaded())


def _is_constant(item: Any) -> bool:
    """Whether the loop's body cannot have changed it."""
    if isinstance(item, tuple):
        return all(map(_is_constant, item))
    return type(item) in PLAIN or isinstance(item, (PurePath, numbers.Number))


def _fingerprint(items: Any) -> str | None:
    if type(items) is range:
        items = len(items), *items[:2]  # a longer range begins with the same items
    try:
        return fingerprint(items)
    except Exception:  # a loop's items need have no pickle
        return None
