"""What a function can reach of the script: the data bound to it, and the globals that its code names."""

import contextlib
import functools
import itertools
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from types import (
    BuiltinMethodType,
    CodeType,
    FrameType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from hpcrun.pickling import rules
from hpcrun.pickling.installed import is_library

# The walk runs for every `map`, so it looks at the front of a long container, and gives up at some size.
_ITEMS = 1024
_OBJECTS = 20_000
_CO_OPTIMIZED = 1  # the flag of a function's code; importing `inspect` for it would slow every start
PLAIN = frozenset({int, float, complex, str, bytes, bool, type(None)})


def is_users(module: object) -> bool:
    """Whether this is the script or a module of the user's own, rather than an installed library."""
    if not issubclass(type(module), ModuleType):
        return False
    namespace = object.__getattribute__(module, "__dict__")  # which does not wake a lazy module
    path = namespace.get("__file__")
    return namespace.get("__name__") == "__main__" or (
        isinstance(path, str) and not is_library(path, rules.current.version)
    )


def users_modules() -> dict[str, ModuleType]:
    return _users_modules(len(sys.modules), next(reversed(sys.modules)), sys.modules.get("__main__"))


@functools.lru_cache(maxsize=1)
def _users_modules(*state_of_imports: object) -> dict[str, ModuleType]:
    """Going over all modules takes a millisecond after a fork, which every `map` would pay."""
    found = {name: module for name, module in list(sys.modules.items()) if is_users(module)}
    found.pop("__mp_main__", None)  # multiprocessing's alias of the script
    return dict(sorted(found.items()))


def users_code() -> dict[str, Any]:
    """The functions and classes at the top of the user's modules. A candidate may lead to any of them."""
    return {
        f"{prefix}.{name}": value
        for prefix, module in users_modules().items()
        for name, value in sorted(vars(module).items())
        if isinstance(value, (type, FunctionType)) and value.__module__ == prefix
    }


def callers_variables() -> dict[str, Any]:
    """Those of the user's code that led to this call, outermost first. A local one has its function's name in front.

    In a worker that is only the evaluation's code, although the script's frames lie below it.
    """
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__") != "hpcrun.worker.evaluation":
        if is_users(sys.modules.get(frame.f_globals.get("__name__", ""))):
            frames.append(frame)
        frame = frame.f_back
    found: dict[str, Any] = {}
    for frame in reversed(frames):
        variables, in_function = frame.f_locals, frame.f_code.co_flags & _CO_OPTIMIZED
        prefix = f"{frame.f_code.co_name}()." if in_function else ""
        found |= {prefix + name: variables[name] for name in sorted(variables) if not name.startswith("__")}
        if in_function and sys.version_info < (3, 13):
            variables.clear()  # a copy that the frame keeps, and with it a model that the function has since dropped
    return found


def captured(function: FunctionType, defaults: bool) -> dict[str, Any]:
    """The values in a function's closure and, if asked, its default arguments."""
    code, found = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    if defaults:
        parameters = reversed(code.co_varnames[: code.co_argcount])
        found.update(zip(parameters, reversed(function.__defaults__ or ()), strict=False))
        found.update(function.__kwdefaults__ or {})
    return found


def children(value: Any, items: int | None = _ITEMS) -> Iterator[tuple[str, Any]]:
    """What `value` holds, each with the step that leads to it, such as `.name` or `[3]`."""
    kind = type(value)
    if issubclass(kind, dict):
        for index, (key, item) in enumerate(itertools.islice(dict.items(value), items)):
            yield f"[{key if type(key) in PLAIN else index!r}]", item
    elif issubclass(kind, (list, tuple, deque)):
        yield from ((f"[{index}]", item) for index, item in enumerate(itertools.islice(value, items)))
    for name, item in sorted(_attributes(value).items(), key=lambda pair: str(pair[0])):
        yield f".{name}", item


def _attributes(value: Any) -> Mapping[str, Any]:
    """Read without running the user's code, as a property or `__getattr__` would."""
    kind: Any = type(value)
    if kind is FunctionType:
        return {**vars(value), **captured(value, defaults=True)}
    if kind in (MethodType, BuiltinMethodType):
        return {"__self__": value.__self__, "__func__": getattr(value, "__func__", None)}
    if issubclass(kind, ModuleType) or str(kind.__module__).startswith("hpcrun."):  # an executor leads to all of ours
        return {}
    if issubclass(kind, type):
        return {**vars(value), "__bases__": value.__bases__} if _defined_by_user(value) else {}
    found: dict[str, Any] = {}
    with contextlib.suppress(AttributeError, TypeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for name, slot in _slots(kind):
        with contextlib.suppress(AttributeError):
            found[name] = slot.__get__(value)
    return found


@functools.lru_cache(maxsize=1024)
def _slots(kind: Any) -> list[tuple[str, Any]]:
    """Also the fields of built-in holders: `partial`, `property`, `staticmethod`."""
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return [(name, slot) for name, slot in members if type(slot) is MemberDescriptorType]


def _defined_by_user(thing: Any) -> bool:
    return is_users(sys.modules.get(getattr(thing, "__module__", None) or ""))


def is_users_code(value: Any) -> bool:
    """Whether this is a class or function that the user wrote. A decorator's wrapper only bears their name."""
    if type(value) is FunctionType:
        return is_users(sys.modules.get(value.__globals__.get("__name__", "")))
    return issubclass(type(value), type) and _defined_by_user(value)


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> frozenset[str]:
    inner = (names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(code.co_names).union(*inner)


def _globals_named(function: FunctionType) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with the namespace that holds it. Includes `config.RATE` for a module of the user's, wherever imported."""
    named = sorted(names_in(function.__code__))
    spaces = [function.__globals__, *(vars(sys.modules[n]) for n in named if is_users(sys.modules.get(n)))]
    for space in spaces:  # which grows
        for name in named:
            if name in space:
                if not is_users(value := space[name]):
                    yield f"{space.get('__name__')}.{name}", space
                elif all(vars(value) is not known for known in spaces):
                    spaces.append(vars(value))


class Reach:
    """A breadth-first walk from some roots. Paths depend on names alone, so they hold in any process."""

    def __init__(self, roots: Mapping[str, Any], through_code: bool = True, whole: bool = False) -> None:
        """Unless it is to be `whole`, it leaves out the ends of long containers and whatever lies too far."""
        self.roots = roots
        self.globals: dict[str, Any] = {}
        self.global_homes: dict[str, dict[str, Any]] = {}  # the namespace of each, where it may be bound anew
        self.objects: dict[int, tuple[str, Any]] = {}  # each with its path, by id
        queue, items = deque(roots.items()), None if whole else _ITEMS
        while queue and (whole or len(self.objects) < _OBJECTS):
            path, value = queue.popleft()
            if id(value) in self.objects or (not through_code and issubclass(type(value), (type, FunctionType))):
                continue
            self.objects[id(value)] = path, value
            queue.extend((path + step, child) for step, child in children(value, items) if type(child) not in PLAIN)
            if _defined_by_user(type(value)):
                queue.append((f"{path}.__class__", type(value)))
            if type(value) is FunctionType and is_users_code(value):
                homes = dict(_globals_named(value))
                named = {path: home[path.rpartition(".")[2]] for path, home in homes.items()}
                self.globals.update(named)
                self.global_homes.update(homes)
                queue.extendleft(reversed(named.items()))  # ahead of bulk data, which may use up the budget
        self._unvisited = queue

    def modules(self) -> set[str]:
        """The names of those that the walk met, and of those that define what it met."""
        found = set()
        for _, value in self.objects.values():
            if type(value) is ModuleType:
                found.add(value.__name__)
            else:
                found.add(str((value if issubclass(type(value), (type, FunctionType)) else type(value)).__module__))
        return found

    def left_out(self) -> list[Any]:
        """The values that the walk met, and did not go through to their end."""
        met = (value for _, value in self.objects.values() if issubclass(type(value), (dict, list, tuple, deque)))
        return [value for value in met if len(value) > _ITEMS] + [value for _, value in self._unvisited]


def reach_of(function: Any) -> Reach:
    """All that an evaluation of `function` may come to use."""
    return Reach({"function": function} | users_code())
