"""Pickling with code by name.

Plain cloudpickle stores the script's classes by value. That brings back the bug that the user has
just fixed, breaks `isinstance`, and overwrites classes that a library makes at run time.
"""

import copyreg
import io
import operator
import pickle
import weakref
from collections.abc import Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any, BinaryIO

import cloudpickle

from hpcrun import libraries
from hpcrun.model.errors import HpcrunError, StorageError
from hpcrun.pickling import deferred, generators, hooks, linked_functions, names
from hpcrun.pickling.attributes import children
from hpcrun.pickling.pieces import Collector, Pieces
from hpcrun.pickling.reach import Reach

PROTOCOL = 5
_NUMBERS_AND_NONE = frozenset({int, float, bool, type(None)})
_ATOMS = _NUMBERS_AND_NONE | {str, bytes}
_LARGEST_SPARE_BYTES = 1 << 14
_DEEPEST_CULPRIT = 12  # how many levels `_culprit` goes down
_NO_FILE = "<dynamic-code>"  # what cloudpickle puts in place of a code object's file name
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
    main: Mapping[str, Any] | None = None  # the script's globals, as the loading process has them
    # Whether a class that no module holds is pickled by name, since the loading process may have
    # made it too. Otherwise it is pickled by value.
    find_classes = True
    met: Generators | None = None  # gets each generator that is pickled

    def reducer_override(self, value: Any) -> Any:
        has_known_metaclass = isinstance(value, type) and type(value) in copyreg.dispatch_table
        if has_known_metaclass and not self.find_classes:
            return NotImplemented  # its library makes it again
        if isinstance(value, (type, FunctionType)) and names.is_importable(value, self.main):
            return value.__qualname__
        if isinstance(value, type):
            return self._reduce_class(value)
        if type(value) is FunctionType:
            return super().reducer_override(deferred.with_readable_annotations(value))
        if type(value) is CodeType:
            return self._reduce_code(value)
        if deferred.is_lazy_import(value):
            # This unpickles as the imported object itself, by taking it out of a tuple.
            return operator.getitem, ((value.resolve(),), 0)
        if deferred.is_forward_reference(value):
            return type(value), (value.__forward_arg__,)
        if generator := names.global_generator_name(value):
            # Else a held `np.random.randn` would get a copy of the generator for itself.
            return names.global_generator, (generator,)
        if relative := names.within_run(value):
            return names.in_run, (relative,)
        if isinstance(value, io.TextIOWrapper):
            raise TypeError("cannot pickle an open file")  # cloudpickle would put in its text
        if self.met is not None and generators.is_generator(value):
            self.met.append((value, generators.is_seeded_by_user(value)))
        for library in libraries.loaded():
            if reduced := library.reduced(value):
                return reduced
        if hooks.is_intercepted(value):
            return hooks.reduced(value)
        return super().reducer_override(value)

    def _reduce_code(self, code: CodeType) -> Any:
        """Pickle a code object with its file's name, which cloudpickle replaces from 3.1.3 on.

        Without the name a lambda from a checkpoint would count as generated, and get another
        fingerprint.
        """
        make, parts = self.dispatch_table[CodeType](code)
        return make, tuple(
            code.co_filename if type(part) is str and part == _NO_FILE else part for part in parts
        )

    def _reduce_class(self, cls: type) -> Any:
        """How to pickle a class that no module holds."""
        identity = cls.__bases__[0], cls.__module__, cls.__qualname__
        may_be_found = self.find_classes and cls.__module__ != "builtins"
        if may_be_found and names.live_classes(*identity) == [cls]:
            arguments = *identity, _spare(cls)
            fields = names.fields_of(cls)
            return names.find_class, (arguments if fields is None else (*arguments, fields))
        if type(cls) in copyreg.dispatch_table:
            return NotImplemented
        return super().reducer_override(cls)


class _StreamingPickler(_Pickler):
    """Lets libraries write large values with no copy of them.

    It needs a file that writes what it gets at once, and keeps none of it.
    """

    def reducer_override(self, value: Any) -> Any:
        for library in libraries.loaded():
            if reduced := library.reduced_in_pieces(value):
                return reduced
        return super().reducer_override(value)


class _CheckpointPickler(_StreamingPickler):
    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if type(value) is FunctionType and type(reduced) is tuple:  # it is pickled by value
            return linked_functions.reduction(value, reduced)
        return reduced


def dumps(value: Any, label: str) -> bytes:
    """Pickle a value, or raise `Unpicklable`. `label` names the value in that error."""
    if type(value) in _ATOMS:
        return pickle.dumps(value, PROTOCOL)
    try:
        return _dump(value)
    except Exception as error:
        raise _unpicklable(value, label, error) from None


