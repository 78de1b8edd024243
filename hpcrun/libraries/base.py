"""What the support for a library may offer. Every hook has a default that does nothing."""

import _random
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from hpcrun.libraries.requirements import Requirements
from hpcrun.system.process_state import process_state

LARGE_ELEMENTS = 1 << 17  # an array or a table with at least this many elements `is_large`
_HEAP_TYPE = 1 << 9  # CPython's `Py_TPFLAGS_HEAPTYPE`

# Takes a task's number in its parallel call, and the task's function. Returns a function that seeds
# its process and then does the task.
SeedTask = Callable[[int, Callable[..., Any]], Callable[..., Any]]


class Contents(NamedTuple):
    """What a value's fingerprint is made of. Both fields are part of the disk format."""

    tag: bytes
    values: tuple[Any, ...]


class Parts(NamedTuple):
    """A value taken apart: each part with the step that leads to it, such as `.name` or `[3]`."""

    shape: str  # its type, and whatever else counts that is not among the parts
    steps: Iterable[tuple[str, Any]]


class ForkHazard(NamedTuple):
    """A runtime that has been started, and that hangs or fails in a forked process."""

    name: str
    packages: tuple[str, ...]  # the packages through which a function would use the runtime


class GeneratorKind(ABC):
    """A family of random generator objects."""

    types: tuple[type, ...]
    since_rules = 1  # a run that began under earlier rules leaves them alone
    # Whether a checkpoint also saves such generators from the variables of the user's running code,
    # although they are not in the state that it was given.
    saved_unasked = False

    @abstractmethod
    def is_own_stream(self, generator: Any) -> bool:
        """Whether the generator has a state of its own, and is not the library's global one."""

    @abstractmethod
    def seed_of(self, generator: Any) -> int | str | None:
        """The last seed that the generator was given, or None if it was given none.

        If the seed is not a known number, any text may stand for it.
        """

    @abstractmethod
    def reseed(self, generator: Any, seed: int) -> None:
        """Seed the generator in place, from 128 bits."""

    @abstractmethod
    def get_state(self, generator: Any) -> Any: ...

    @abstractmethod
    def set_state(self, generator: Any, state: Any) -> None: ...


class GlobalGenerator(ABC):
    """The generator behind a library's plain functions."""

    name: str  # its seed is derived from this name, and checkpoints hold it
    since_rules = 1  # a run that began under earlier rules does not seed it

    @abstractmethod
    def seed(self, seed: int) -> None:
        """Seed the global generator from 128 bits."""

    @abstractmethod
    def get_state(self) -> Any: ...

    @abstractmethod
    def set_state(self, state: Any) -> None: ...


