"""Finding bytecode in a pickle before it is loaded.

A function that has no name to be found by, such as a lambda, is pickled as its bytecode. That means
something else to each minor version of Python, which may crash on it or compute something else.
"""

import io
import pickle
import sys
from collections.abc import Sequence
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
    not made it. The bytecode in such a spare counts only if the spare is needed.
    """
    if not is_in(data):
        return False
    if _is_outside_spares(data):
        return True
    try:
        _WithoutSpares(io.BytesIO(data), buffers=buffers).load()
    except Exception:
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


class _WithoutSpares(pickle.Unpickler):
    """Fails where it would need a spare class that holds bytecode."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return _find_class_without_bytecode if found is names.find_class else found


def _find_class_without_bytecode(
    base: type, module: str, name: str, spare: bytes | None, fields: tuple[str, ...] | None = None
) -> Any:
    return names.find_class(base, module, name, None if spare and is_in(spare) else spare, fields)
