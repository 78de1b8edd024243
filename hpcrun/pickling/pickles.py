"""Pickling with code by name.

Plain cloudpickle stores the script's classes by value. That brings back the bug that the user has just
fixed, breaks `isinstance`, and overwrites classes that a library makes at run time.
"""

import copyreg
import io
import pickle
import weakref
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

import cloudpickle

from hpcrun.model.errors import HpcrunError
from hpcrun.pickling import generators, names
from hpcrun.pickling.pieces import Collector, Pieces
from hpcrun.pickling.reach import Reach, children

PROTOCOL = 5
_NUMBERS = frozenset({int, float, bool})
_ATOMS = _NUMBERS | {str, bytes, type(None)}
_SPARE_BYTES = 1 << 14
_DEEPEST_CULPRIT = 12
_spares: "weakref.WeakKeyDictionary[type, bytes | None]" = weakref.WeakKeyDictionary()

Generators = list[tuple[Any, bool]]  # each with whether the user seeded it


class Unpicklable(HpcrunError, pickle.PicklingError):
    """`what` names the attribute at fault."""

    def __init__(self, what: str) -> None:
        super().__init__(what)
        self.what = what

    def __str__(self) -> str:
        return f"{self.what}. Leave it out, or give its owner a __getstate__ that does."


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    main: Mapping[str, Any] | None = None
    find_classes = True
    met: Generators | None = None

    def reducer_override(self, value: Any) -> Any:
        if not self.find_classes and isinstance(value, type) and type(value) in copyreg.dispatch_table:
            return NotImplemented  # its library makes it again
        if isinstance(value, (type, FunctionType)) and names.is_importable(value, self.main):
            return value.__qualname__
        if isinstance(value, type):
            return self._reduce_class(value)
        if generator := names.global_generator_name(value):
            return names.global_generator, (generator,)  # or a held `np.random.randn` would get its own copy
        if relative := names.within_run(value):
            return names.in_run, (relative,)
        if isinstance(value, io.TextIOWrapper):
            raise TypeError("cannot pickle an open file")  # cloudpickle would swap in a copy of its text
        if self.met is not None and generators.is_generator(value):
            self.met.append((value, generators.is_seeded_by_user(value)))
        return super().reducer_override(value)

    def _reduce_class(self, cls: type) -> Any:
        identity = cls.__bases__[0], cls.__module__, cls.__qualname__
        if self.find_classes and cls.__module__ != "builtins" and names.live_classes(*identity) == [cls]:
            return names.find_class, (*identity, _spare(cls))
        return NotImplemented if type(cls) in copyreg.dispatch_table else super().reducer_override(cls)


def dumps(value: Any, label: str) -> bytes:
    """`label` names the value in an error."""
    if type(value) in _ATOMS:
        return pickle.dumps(value, PROTOCOL)
    try:
        return _dump(value)
    except Exception as error:
        raise _unpicklable(value, label, error) from None


def dumps_candidate(candidate: Any, met: Generators | None = None) -> bytes | Pieces:
    """The random generators that it holds are added to `met`."""
    if type(candidate) in _NUMBERS:
        return pickle.dumps(candidate, PROTOCOL)
    try:
        return _dump_in_pieces(candidate, None, met)
    except Exception as error:
        raise _unpicklable(candidate, "candidate", error) from None


def dumps_function(function: Any, main: Mapping[str, Any] | None) -> bytes | Pieces:
    """For `function_from`, in a worker that has `main` as the script's globals."""
    met: Generators = []  # filled while the function is pickled, and so before its own turn comes
    try:
        return _dump_in_pieces((function, met), main, met)
    except Exception as error:
        raise _unpicklable(function, "function", error) from None


def dumps_checkpoint(state: Any, ours: Any, label: str = "state") -> bytes:
    """The user's state and what we keep with it, in one pickle so that they can share objects."""
    try:
        return _dump((state, ours))
    except Exception as error:
        raise _unpicklable(state, label, error) from None


def dumps_by_value(value: Any, explain: bool = False) -> bytes | Pieces:
    """For `function_from`, in a process without the script. With `explain`, a failure names the global at fault."""
    met: Generators = []
    try:
        return _dump_in_pieces((value, met), {}, met, find_classes=False)
    except Exception as error:
        if not explain:
            raise
        read = Reach({"function": value}).globals.items()
        culprit = next((name for name, data in read if not _can_dump(data)), None)
        what = (
            f"{culprit.removeprefix('__main__.')}, which the function reads,"
            if culprit
            else _culprit(value, "function")
        )
        raise Unpicklable(f"{what} cannot be pickled for this backend ({error})") from None


def loads(data: bytes, buffers: Sequence[Any] | None = None) -> Any:
    return pickle.loads(data, buffers=buffers)


def function_from(loaded: tuple[Any, Generators]) -> Any:
    function, met = loaded
    for generator, seeded_by_user in met:
        generators.note_copy(generator, seeded_by_user)
    return function


def _unpicklable(value: Any, label: str, error: Exception) -> Unpicklable:
    return Unpicklable(f"{_culprit(value, label)} cannot be pickled ({error})")


def _dump_in_pieces(
    value: Any, main: Mapping[str, Any] | None, met: Generators | None, find_classes: bool = True
) -> bytes | Pieces:
    collector = Collector()
    pickler = _Pickler(collector, PROTOCOL, collector.keeps_in_stream)
    pickler.main, pickler.met, pickler.find_classes = main, met, find_classes
    pickler.dump(value)
    return collector.collected()


def _dump(value: Any, find_classes: bool = True) -> bytes:
    file = io.BytesIO()
    pickler = _Pickler(file, PROTOCOL)
    pickler.find_classes = find_classes
    pickler.dump(value)
    return file.getvalue()


def _spare(cls: type) -> bytes | None:
    """The class by value, for a process that has not made it. It goes into every pickle, so it must be small."""
    if cls not in _spares:
        try:
            spare = _dump(cls, find_classes=False)
            _spares[cls] = spare if len(spare) <= _SPARE_BYTES else None
        except Exception:
            _spares[cls] = None
    return _spares[cls]


def _culprit(value: Any, path: str) -> str:
    seen = {id(value)}
    for _ in range(_DEEPEST_CULPRIT):
        faulty = ((step, child) for step, child in children(value) if id(child) not in seen and not _can_dump(child))
        if isinstance(value, io.IOBase) or (found := next(faulty, None)) is None:
            break
        path, value = path + found[0], found[1]
        seen.add(id(value))
    return path


def _can_dump(value: Any) -> bool:
    try:
        _dump(value)
    except Exception:
        return False
    return True
