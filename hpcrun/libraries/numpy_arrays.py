"""NumPy's arrays, by what they hold, whatever their layout in memory."""

import mmap
import sys
import zlib
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import numpy

from hpcrun.libraries.base import LARGE_ELEMENTS, Contents, Library, Parts, indices_of
from hpcrun.libraries.requirements import Requirements

_WHOLE_BYTES = 1 << 18  # an array of up to this size is watched for changes in full
_SAMPLED = 4096  # of a larger array, at most this many elements are watched


class NumpyArrays(Library):
    requires = Requirements(oldest=(1, 21))

    def get_options(self) -> dict[str, Any]:
        return dict(numpy.geterr())

    def set_options(self, options: dict[str, Any]) -> None:
        numpy.seterr(**options)

    def is_shared_memory(self, value: Any) -> bool:
        if not isinstance(value, numpy.ndarray) or not value.flags.writeable:
            return False
        if getattr(value, "mode", None) == "c":  # a map that is copied on write
            return False
        while isinstance(value, (numpy.ndarray, memoryview)):
            value = value.obj if isinstance(value, memoryview) else value.base
        # `_wrapper` is how multiprocessing marks the ctypes arrays that it has put in shared
        # memory.
        return isinstance(value, mmap.mmap) or hasattr(value, "_wrapper")

    def is_large(self, value: Any) -> bool:
        return type(value) is numpy.ndarray and value.size >= LARGE_ELEMENTS

    def is_array(self, value: Any) -> bool:
        """True of plain, mapped and masked arrays, and of NumPy's scalars.

        Other subclasses hold more than their elements, such as a unit.
        """
        return (
            type(value) in (numpy.ndarray, numpy.memmap)
            or isinstance(value, numpy.generic)
            or _is_masked(value)
        )

    def elements(self, array: Any) -> Parts | None:
        if _is_masked(array):
            return Parts(
                "masked array", [(".data", array.data), (".mask", numpy.ma.getmaskarray(array))]
            )
        if not array.shape:
            return None
        shape = f"{array.dtype} array of shape {array.shape}"
        if array.dtype.names:
            return Parts(shape, ((f"[{name!r}]", array[name]) for name in array.dtype.names))
        return Parts(
            shape, ((str(list(index)), array.item(index)) for index in indices_of(array.shape))
        )

    def contents(self, array: Any) -> Contents:
        if _is_masked(array):  # its pickle holds a fill value that merely printing it sets
            return Contents(b"M", (array.data, numpy.ma.getmaskarray(array)))
        dtype = array.dtype
        if dtype.names:
            held: Any = [(name, array[name]) for name in dtype.names]  # without the padding
        elif dtype.char in "gG":
            held = [str(number) for number in numpy.ravel(array)]  # long doubles are padded too
        elif dtype.hasobject or not dtype.itemsize:
            held = numpy.ravel(array).tolist()
        else:
            held = b"#" + blake2b(numpy.ravel(array).view("u1"), digest_size=16).digest()
        return Contents(
            b"A" if isinstance(array, numpy.ndarray) else b"a", (dtype.str, array.shape, held)
        )

    def changing_parts(self, value: Any) -> Iterable[tuple[str, Any]] | None:
        if issubclass(type(value), numpy.generic):
            return [(" ", repr(value))]
        if not issubclass(type(value), numpy.ndarray):
            return None
        if isinstance(value, numpy.memmap) or value.dtype.hasobject:
            return []  # a look at a mapped file would read it
        plain = numpy.asarray(value)
        sample = (
            plain if plain.nbytes <= _WHOLE_BYTES else plain.flat[:: plain.size // _SAMPLED + 1]
        )
        return [(" ", f"{plain.shape} {zlib.crc32(sample.tobytes())}")]

    def can_fill(self, value: Any) -> bool:
        return isinstance(value, numpy.ndarray) and value.flags.writeable

    def fill(self, array: Any, saved: Any) -> None:
        array[...] = saved


def _is_masked(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("numpy.ma"), "MaskedArray", None)


LIBRARY = NumpyArrays()
