"""Having a pool's class give an instance of ours, which falls back on a real one."""

import functools
import sys
import threading
from collections.abc import Iterable
from typing import Any

from hpcrun.adopt.adoption import Adoption
from hpcrun.api.submitter import Submitter

# These subclasses reach their base only through `super()` and its public methods.
_KNOWN_SUBCLASSES = {("schwimmbad.multiprocessing", "MultiPool")}


class StandIn:
    """The part that an adopted pool and an adopted executor share.

    Work that cannot be recorded goes to a real one, which is made when it is first needed.
    """

    _is_adopted = True
    _adoption: Adoption
    _original: Any  # the class that it stands in for
    _name: str  # of that class, for messages
    _submitter: Submitter
    _real: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._arguments = args, kwargs
        self._making_real = threading.Lock()
        super().__init__(*args, **kwargs)

    def _can_record(self, function: Any, calls: Iterable[Any]) -> bool:
        """`calls` are pairs of arguments and keywords."""
        if not self._adoption.can_take(self._name):
            return False
        if shared := self._submitter.find_shared_state(function, calls):
            self._adoption.warn_not_adopted(shared)
        return not shared

    def _real_one(self) -> Any:
        with self._making_real:
            if self._real is None:
                args, kwargs = self._arguments
                real = object.__new__(self._original)
                real.__init__(*args, **kwargs)
                self._real = real
        return self._real

    def __del__(self) -> None:
        """The original's would read attributes that only a real one has."""

    def __repr__(self) -> str:
        return f"<{self._name}, adopted by hpcrun>"


def is_under_asyncio() -> bool:
    return "asyncio" in sys.modules and sys.modules["asyncio"]._get_running_loop() is not None


def adopting_new(adoption: Adoption, original: type, ours: type, name: str, **more: Any) -> object:
    """A `__new__` for the `original` class, which gives an instance of `ours` where it can.

    Every name and context leads to that method. `more` are attributes for the instance's class.
    """
    members = {"_adoption": adoption, "_original": original, "_name": name, **more}
    adopted = type(original.__name__, (ours, original), members)

    @functools.cache
    def class_for(asked: type) -> type:
        bases = (adopted,) if asked is original else (asked, adopted)
        return type(asked.__name__, bases, {"__class__": asked})

    def new(cls: type, *args: Any, **kwargs: Any) -> Any:
        if cls.__name__ == "ThreadPool" or not (adoption.can_take(name) and adoption.is_calling()):
            return object.__new__(cls)
        if cls is not original and (cls.__module__, cls.__name__) not in _KNOWN_SUBCLASSES:
            adoption.warn_not_adopted(f"{cls.__name__} is a subclass of {name}, and not adopted")
        elif is_under_asyncio():
            adoption.warn_not_adopted(f"{name} is used under asyncio")
        else:
            adoption.say_adopted(name)
            return object.__new__(class_for(cls))
        return object.__new__(cls)

    return staticmethod(new)
