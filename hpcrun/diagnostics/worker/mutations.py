"""Noticing that a function changes its own state, so that a result depends on what ran before it.

A snapshot goes over the front of all that the function can reach, runs none of the user's code,
and keeps one small token for each path. A cache, and a table that is loaded on first use, change
too. No result depends on that, so they are told apart by how the user's code treats them.
"""

import array
import functools
import io
import itertools
import operator
import re
import sys
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from hpcrun import libraries
from hpcrun.diagnostics.snapshots import Change, Snapshot, generator_token
from hpcrun.libraries.base import Library
from hpcrun.pickling import generators
from hpcrun.pickling.attributes import PLAIN, children
from hpcrun.pickling.reach import Reach
from hpcrun.pickling.users_code import is_users_code, names_in

if TYPE_CHECKING:
    from dis import Instruction

# `--ignore state:NAME` turns off the warning about NAME, and leaves comparisons as they are.
SILENCING = "state:"

_MOST_PATHS = 4000  # a snapshot holds no more
_MOST_ITEMS = 256  # at most this many items of one container are looked at
_PATHS_FOR_AN_ARRAY = 20  # an array's checksum counts as this many of `_MOST_PATHS`
_CHECKED_BYTES = 1 << 16  # this much of a bytearray or an `array` is looked at
# The step in a path that leads to a summary of a value, such as a checksum or a file's position.
_SUMMARY = " "

_CONTAINERS = (dict, list, tuple, deque, set)
_READERS = (io.TextIOWrapper, io.BufferedReader)
_ITERATORS = (type(iter([0])), type(iter((0,))), type(iter(range(0))))
_NOT_LOADED = (repr(None), repr(False))  # the tokens of what a first load replaces

_LAST_NAME = re.compile(r"\b(\w+)(\[[^\[\]]*\])*$")
_LOOKUPS = frozenset({"get", "setdefault", "getattr", "hasattr"})
# In a line's operations: a branch, an `in`, or a value that is given a local name.
_TESTING_OPERATIONS = re.compile("_IF_|CONTAINS_OP|LOAD_(ATTR|GLOBAL) STORE_FAST")

Part = tuple[str, Any]  # a value, with the step that leads to it


class _Size(NamedTuple):
    """The token of a container. Its items have tokens of their own."""

    is_dict: bool
    length: int


