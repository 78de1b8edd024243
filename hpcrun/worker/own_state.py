"""Noticing that a function changes its own state, which makes a result depend on what ran before it.

A glance goes over the front of all that the function can reach, runs none of the user's code, and keeps one small
token for each path. Two glances are compared. A table that is loaded on first use, and a cache, are not counted.
"""

import array
import functools
import io
import itertools
import operator
import pickle
import re
import sys
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from hpcrun import integrations
from hpcrun.pickling import generators
from hpcrun.pickling.reach import PLAIN, Reach, children, is_users_code, names_in

# Before a name given to `--ignore`, this stops the watch of it, and leaves comparisons as they are.
SILENCING = "state:"
_PATHS = 4000
_ITEMS = 256
_PATHS_FOR_AN_ARRAY = 20  # what its checksum costs, in plain paths
_CONTAINERS = (dict, list, tuple, deque, set)
_READERS = (io.TextIOWrapper, io.BufferedReader)
_ITERATORS = (type(iter([0])), type(iter((0,))), type(iter(range(0))))
_LAST_NAME = re.compile(r"(\w+)(\[[^\]]*\])*$")
_NOT_LOADED = (repr(None), repr(False))  # the tokens of what a first load replaces
_SUMMARY = " "  # in place of a step, before something that stands for all of a value's contents
_LOOKUPS = frozenset({"get", "setdefault", "getattr", "hasattr"})


class _Size(NamedTuple):
    """The token of a container."""

    is_dict: bool
    length: int


Glance = dict[str, object]


class OwnState:
    """The state that one function can reach, as it was at the last look."""

    def __init__(self, bound: dict[str, Any], reach: Reach, reseeded: Collection[Any], ignored: Collection[str]):
        """`reseeded` are the generators that each evaluation gets anew. `ignored` are names."""
        met = [value for _, value in reach.objects.values() if is_users_code(value)]
        self._code = [value.__code__ for value in met if type(value) is FunctionType]
        self._named = {name for code in self._code for name in _all_names(code)}
        self._bound = bound
        self._global_homes = {p: home for p, home in reach.global_homes.items() if not _is_code(reach.globals[p])}
        named = set(map(id, reach.globals.values()))
        # Classes and functions hold state too: in attributes, closures and default arguments.
        self._holders = {one.__qualname__: one for one in met if id(one) in named or _holds_data(one)}
        self._reseeded = {id(generator): generator for generator in reseeded}
        self._ignored = {form for name in ignored for form in (f".{name}", f"[{name!r}]")}
        silenced = [name.removeprefix(SILENCING) for name in ignored if name.startswith(SILENCING)]
        self._silenced = tuple(name + follower for name in silenced for follower in ".[ ")  # with all that they hold
        self._last = self._glance()

    def changes(self, with_caches: bool = False) -> list[str]:
        """The paths that have changed since the last look, outermost first."""
        before, self._last = self._last, self._glance()
        changed = {path: (old, new) for path, old in before.items() if (new := self._last.get(path, old)) != old}
        if not with_caches and any(self._is_first_load(path, *tokens) for path, tokens in changed.items()):
            return []  # a flag or a size may have been set with it; what goes on changing shows at the next look
        paths = (path for path, tokens in changed.items() if with_caches or not self._is_cache(path, *tokens))
        return [path for path in paths if not f"{path} ".startswith(self._silenced)]

    def _is_first_load(self, path: str, old: object, new: object) -> bool:
        if isinstance(old, _Size) and isinstance(new, _Size):
            return not old.length and self._may_be_asked_first(path)
        return old in _NOT_LOADED

    def _is_cache(self, path: str, old: object, new: object) -> bool:
        """A dict that gains keys. A changed value of an old key has a path of its own."""
        return isinstance(old, _Size) and old.is_dict and self._may_be_asked_first(path)

    def _may_be_asked_first(self, path: str) -> bool:
        """False for a container that the user's code fills without looking what is there, as it does a log."""
        name = _last_name(path)
        return name not in self._named or any(name in _names_tested(code) for code in self._code)

    def _is_read_in_sequence(self, path: str, file: Any) -> bool:
        """Whether the user's own code reads this file without seeking, so that its position is state."""
        is_input = not file.closed and not file.writable() and file.seekable()
        return is_input and _last_name(path) in self._named and "seek" not in self._named

    def _glance(self) -> Glance:
        named = {path: home.get(path.rpartition(".")[2]) for path, home in self._global_homes.items()}
        roots = self._bound | {path.removeprefix("__main__."): value for path, value in named.items()} | self._holders
        queue = deque(root for root in roots.items() if f".{root[0].rpartition('.')[2]}" not in self._ignored)
        glance: Glance = {}
        # `seen` holds the values, lest the id of one that was made for this glance recur.
        seen, budget, libraries = dict(self._reseeded), _PATHS, integrations.loaded()
        while queue and budget > 0:
            path, value = queue.popleft()
            glance[path], budget = _token(value), budget - 1
            if type(value) in PLAIN or id(value) in seen:
                continue
            seen[id(value)] = value
            parts = next((parts for one in libraries if (parts := one.changing_parts(value)) is not None), None)
            if type(value) in _READERS and self._is_read_in_sequence(path, value):
                parts = [(_SUMMARY, _position(value))]
            budget -= 0 if parts is None else _PATHS_FOR_AN_ARRAY
            if len(queue) < budget:
                steps = self._parts(value) if parts is None else itertools.islice(parts, _ITEMS)
                queue.extend((path + step, part) for step, part in steps if step not in self._ignored)
        return glance

    def _parts(self, value: Any) -> Iterator[tuple[str, Any]]:
        if (hidden := _hidden_state(value)) is not None:
            yield _SUMMARY, hidden
        elif not _is_opaque(value):
            # An attribute that the class has, and the instance not yet, is one that changes when it is first set.
            kind = type(value)
            inherited = {f".{n}": v for n, v in vars(kind).items() if type(v) in PLAIN} if is_users_code(kind) else {}
            for step, part in (inherited | dict(children(value, _ITEMS))).items():
                # A library keeps its caches in private attributes.
                if not step.startswith("._") or step[1:] in self._named or step == ".__self__":
                    yield step, part


