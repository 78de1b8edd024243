"""What a function can reach of the script: the data bound to it, and the globals that it names.

An inherited generator's stream is named by the first path on which `Reach` finds it. So the order
of the walk, and where it gives up, are part of the disk format.
"""

import gc
import itertools
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from types import FrameType, FunctionType, ModuleType
from typing import Any

from hpcrun.pickling import deferred
from hpcrun.pickling.attributes import FRONT_ITEMS, PLAIN, children
from hpcrun.pickling.users_code import (
    is_users_class,
    is_users_function,
    is_users_module,
    names_in,
    top_level_code,
)

_MOST_OBJECTS = 20_000  # the walk runs for every `map`, so it gives up at some size
_CODE = (type, FunctionType, ModuleType, FrameType)  # these lead to everything else in the process

Namespace = dict[str, Any]


class Reach:
    """A breadth-first walk by attributes, from some named roots.

    From a function of the user's it goes on to the globals that the code names. Paths are made of
    names alone, such as `__main__.config['rate']`, so they are the same in any process.
    """

    def __init__(
        self, roots: Mapping[str, Any], through_code: bool = True, whole: bool = False
    ) -> None:
        """Walk from the roots. Without `through_code`, functions and classes are passed over.

        Unless it is to be `whole`, the walk leaves out the ends of long containers, and whatever
        lies beyond its first 20,000 objects.
        """
        self.roots = roots
        self.objects: dict[int, tuple[str, Any]] = {}  # by id: the path, and the object
        self.globals: dict[str, Any] = {}  # those that the code names, by path
        self.global_homes: dict[str, Namespace] = {}  # by path: where the global can be rebound
        self._queue = deque(roots.items())
        self._walk(through_code, whole)

    def values(self) -> list[Any]:
        return [value for _, value in self.objects.values()]

    def users_functions(self) -> list[FunctionType]:
        return list(filter(is_users_function, self.values()))

    def modules(self) -> set[str]:
        """The names of the modules that the walk met, and of those that define what it met."""
        return set(map(_module_of, self.values()))

    def unfinished(self) -> list[Any]:
        """The values that the walk met, and did not go through to their end."""
        long_containers = [
            value
            for value in self.values()
            if issubclass(type(value), (dict, list, tuple, deque)) and len(value) > FRONT_ITEMS
        ]
        return long_containers + [value for _, value in self._queue]

    def _walk(self, through_code: bool, whole: bool) -> None:
        queue = self._queue
        items = None if whole else FRONT_ITEMS
        while queue and (whole or len(self.objects) < _MOST_OBJECTS):
            path, value = queue.popleft()
            kind = type(value)
            if id(value) in self.objects:
                continue
            if not through_code and issubclass(kind, (type, FunctionType)):
                continue
            self.objects[id(value)] = path, value
            for step, child in children(value, items):
                if type(child) not in PLAIN:
                    queue.append((path + step, child))
            if is_users_class(kind):
                queue.append((f"{path}.__class__", kind))
            if is_users_function(value):
                self._follow_globals(value)

    def _follow_globals(self, function: FunctionType) -> None:
        """Note the globals that the function names, and put them at the front of the queue."""
        named = {}
        for name, home in _globals_named(function):
            path = f"{home.get('__name__')}.{name}"
            named[path] = home[name]
            self.global_homes[path] = home
        self.globals.update(named)
        # They go ahead of bulk data, which may use up the count of objects.
        self._queue.extendleft(reversed(named.items()))


def reach_of(function: Any) -> Reach:
    """All that an evaluation of `function` may come to use."""
    return Reach({"function": function} | top_level_code())


def _globals_named(function: FunctionType) -> Iterator[tuple[str, Namespace]]:
    """The globals that a function's code names, each with the namespace that holds it.

    That includes `config.RATE` where `config` is a module of the user's, wherever it is imported.
    """
    names = sorted(names_in(function.__code__))
    namespaces = [function.__globals__]
    namespaces += map(vars, filter(is_users_module, map(sys.modules.get, names)))
    for namespace in namespaces:  # the list grows as modules are found
        for name in names:
            if deferred.is_lazy_import(namespace.get(name)):
                deferred.import_if_users(namespace, name)
            if name not in namespace or deferred.is_lazy_import(namespace[name]):
                continue
            value = namespace[name]
            if not is_users_module(value):
                yield name, namespace
            elif all(vars(value) is not known for known in namespaces):
                namespaces.append(vars(value))


def _module_of(value: Any) -> str:
    kind = type(value)
    if kind is ModuleType:
        return str(value.__name__)
    if issubclass(kind, (type, FunctionType)):
        return str(value.__module__)
    return str(kind.__module__)


class BulkSearch:
    """Finds out quickly whether what a `Reach` has left unfinished holds an object of some type.

    Only then is a whole walk, which gives the object's path, worth its time. The search remembers
    the data in which it found nothing, since a data set comes up again at every `map`.
    """

    def __init__(self) -> None:
        # The values of the last search that found nothing. They are held so that no other object
        # gets one of their ids.
        self._searched: list[Any] = []
        self._searched_lengths: dict[int, int] = {}  # by id
        self._question: object = None  # the types and the known paths that they were searched for

    def finds(self, values: list[Any], types: tuple[type, ...], known: dict[str, Any]) -> bool:
        """Whether `values` lead to an object of these types, apart from those `known` by path."""
        question = types, list(known)
        if question != self._question:
            # If the front of the data has other such objects than before, its end may have too.
            self._question = question
            self._searched = []
            self._searched_lengths = {}
        lengths = {id(value): _length(value) for value in values}
        unsearched = [
            value for value in values if self._searched_lengths.get(id(value)) != lengths[id(value)]
        ]
        if _lead_to(unsearched, types, seen=set(map(id, known.values()))):
            return True
        self._searched = values
        self._searched_lengths = lengths
        return False


def _length(value: Any) -> int:
    return len(value) if isinstance(value, (list, dict)) else 0


def _lead_to(level: list[Any], types: tuple[type, ...], seen: set[int]) -> bool:
    """Whether the values in `level` lead to an object of these types whose id is not `seen`.

    The search takes a whole level at a time, so that the work for each object is done in C.
    """
    while level:
        compound = _of_types(level, set(map(type, level)) - PLAIN)
        unseen = dict(zip(map(id, compound), compound, strict=True))
        for key in seen.intersection(unseen):
            del unseen[key]
        seen.update(unseen)
        kinds = set(map(type, unseen.values()))
        if any(issubclass(kind, types) for kind in kinds):
            return True
        # The collector would follow code to everything. `Reach` follows only the user's, by name.
        code = _of_types(list(unseen.values()), {kind for kind in kinds if issubclass(kind, _CODE)})
        from_code = Reach({str(id(one)): unseen.pop(id(one)) for one in code})
        level = gc.get_referents(*unseen.values()) + from_code.unfinished() + from_code.values()
    return False


def _of_types(values: list[Any], kinds: set[type]) -> list[Any]:
    """The values whose exact type is one of `kinds`, picked with no loop in Python."""
    return list(itertools.compress(values, map(kinds.__contains__, map(type, values))))