class MutationDetector:
    """Finds the paths at which the state that one function can reach has changed."""

    def __init__(
        self,
        bound: dict[str, Any],
        reach: Reach,
        reseeded: Collection[Any],
        ignored: Collection[str],
        with_private: bool = False,
    ) -> None:
        """Take the first snapshot.

        `bound` is the function's bound data, and `ignored` holds the values of `--ignore`. The
        `reseeded` generators are passed over, since each evaluation gets them anew. `with_private`
        also watches the private attributes that the user's code does not name.
        """
        self._with_private = with_private
        self._bound = bound
        self._code = [function.__code__ for function in reach.users_functions()]
        self._names_used = {name for code in self._code for name in _all_names(code)}
        # An evaluation may bind a global anew, so each snapshot reads it from its namespace.
        self._global_homes = {
            path: home
            for path, home in reach.global_homes.items()
            if not _is_code(reach.globals[path])
        }
        self._code_with_state = _code_with_state(reach)
        self._reseeded = {id(generator): generator for generator in reseeded}
        self._ignored_steps = {step for name in ignored for step in (f".{name}", f"[{name!r}]")}
        self._silenced = [
            name.removeprefix(SILENCING) for name in ignored if name.startswith(SILENCING)
        ]
        self._last = self._take_snapshot()

    def changes(self, with_caches: bool = False) -> list[str]:
        """The paths that have changed since the last call, outermost first.

        Without `with_caches`, what looks like a cache or a first load is not reported.
        """
        before = self._last
        self._last = self._take_snapshot()
        changes = before.changes_to(self._last)
        paths = list(changes)
        if not with_caches:
            if any(self._is_first_load(path, changes[path]) for path in paths):
                # A flag or a size may have been set along with the load, so nothing is reported. A
                # value that goes on changing shows in the next call.
                return []
            paths = [path for path in paths if not self._is_cache(path, changes[path])]
        return [path for path in paths if not self._is_silenced(path)]

    def _is_first_load(self, path: str, change: Change) -> bool:
        """Whether the change looks like loading on first use: from None, False or empty."""
        if isinstance(change.old, _Size) and isinstance(change.new, _Size):
            return change.old.length == 0 and self._may_be_checked_before_filling(path)
        return change.old in _NOT_LOADED

    def _is_cache(self, path: str, change: Change) -> bool:
        """Whether this is a dict that gains keys. An old key's new value has a path of its own."""
        is_dict = isinstance(change.old, _Size) and change.old.is_dict
        return is_dict and self._may_be_checked_before_filling(path)

    def _may_be_checked_before_filling(self, path: str) -> bool:
        """Whether the code may test the container before it adds to it, as it would a cache.

        False for one that the user's code fills without a look at it, such as a log.
        """
        name = _last_name(path)
        if name not in self._names_used:
            return True
        return any(name in _names_tested(code) for code in self._code)

    def _is_silenced(self, path: str) -> bool:
        """Whether `--ignore state:NAME` names this path, or something that holds it."""
        return any(
            path == name or path.startswith((f"{name}.", f"{name}[", name + _SUMMARY))
            for name in self._silenced
        )

    def _take_snapshot(self) -> Snapshot[str, object]:
        snapshot: Snapshot[str, object] = Snapshot()
        queue = deque(self._roots())
        # By id, the values that are not to be entered again. They are held, since a temporary value
        # could otherwise pass its id on to another.
        seen = dict(self._reseeded)
        paths_left = _MOST_PATHS
        loaded = libraries.loaded()
        while queue and paths_left > 0:
            path, value = queue.popleft()
            snapshot[path] = _token(value)
            paths_left -= 1
            if type(value) in PLAIN or id(value) in seen:
                continue
            seen[id(value)] = value
            parts = self._special_parts(path, value, loaded)
            if parts is None:
                parts = self._parts(value)
            else:
                paths_left -= _PATHS_FOR_AN_ARRAY
                parts = itertools.islice(parts, _MOST_ITEMS)
            if len(queue) < paths_left:
                queue.extend(
                    (path + step, part) for step, part in parts if step not in self._ignored_steps
                )
        return snapshot

    def _roots(self) -> Iterator[tuple[str, Any]]:
        roots = dict(self._bound)
        for path, home in self._global_homes.items():
            roots[path.removeprefix("__main__.")] = home.get(_unqualified(path))
        roots.update(self._code_with_state)
        for path, value in roots.items():
            if f".{_unqualified(path)}" not in self._ignored_steps:
                yield path, value

    def _special_parts(
        self, path: str, value: Any, loaded: Sequence[Library]
    ) -> Iterable[Part] | None:
        """What to watch of an input file, or of a value that a library's module knows."""
        if type(value) in _READERS and self._is_read_in_sequence(path, value):
            # A text file refuses to tell its own position while it is being looped over.
            binary = getattr(value, "buffer", value)
            return [(_SUMMARY, binary.tell())]
        for library in loaded:
            parts = library.changing_parts(value)
            if parts is not None:
                return parts
        return None

    def _is_read_in_sequence(self, path: str, file: Any) -> bool:
        """Whether the user's code reads this file without seeking, so its position is state."""
        is_input = not file.closed and not file.writable() and file.seekable()
        return is_input and _last_name(path) in self._names_used and "seek" not in self._names_used

    def _parts(self, value: Any) -> Iterator[Part]:
        hidden = _hidden_state(value)
        if hidden is not None:
            yield _SUMMARY, hidden
        elif not _is_opaque(value):
            parts = _class_defaults(type(value)) | dict(children(value, _MOST_ITEMS))
            for step, part in parts.items():
                if self._with_private or not self._is_private(step):
                    yield step, part

    def _is_private(self, step: str) -> bool:
        """Whether the step is to a private attribute that the user's code does not name.

        Libraries keep their caches in such attributes.
        """
        if not step.startswith("._") or step == ".__self__":
            return False
        return step.removeprefix(".") not in self._names_used


