"""PyArrow, which pandas imports where it is installed."""

from hpcrun.libraries.base import Library


class Pyarrow(Library):
    has_harmless_threads = True  # it makes its thread pools anew after a fork


LIBRARY = Pyarrow()
