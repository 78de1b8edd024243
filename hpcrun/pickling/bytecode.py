"""Finding bytecode in a pickle before it is loaded.

A function that has no name to be found by, such as a lambda, is pickled as its bytecode. That means
something else to each minor version of Python, which may crash on it or compute something else.
"""

import io
import pickle
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from hpcrun.pickling import names

THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_MAKERS_OF_CODE = (b"CodeType", b"_create_code")  # the names that cloudpickle and dill use
_HEAD_BYTES = 80  # how much of a pickle's start `_is_class` searches


def other_python(version: str) -> str | None:
    """The minor version of a Python such as "3.11.7", if that is known and is not this one's."""
    minor = ".".join(version.split(".")[:2])
    return minor if minor and minor != THIS_PYTHON else None


def refusal(what: str, version: str) -> str:
    return (
        f"{what} holds bytecode of Python {version}, such as a lambda's, "
        f"which Python {THIS_PYTHON} cannot run."
    )


def is_in(data: bytes | bytearray) -> bool:
    """Whether a pickle holds bytecode anywhere.

    An object may pickle one of its attributes by itself, and give those bytes as its state. This
    searches the raw bytes, so it finds bytecode in such an inner pickle too.
    """
    return any(maker in data for maker in _MAKERS_OF_CODE)


def would_be_loaded(data: bytes, buffers: Sequence[Any] | None = None) -> bool:
    """Whether loading the pickle in this process would use bytecode.

    A class that was made in a function is stored by name, with a spare copy for a process that has
    not made it. The bytecode in such a spare counts only if the spare is needed. Any other failure
    to load is left for the caller's own load to report.
    """
    if not is_in(data):
        return False
    if _is_outside_spares(data):
        return True
    try:
        _WithoutSpares(io.BytesIO(data), buffers=buffers).load()
    except _SpareNeeded:
        return True
    except Exception:
        # The caller's load may get further, as when the script defines a missing class before it.
        return _may_need_spare(data, buffers)
    return False


def _may_need_spare(data: bytes, buffers: Sequence[Any] | None) -> bool:
    """Whether a spare with bytecode is needed, judged by names and without loading any object."""
    try:
        _NamesOnly(io.BytesIO(data), buffers=buffers).load()
    except Exception:  # a pickle that cannot be read to its end may need a spare further on
        return True
    return False


def _is_outside_spares(data: bytes) -> bool:
    """Whether the pickle holds bytecode anywhere but in the spare copies of classes."""
    import pickletools  # few attempts need it

    has_spares = names.__name__.encode() in data
    for _, argument, _ in pickletools.genops(data):
        if isinstance(argument, str) and argument.encode(errors="replace") in _MAKERS_OF_CODE:
            return True
        if isinstance(argument, (bytes, bytearray)) and is_in(argument):
            is_spare = has_spares and _is_class(argument)
            if not is_spare:
                return True
    return False


def _is_class(data: bytes | bytearray) -> bool:
    """Whether a pickle is of a class by value. It then begins with cloudpickle's class maker."""
    return b"_make_skeleton_" in data[:_HEAD_BYTES]


class _SpareNeeded(Exception):
    """This process has not made a class, and the spare copy of it holds bytecode."""


class _WithoutSpares(pickle.Unpickler):
    """Fails where it would need a spare class that holds bytecode."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return _find_class_without_bytecode if found is names.find_class else found


def _find_class_without_bytecode(base: type, module: str, name: str, spare: bytes | None) -> Any:
    if spare and is_in(spare) and len(names.live_classes(base, module, name)) != 1:
        raise _SpareNeeded
    return names.find_class(base, module, name, spare)


class _Anything:
    """Stands in for any class, function or object in a pickle, and keeps nothing."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __call__(self, *args: object) -> "_Anything":
        return self

    __setstate__ = __setitem__ = append = extend = __call__


class _NamesOnly(pickle.Unpickler):
    """Fails as `_WithoutSpares` does, but imports nothing and runs none of the user's code."""

    def find_class(self, module: str, name: str) -> Any:
        is_finder = (module, name) == (names.__name__, names.find_class.__name__)
        return _find_class_by_name if is_finder else _Anything


def _find_class_by_name(_base: object, module: str, name: str, spare: bytes | None) -> type:
    if spare and is_in(spare):
        found = {id(cls) for base in _classes() for cls in names.live_classes(base, module, name)}
        if len(found) != 1:
            raise _SpareNeeded
    return _Anything


def _classes(base: type = object) -> Iterator[type]:
    """All of this process's classes. One with several bases comes more than once."""
    yield base
    subclasses: list[type] = type.__subclasses__(base)
    for cls in subclasses:
        yield from _classes(cls)