def _code_with_state(reach: Reach) -> dict[str, Any]:
    """The user's classes and functions that may hold state, by their qualified names.

    They can hold it in attributes, closures and default arguments.
    """
    named = set(map(id, reach.globals.values()))
    return {
        code.__qualname__: code
        for code in filter(is_users_code, reach.values())
        if id(code) in named or _holds_data(code)
    }


def _holds_data(code: Any) -> bool:
    return any(not step.startswith(".__") and not _is_code(part) for step, part in children(code))


def _is_code(value: Any) -> bool:
    return issubclass(type(value), (type, ModuleType, FunctionType))


def _class_defaults(kind: type) -> dict[str, Any]:
    """The plain attributes of a class of the user's, by their steps.

    They stand in for an instance's own, so that the first `self.count += 1` shows as a change.
    """
    if not is_users_code(kind):
        return {}
    return {f".{name}": value for name, value in vars(kind).items() if type(value) in PLAIN}


def _unqualified(path: str) -> str:
    """A global's name without its module's."""
    return path.rpartition(".")[2]


def _last_name(path: str) -> str:
    """The last name in a path, before any subscripts."""
    match = _LAST_NAME.search(path)
    return match[1] if match else ""


def _token(value: Any) -> object:
    """What a snapshot keeps of one value: a hash, a repr or a size, or else only its type."""
    kind = type(value)
    if kind in (str, bytes, int):
        return kind, hash(value), value == -1  # -1 has the same hash as -2
    if kind in PLAIN:
        return repr(value)
    for base in _CONTAINERS:
        if issubclass(kind, base):
            return _Size(base is dict, base.__len__(value))
    return kind


def _hidden_state(value: Any) -> int | str | None:
    """A token for an object that keeps its state where no attribute shows it."""
    kind = type(value)
    if kind in (bytearray, array.array):
        return zlib.crc32(memoryview(value)[:_CHECKED_BYTES])
    if kind is itertools.count:
        return repr(value)
    if kind in _ITERATORS:
        return operator.length_hint(value)
    if kind.__module__ == "_csv" and kind.__name__ == "reader":
        return int(value.line_num)
    if kind is io.StringIO and not value.closed:
        return int(value.tell())
    if generators.is_generator(value):
        return generator_token(value)
    return None


def _is_opaque(value: Any) -> bool:
    """Whether a snapshot stays out of this value.

    Loggers, files, locks and compiled functions change in use, and no result depends on that.
    """
    kind = type(value)
    if kind is FunctionType or issubclass(kind, type):
        return not is_users_code(value)
    if issubclass(kind, (*_CONTAINERS, SimpleNamespace, functools.partial)):
        return False
    if kind.__name__ == "Namespace":  # argparse's
        return False
    package = str(kind.__module__).partition(".")[0]
    if package in sys.stdlib_module_names:
        return not callable(value)
    if is_users_code(kind):
        return False
    return any(step == ".__wrapped__" for step, _ in children(value, items=0))


def _all_names(code: CodeType) -> frozenset[str]:
    return names_in(code).union(code.co_varnames, code.co_freevars)


@functools.lru_cache(maxsize=1024)
def _names_tested(code: CodeType) -> frozenset[str]:
    """The names whose values this code may test before it changes them.

    Those are the names on lines that branch or look a key up, and those that get another name.
    """
    if "KeyError" in code.co_names or "IndexError" in code.co_names:
        return _all_names(code)
    tested: set[str] = set()
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            tested |= _names_tested(constant)
    for line in _instructions_by_line(code):
        words = " ".join(instruction.argrepr for instruction in line)
        operations = " ".join(instruction.opname for instruction in line)
        names = set(re.findall(r"\w+", words))
        if names & _LOOKUPS or _TESTING_OPERATIONS.search(operations):
            tested |= names
    return frozenset(tested)


def _instructions_by_line(code: CodeType) -> list[list["Instruction"]]:
    import dis  # needed only once something has changed

    line_starts = dict(dis.findlinestarts(code))
    lines: list[list[Instruction]] = [[]]
    for instruction in dis.get_instructions(code):
        if instruction.offset in line_starts:
            lines.append([])
        lines[-1].append(instruction)
    return lines