class Library:
    """One library. Its module in this package holds an instance, as `LIBRARY`."""

    requires = Requirements()  # no hook is called for a version that does not meet these
    global_generator: GlobalGenerator | None = None
    generators: GeneratorKind | None = None
    # Names whose values the library varies harmlessly. Runs under rules 2 treat them as if they
    # were given to `--ignore`. Later rules have `counted_attributes` and `parts` for that.
    names_left_out_by_rules_2: frozenset[str] = frozenset()
    parts_since_rules = 2  # under earlier rules, its values count as they are pickled
    adopted_as: str | None = None  # its name in `--adopt-only`, and in the package `adopt`
    adopted_since_rules = 1  # a run that began under earlier rules would get other ids
    trainer: str | None = None  # the module in `adopt.trainers` that adopts its trainer
    has_harmless_threads = False  # its native threads do not stand in the way of a fork

    def make_repeatable(self, entropy: Callable[[], int]) -> None:
        """Patch the library, just imported, so that it does the same in every attempt.

        `entropy` gives 128 bits from the run's seed.
        """

    def seed_own_workers(self, begin_call: Callable[[], SeedTask | None]) -> None:
        """Patch the library, just imported, so that it seeds each task that it sends to a process.

        `begin_call` is for the start of each parallel call. If it gives None, nothing is seeded.
        """

    def flush(self) -> None:
        """A checkpoint is being made, so write out what a resume would not write again."""

    def fork_hazard(self) -> ForkHazard | None:
        return None

    def after_fork(self) -> None:
        """In a process just forked from the script: let go of what works only in the script."""

    def get_options(self) -> dict[str, Any]:
        """This process's settings that change results. A worker that is not forked needs them."""
        return {}

    def set_options(self, options: dict[str, Any]) -> None:
        pass

    def is_progress_display(self, value: object) -> bool:
        """Whether a thread, or a pool's initializer, serves only a display on the terminal."""
        return False

    def makes_progress_bar(self, code: CodeType) -> bool:
        """Whether this is the code that asks an iterable for its length, to draw a bar for it."""
        return False

    def is_shared_memory(self, value: Any) -> bool:
        """Whether other processes see what is written to this."""
        return False

    def is_large(self, value: Any) -> bool:
        """Whether this is an array or a table whose fingerprint is worth remembering."""
        return False

    def is_array(self, value: Any) -> bool:
        """Whether `contents` and `elements` apply. Equal arrays can have different pickles."""
        return False

    def contents(self, array: Any) -> Contents:
        raise NotImplementedError

    def elements(self, array: Any) -> Parts | None:
        """An array's parts, to point at a difference with. None if it is a single value."""
        return None

    def parts(self, value: Any, left_out: Collection[str]) -> Parts | None:
        """The parts that count in the fingerprint of a value whose pickle holds more than those.

        This is for values other than arrays. `left_out` has names of parts to omit. None means that
        the library has no special treatment for the value.
        """
        return None

    def reduced(self, value: Any) -> tuple[Any, ...] | None:
        """How to pickle a value whose own pickle fails, or loses what results depend on.

        The answer is a tuple such as `__reduce__` returns, or None for any other value.
        """
        return None

    def reduced_in_pieces(self, value: Any) -> tuple[Any, ...] | None:
        """How to pickle a large value with no copy of it, into a file that writes at once."""
        return None

    def counted_attributes(self, value: Any, attributes: dict[str, Any]) -> dict[str, Any]:
        """The pickled attributes, less those that the library varies harmlessly (rules 3 on)."""
        return attributes

    def changing_parts(self, value: Any) -> Iterable[tuple[str, Any]] | None:
        """What to watch for a change, where the public attributes show too little or too much.

        Each part comes with the step that leads to it, such as `.name`. A part that summarises the
        whole value has `" "` in place of a step. This must be quick.
        """
        return None

    def can_fill(self, value: Any) -> bool:
        """Whether this is an array that `fill` can write to."""
        return False

    def fill(self, array: Any, saved: Any) -> None:
        """Give `array` the elements of `saved`, which has its shape, in place."""
        raise NotImplementedError

    def get_extras(self, value: Any) -> dict[Any, Any]:
        """What results depend on, and neither the value's `state_dict` nor its pickle holds."""
        return {}

    def set_extras(self, value: Any, parts: dict[Any, Any]) -> None:
        """Put back some of what `get_extras` gave."""


def next_place(purpose: str) -> str | None:
    """A name for this point of the run, the same in every attempt and unlike any other.

    A tracker uses it to find what an earlier attempt has begun. It is None where there is no scope
    of seeds, as on another thread, and in a library's own worker, which does not know its run.

    The name ends in a count of the calls with this `purpose`. That count is kept with the counts of
    the seeds that were drawn, so checkpoints hold it.
    """
    scope = process_state.this_threads_randomness()
    if scope is None or scope.is_task:
        return None
    stream = f"place/{purpose}"
    count = scope.drawn[stream] = scope.drawn.get(stream, 0) + 1
    _, _, owner = scope.name.partition("/")
    if process_state.evaluation:  # an id that is used again has a folder of another name
        owner = process_state.evaluation.directory_to_be.name
    return f"{process_state.run_id[:8]}-{owner.replace('/', '')}-{count}"


def derives_from(value: Any, package: str, name: str) -> bool:
    """Whether `value` is an instance of the package's class of that name, with no import."""
    bases = (base for base in type(value).__mro__ if base.__name__ == name)
    return any(base.__module__.partition(".")[0] == package for base in bases)


def without(mapping: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name not in names}


def indices_of(shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """The index of each element of an array. `itertools.product` would first list every axis."""
    if not shape:
        yield ()
        return
    for first in range(shape[0]):
        for rest in indices_of(shape[1:]):
            yield first, *rest


def twister_words(seed: int) -> list[int]:
    """The whole state of a Mersenne Twister, for libraries whose own seeding keeps only 32 bits."""
    return list(_random.Random(seed).getstate()[:-1])


def is_heap_type(cls: type) -> bool:
    """Whether it was made at run time, as by a `class` statement, and not compiled in."""
    return bool(cls.__flags__ & _HEAP_TYPE)
