"""numba, whose compiled functions draw from generators of their own."""

import ctypes
from collections.abc import Collection
from typing import Any

from numba import _helperlib
from numba.core.dispatcher import Dispatcher

from hpcrun.libraries.base import GlobalGenerator, Library, Parts, twister_words
from hpcrun.libraries.requirements import Requirements


class _Twister(ctypes.Structure):
    """numba's `rnd_state_t`.

    It is read directly, since numba's `rnd_get_state` leaves out the cached normal variate.
    """

    _fields_ = (
        ("index", ctypes.c_int),
        ("words", ctypes.c_uint32 * 624),
        ("has_gauss", ctypes.c_int),
        ("gauss", ctypes.c_double),
    )


class _Global(GlobalGenerator):
    """numba's generators of the calling thread: one for `random`, one for `numpy.random`.

    Only compiled code can seed them through the public interface, and compiling takes longer than
    many evaluations do.
    """

    name = "numba"
    since_rules = 2

    def seed(self, seed: int) -> None:
        for offset, address in enumerate(_addresses()):
            words = twister_words(seed + offset)
            _helperlib.rnd_set_state(address, (len(words), words))

    def get_state(self) -> Any:
        return [bytes(_Twister.from_address(address)) for address in _addresses()]

    def set_state(self, state: Any) -> None:
        for address, saved in zip(_addresses(), state, strict=True):
            ctypes.memmove(address, saved, ctypes.sizeof(_Twister))


class Numba(Library):
    requires = Requirements(
        names=(
            "numba._helperlib:rnd_set_state",
            "numba._helperlib:rnd_get_py_state_ptr",
            "numba._helperlib:rnd_get_np_state_ptr",
        )
    )
    global_generator = _Global()

    def parts(self, value: Any, left_out: Collection[str]) -> Parts | None:
        """A compiled function counts as the Python function that it was made from.

        Its pickle holds a random id, and the types that it was compiled for.
        """
        if issubclass(type(value), Dispatcher):
            return Parts("numba function", [(".py_func", value.py_func)])
        return None


def _addresses() -> tuple[int, int]:
    return _helperlib.rnd_get_py_state_ptr(), _helperlib.rnd_get_np_state_ptr()


LIBRARY = Numba()
