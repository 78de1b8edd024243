"""Whether the state in a checkpoint can stand in for a default that has been edited since."""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from hpcrun import libraries
from hpcrun.identity.outline import LiveNode, is_array
from hpcrun.identity.paths import IgnoredPaths, steps_of
from hpcrun.pickling.attributes import PLAIN
from hpcrun.pickling.reach import Reach
from hpcrun.pickling.users_code import is_users_code

_CONTAINERS = ("tuple", "list", "dict")


class NewAttribute(NamedTuple):
    """An attribute that an object of the user's has in the default, and lacks in the checkpoint."""

    path: str
    owner: Any  # the object in the checkpoint's state
    name: str
    value: Any


class _Pair(NamedTuple):
    path: str
    saved: LiveNode
    default: LiveNode
    # The script takes apart the tuples, lists and dicts at the top of its state, so there every
    # part matters. Inside an object, a library keeps many parts that do not.
    is_in_object: bool


class Fit:
    """Compares the shapes of a checkpoint's state and of the default.

    `misfits` says why the state cannot be used, and is empty if it can.

    A state changes shape as the script works: lists grow, and an optimizer fills its tables. So the
    two are compared only at the `reshaped` paths, where the default has changed shape. If those are
    not known, only the top of the state and the arrays in it are compared.
    """

    def __init__(
        self, saved: LiveNode, default: LiveNode, reshaped: list[str] | None, ignored: IgnoredPaths
    ) -> None:
        self.misfits: list[str] = []
        self.new_attributes: list[NewAttribute] = []
        self._knows_changes = reshaped is not None  # not for a stage that began before format 3
        self._reshaped = [steps_of(path) for path in reshaped or ()]
        self._ignored = ignored
        queue = deque([_Pair("state", saved, default, is_in_object=False)])
        # The pairs that have been compared. Holding them keeps Python from reusing their ids.
        met: dict[tuple[int, int], _Pair] = {}
        while queue:
            pair = queue.popleft()
            if self._is_compared(pair.path) and (pair.saved.key, pair.default.key) not in met:
                met[pair.saved.key, pair.default.key] = pair
                queue.extend(self._compare(pair))

    def _is_compared(self, path: str) -> bool:
        """Whether the path is not ignored, and is at, above or below one that may have changed."""
        if self._ignored.cover(path):
            return False
        if not self._knows_changes:
            return True
        steps = steps_of(path)
        return any(steps[: len(changed)] == changed[: len(steps)] for changed in self._reshaped)

    def _compare(self, pair: _Pair) -> Iterator[_Pair]:
        """Note a misfit between the two values, or else yield the pairs of their parts."""
        path, saved, default, is_in_object = pair
        if saved.value is None or default.value is None:  # None stands for what is yet to be made
            return
        if is_array(saved) and is_array(default):
            if saved.shape != default.shape:
                self._note_other_kinds(pair)
            return
        every_part_matters = not is_in_object and (self._knows_changes or path == "state")
        saved_parts = saved.parts()
        default_parts = default.parts()
        if saved.shape != default.shape and (saved_parts or default_parts) and every_part_matters:
            self._note_other_kinds(pair)
        elif saved_parts and default_parts and not (is_array(saved) or is_array(default)):
            yield from self._compare_parts(
                pair, dict(saved_parts), dict(default_parts), every_part_matters
            )

    def _compare_parts(
        self,
        pair: _Pair,
        saved: dict[str, LiveNode],
        default: dict[str, LiveNode],
        every_part_matters: bool,
    ) -> Iterator[_Pair]:
        """Yield the parts that both values have, and judge each that only one of them has."""
        is_container = pair.default.shape in _CONTAINERS
        for step, part in (saved | default).items():
            path = pair.path + step
            if step in saved and step in default:
                yield _Pair(path, saved[step], default[step], pair.is_in_object or not is_container)
            elif not self._is_compared(path):
                continue
            elif step in saved:
                if self._matters_when_gone(pair.default.shape, part, every_part_matters):
                    self.misfits.append(f"{path} is in the checkpoint, and not in the default")
            elif self._matters_when_new(part, is_container, every_part_matters):
                self.misfits.append(f"{path} is in the default, and not in the checkpoint")
            elif _is_new_attribute(pair, step):
                self.new_attributes.append(
                    NewAttribute(path, pair.saved.value, step[1:], part.value)
                )

    def _matters_when_gone(self, holder: str, part: LiveNode, every_part_matters: bool) -> bool:
        """Whether a part that only the checkpoint has is a misfit. `holder` is its parent's shape.

        An unused key or attribute does no harm, but a removed layer would still be trained.
        """
        if not self._knows_changes:
            return every_part_matters and holder == "tuple"
        return (every_part_matters and holder in ("tuple", "list")) or _holds_arrays(part.value)

    def _matters_when_new(
        self, part: LiveNode, is_in_container: bool, every_part_matters: bool
    ) -> bool:
        """Whether a part that only the default has is a misfit.

        An object's own table, such as a model's layers, cannot be added to from outside.
        """
        is_added_object = self._knows_changes and type(part.value) not in PLAIN
        return (is_in_container and (every_part_matters or is_added_object)) or _holds_arrays(
            part.value
        )

    def _note_other_kinds(self, pair: _Pair) -> None:
        saved, default = (
            node.shape.removeprefix("builtins.") for node in (pair.saved, pair.default)
        )
        self.misfits.append(
            f"{pair.path} is a {saved} in the checkpoint, and a {default} in the default"
        )


def _is_new_attribute(pair: _Pair, step: str) -> bool:
    """Whether `step`, such as ".name", is an attribute that a user's saved object lacks."""
    saved, default = (getattr(node.value, "__dict__", {}) for node in (pair.saved, pair.default))
    return is_users_code(type(pair.saved.value)) and step[1:] in default and step[1:] not in saved


def _holds_arrays(value: Any) -> bool:
    held = Reach({"": value}, through_code=False).values()
    return any(
        library.is_array(part) and part.ndim for part in held for library in libraries.loaded()
    )