def dumps_if_number(value: Any) -> bytes | None:
    """The pickle of a plain number or of None, and else None.

    Such a value is the commonest result and a common candidate. It has no hooks, holds nothing and
    always loads, so callers can skip the care that others need, which takes far longer than this.
    """
    return pickle.dumps(value, PROTOCOL) if type(value) in _NUMBERS_AND_NONE else None


def dumps_candidate(candidate: Any, met: Generators | None = None) -> bytes | Pieces:
    """Pickle a candidate, in pieces if it is large. Its generators are added to `met`."""
    try:
        return _dump_in_pieces(candidate, None, met)
    except Exception as error:
        raise _unpicklable(candidate, "candidate", error) from None


def dumps_function(function: Any, main: Mapping[str, Any] | None) -> bytes | Pieces:
    """Pickle a function for `function_from`, in a worker whose script's globals are `main`."""
    # The list is filled while the function is pickled, and is itself pickled after the function.
    met: Generators = []
    try:
        return _dump_in_pieces((function, met), main, met)
    except Exception as error:
        raise _unpicklable(function, "function", error) from None


def dump_result(result: Any, file: Any) -> None:
    _stream(_StreamingPickler(file, PROTOCOL), result, result, "result")


def dump_checkpoint(state: Any, ours: Any, file: Any, label: str = "state") -> None:
    """The user's state and what we keep with it, in one pickle so that they can share objects."""
    _stream(_CheckpointPickler(file, PROTOCOL), (state, ours), state, label)


def _stream(pickler: _Pickler, value: Any, users_part: Any, label: str) -> None:
    """Pickle `value` into the file. A failure is blamed on something in `users_part`."""
    try:
        pickler.dump(value)
    except StorageError:
        raise
    except Exception as error:
        raise _unpicklable(users_part, label, error) from None


def dumps_by_value(value: Any, explain: bool = False) -> bytes | Pieces:
    """Pickle a function for `function_from`, in a process without the script.

    With `explain`, a failure names the global at fault.
    """
    met: Generators = []
    try:
        return _dump_in_pieces((value, met), {}, met, find_classes=False)
    except Exception as error:
        if not explain:
            raise
        what = _culprit_in_function(value)
        raise Unpicklable(f"{what} cannot be pickled for this backend ({error})") from None


def load(file: BinaryIO) -> Any:
    with file:
        return pickle.load(file)


def load_checkpoint(file: BinaryIO) -> tuple[Any, dict[str, Any]]:
    """The state and `ours` of a checkpoint to go on from. `ours` gains a `SavedGlobals`."""
    with file:
        linker = linked_functions.Linker(file)
        state, ours = linker.load()
    return state, ours | {"saved_globals": linker.saved_globals}


def loads(data: bytes | bytearray, buffers: Sequence[Any] | None = None) -> Any:
    return pickle.loads(data, buffers=buffers)


def function_from(loaded: tuple[Any, Generators]) -> Any:
    """The function in a loaded pickle from `dumps_function` or `dumps_by_value`.

    This also notes which of the function's generators the user had seeded.
    """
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
    pickler.main = main
    pickler.met = met
    pickler.find_classes = find_classes
    pickler.dump(value)
    return collector.collected()


def _dump(value: Any, find_classes: bool = True) -> bytes:
    file = io.BytesIO()
    pickler = _Pickler(file, PROTOCOL)
    pickler.find_classes = find_classes
    pickler.dump(value)
    return file.getvalue()


def _spare(cls: type) -> bytes | None:
    """The class pickled by value, for a process that has not made it.

    None if that fails, or if it is large, since every pickle that names the class holds a copy.
    """
    if cls not in _spares:
        try:
            spare = _dump(cls, find_classes=False)
            _spares[cls] = spare if len(spare) <= _LARGEST_SPARE_BYTES else None
        except Exception:
            _spares[cls] = None
    return _spares[cls]


def _culprit(value: Any, path: str) -> str:
    """The path of the innermost part that cannot be pickled."""
    seen = {id(value)}
    while len(seen) <= _DEEPEST_CULPRIT and not isinstance(value, io.IOBase):
        for step, child in children(value):
            if id(child) not in seen and not _can_dump(child):
                path += step
                value = child
                seen.add(id(value))
                break
        else:
            break
    return path


def _culprit_in_function(function: Any) -> str:
    for name, value in Reach({"function": function}).globals.items():
        if not _can_dump(value):
            return f"{name.removeprefix('__main__.')}, which the function reads,"
    return _culprit(function, "function")


def _can_dump(value: Any) -> bool:
    try:
        _dump(value)
    except Exception:
        return False
    return True
