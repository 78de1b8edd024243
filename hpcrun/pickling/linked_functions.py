"""Lambdas and nested functions in a checkpoint, which must go on reading their module's globals.

cloudpickle gives such a function a copy of the globals that it reads, which the script's later
changes would not reach. Checkpoints call `new_function` and `fill_function`, so this module's path
and their signatures are part of the disk format.
"""

import pickle
import sys
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, BinaryIO

from hpcrun.model.text import first_few
from hpcrun.pickling.attributes import PLAIN
from hpcrun.pickling.deferred import copy_function_attributes
from hpcrun.pickling.hooks import PublicAttributes
from hpcrun.pickling.reach import Namespace, Reach
from hpcrun.pickling.users_code import is_users_module

_MOST_NAMED = 4


def reduction(function: FunctionType, by_value: tuple[Any, ...]) -> tuple[Any, ...]:
    """How a checkpoint pickles a function, for which cloudpickle's reduction is `by_value`.

    One that is a copy already, as one in a result is, stays a copy.
    """
    name = function.__globals__.get("__name__", "")
    module = sys.modules.get(name)
    if not (is_users_module(module) and vars(module) is function.__globals__):
        return by_value
    make, arguments, state, _, _, set_state = by_value
    return new_function, (name, make, arguments), (set_state, state), None, None, fill_function


def new_function(module: str, make: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Make the function as a copy. That suits a program which only reads the checkpoint."""
    return make(*arguments)


def fill_function(function: FunctionType, filling: tuple[Any, Any]) -> None:
    set_state, state = filling
    set_state(function, state)


class Linker(pickle.Unpickler):
    """Loads a checkpoint to go on from, and gives its functions their modules' own globals."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self.saved_globals = SavedGlobals()
        self._copies: dict[FunctionType, FunctionType] = {}  # by the linked function

    def find_class(self, module: str, name: str) -> Any:
        if module == __name__:
            return {"new_function": self._new, "fill_function": self._fill}[name]
        return super().find_class(module, name)

    def _new(self, module: str, make: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        copy = new_function(module, make, arguments)
        if module not in sys.modules:
            return copy
        namespace = vars(sys.modules[module])
        linked = FunctionType(copy.__code__, namespace, closure=copy.__closure__)
        self._copies[linked] = copy
        self.saved_globals.functions.append(linked)
        self.saved_globals.by_module[module] = copy.__globals__
        return linked

    def _fill(self, function: FunctionType, filling: tuple[Any, Any]) -> None:
        copy = self._copies.get(function, function)
        fill_function(copy, filling)
        copy_function_attributes(copy, function)
        function.__annotations__ = copy.__annotations__
        # The script may assign a global only further down, or inside its loop.
        for name, value in copy.__globals__.items():
            function.__globals__.setdefault(name, value)


class SavedGlobals:
    """The globals that a checkpoint's functions read, with the values that they had at the save."""

    def __init__(self) -> None:
        self.by_module: dict[str, Namespace] = {}
        self.functions: list[FunctionType] = []  # those that have been linked to their modules

    def rebind_parts_of(self, state: Any) -> None:
        """Point each of these globals that was a part of the state at that part, as it is restored.

        That is for `restore` and `drive`, which replace the state's objects.
        """
        if all(type(saved) in PLAIN for _, _, saved in self._each()):
            return  # the walk would find none, and may take long
        parts = Reach({"state": state}, through_code=False, whole=True).objects
        for namespace, name, saved in self._each():
            if type(saved) not in PLAIN and id(saved) in parts:
                namespace[name] = saved

    def relink(self, live_by_saved_id: dict[int, Any]) -> None:
        """Point each global that only the checkpoint has set at the loop's own object for it."""
        for namespace, name, saved in self._each():
            if namespace[name] is saved:
                namespace[name] = live_by_saved_id.get(id(saved), saved)

    def warn_of_changes(
        self, fingerprint: Callable[[Any], str], warn: Callable[[str], None]
    ) -> None:
        """Warn if any of these globals has another value now."""
        changed = []
        with PublicAttributes():  # an object's own pickling code may change it
            for namespace, name, saved in self._each():
                live = namespace[name]
                if live is not saved and fingerprint(live) != fingerprint(saved):
                    changed.append(name)
        if not changed:
            return
        names = first_few(changed, _MOST_NAMED)
        warn(
            f"A lambda or a nested function in the checkpoint reads {names}, which had another "
            "value when that was saved. It gets the present value. If the loop carries the value "
            "from one pass to the next, put it in the state."
        )

    def _each(self) -> Iterator[tuple[Namespace, str, Any]]:
        """Each global's live namespace, its name, and its saved value."""
        for module, saved in self.by_module.items():
            for name, value in saved.items():
                if not name.startswith("__"):
                    yield vars(sys.modules[module]), name, value
