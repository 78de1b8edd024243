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
        """Whether these calls can be evaluations, and need not go to a real pool.

        `calls` are pairs of arguments and keywords.
        """
        if not self._adoption.can_take(self._name):
            return False
        if shared := self._submitter.find_shared_state(function, calls):
            self._adoption.warn_not_adopted(shared)
        return not shared

    def _real_one(self) -> Any:
        with self._making_real:
            if self._real is None:
                args, kwargs = self._arguments
                # Calling the class would go through the patched `__new__`.
                real = object.__new__(self._original)
                real.__init__(*args, **kwargs)
                self._real = real
        return self._real

    def __del__(self) -> None:
        """Do nothing. The original's `__del__` would read attributes that only a real pool has."""

    def __repr__(self) -> str:
        return f"<{self._name}, adopted by hpcrun>"


def is_under_asyncio() -> bool:
    return "asyncio" in sys.modules and sys.modules["asyncio"]._get_running_loop() is not None


def adopting_new(adoption: Adoption, original: type, ours: type, name: str, **more: Any) -> object:
    """A `__new__` for the `original` class, which gives an instance of `ours` where it can.

    `__new__` is what is patched, since a script comes to it by whichever name or multiprocessing
    context it makes a pool. `more` are attributes for the instance's class.
    """
    members = {"_adoption": adoption, "_original": original, "_name": name, **more}
    adopted = type(original.__name__, (ours, original), members)

    @functools.cache
    def class_for(asked: type) -> type:
        """The adopted class to use for `asked`. Its instances give `asked` as `__class__`."""
        bases = (adopted,) if asked is original else (asked, adopted)
        return type(asked.__name__, bases, {"__class__": asked})

    def new(cls: type, *args: Any, **kwargs: Any) -> Any:
        # `ThreadPool` inherits this method from `Pool`, and is left as it is, with no warning.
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