def _is_code(value: Any) -> bool:
    return issubclass(type(value), (type, ModuleType, FunctionType))


def _position(file: Any) -> int:
    """Of the bytes: a text file refuses to tell its own while it is being looped over."""
    return int(getattr(file, "buffer", file).tell())


def _last_name(path: str) -> str:
    return match[1] if (match := _LAST_NAME.search(path)) else ""


def _holds_data(code: Any) -> bool:
    return any(not (step.startswith(".__") or _is_code(part)) for step, part in children(code))


def _token(value: Any) -> object:
    kind = type(value)
    if kind in (str, bytes, int):
        return kind, hash(value), value == -1  # which has the hash of -2
    if kind in PLAIN:
        return repr(value)
    if base := next((base for base in _CONTAINERS if issubclass(kind, base)), None):
        return _Size(base is dict, base.__len__(value))
    return kind


def _hidden_state(value: Any) -> int | str | None:
    """Of the objects that keep theirs where no attribute shows it."""
    kind = type(value)
    if kind in (bytearray, array.array):
        return zlib.crc32(memoryview(value)[: 1 << 16])
    if kind is itertools.count:
        return repr(value)
    if kind in _ITERATORS:
        return operator.length_hint(value)
    if kind.__module__ == "_csv" and kind.__name__ == "reader":
        return int(value.line_num)
    if kind is io.StringIO and not value.closed:
        return int(value.tell())
    if generators.is_generator(value):
        return zlib.crc32(pickle.dumps(generators.state_of(value)))
    return None


def _is_opaque(value: Any) -> bool:
    """Loggers, files, locks and compiled functions change as they are used, and no result depends on that."""
    kind = type(value)
    if kind is FunctionType or issubclass(kind, type):
        return not is_users_code(value)
    if issubclass(kind, (*_CONTAINERS, SimpleNamespace, functools.partial)) or kind.__name__ == "Namespace":
        return False
    if str(kind.__module__).partition(".")[0] in sys.stdlib_module_names:
        return not callable(value)
    return not is_users_code(kind) and any(step == ".__wrapped__" for step, _ in children(value, 0))


def _all_names(code: CodeType) -> frozenset[str]:
    return names_in(code).union(code.co_varnames, code.co_freevars)


@functools.lru_cache(maxsize=1024)
def _names_tested(code: CodeType) -> frozenset[str]:
    """The names on lines that branch or look a key up, and those that are given another name."""
    import dis

    if not {"KeyError", "IndexError"}.isdisjoint(code.co_names):
        return _all_names(code)
    starts, lines = dict(dis.findlinestarts(code)), [[]]  # type: ignore[var-annotated]
    for instruction in dis.get_instructions(code):
        if instruction.offset in starts:
            lines.append([])
        lines[-1].append(instruction)
    tested: list[Iterable[str]] = [_names_tested(inner) for inner in code.co_consts if isinstance(inner, CodeType)]
    for line in lines:
        names = {name for one in line for name in re.findall(r"\w+", one.argrepr)}
        operations = " ".join(one.opname for one in line)
        if names & _LOOKUPS or re.search("_IF_|CONTAINS_OP|LOAD_(ATTR|GLOBAL) STORE_FAST", operations):
            tested.append(names)
    return frozenset().union(*tested)
