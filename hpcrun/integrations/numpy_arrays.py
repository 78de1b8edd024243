"""NumPy's arrays, by what they hold, whatever their layout in memory."""

import sys
import zlib
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import numpy

from hpcrun.integrations.base import Contents, Library

_WHOLE_BYTES = 1 << 18
_SAMPLED = 4096  # elements of a larger array


class NumpyArrays(Library):
    def get_options(self) -> dict[str, Any]:
        return dict(numpy.geterr())

    def set_options(self, options: dict[str, Any]) -> None:
        numpy.seterr(**options)

    def contents(self, value: Any) -> Contents | None:
        if _is_masked(value):  # its pickle holds a fill value that merely printing it sets
            return Contents(b"M", (value.data, numpy.ma.getmaskarray(value)))
        if not (_is_array(value) or isinstance(value, numpy.generic)):
            return None
        dtype = value.dtype
        if dtype.names:
            held: Any = [(name, value[name]) for name in dtype.names]  # without the padding
        elif dtype.char in "gG":
            held = [str(number) for number in numpy.ravel(value)]  # long doubles are padded too
        elif dtype.hasobject or not dtype.itemsize:
            held = numpy.ravel(value).tolist()
        else:
            held = b"#" + blake2b(numpy.ravel(value).view("u1"), digest_size=16).digest()
        return Contents(b"A" if isinstance(value, numpy.ndarray) else b"a", (dtype.str, value.shape, held))

    def changing_parts(self, value: Any) -> Iterable[tuple[str, Any]] | None:
        if issubclass(type(value), numpy.generic):
            return [(" ", repr(value))]
        if not issubclass(type(value), numpy.ndarray):
            return None
        if isinstance(value, numpy.memmap) or value.dtype.hasobject:
            return []  # a look at a mapped file would read it
        plain = numpy.asarray(value)
        sample = plain if plain.nbytes <= _WHOLE_BYTES else plain.flat[:: plain.size // _SAMPLED + 1]
        return [(" ", f"{plain.shape} {zlib.crc32(sample.tobytes())}")]


def _is_array(value: Any) -> bool:
    """Other subclasses hold more than their elements, such as a unit."""
    return type(value) in (numpy.ndarray, numpy.memmap)


def _is_masked(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("numpy.ma"), "MaskedArray", None)


LIBRARY = NumpyArrays()
