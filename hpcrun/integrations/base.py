"""What an integration may offer. Every hook has a default that does nothing."""

import _random
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from hpcrun.integrations.adoption import Script

LARGE_ELEMENTS = 1 << 17
_HEAP_TYPE = 1 << 9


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
    packages: tuple[str, ...]  # through which a function would use it


class GeneratorKind(ABC):
    """A family of random generator objects."""

    types: tuple[type, ...]
    since_rules = 1  # a run that began under earlier rules leaves them alone
    # Whether a checkpoint includes those that the code around it holds, although they are not in its state.
    saved_unasked = False

    @abstractmethod
    def is_own_stream(self, generator: Any) -> bool:
        """False for the library's global generator, and for one that has no state."""

    @abstractmethod
    def seed_of(self, generator: Any) -> int | str | None:
        """The last seed that it was given, or any text if that is not known as a number. None if it had none."""

    @abstractmethod
    def reseed(self, generator: Any, seed: int) -> None:
        """In place, from 128 bits."""

    @abstractmethod
    def get_state(self, generator: Any) -> Any: ...

    @abstractmethod
    def set_state(self, generator: Any, state: Any) -> None: ...


class GlobalGenerator(ABC):
    """The generator behind a library's plain functions."""

    name: str  # in the derivation of its seed, and in checkpoints
    since_rules = 1  # a run that began under earlier rules does not seed it

    @abstractmethod
    def seed(self, seed: int) -> None:
        """From 128 bits."""

    @abstractmethod
    def get_state(self) -> Any: ...

    @abstractmethod
    def set_state(self, state: Any) -> None: ...


class Library:
    """One library. Its module in this package holds an instance, as `LIBRARY`."""

    global_generator: GlobalGenerator | None = None
    generators: GeneratorKind | None = None
    harmless_names: frozenset[str] = frozenset()  # as if given to `--ignore`; they are part of the disk format
    adopted_as: str | None = None  # its name in `--adopt-only`
    has_harmless_threads = False  # native ones, which do not stand in the way of a fork

    def make_repeatable(self, entropy: Callable[[], int]) -> None:
        """Patch the library, which has just been imported. `entropy` gives 128 bits from the run's seed."""

    def adopt(self, script: "Script") -> None:
        """Take over the parallel work of the library, which has just been imported."""

    def has_worked(self) -> bool:
        """Whether there are signs of work that `adopt` would have taken over."""
        return False

    def fork_hazard(self) -> ForkHazard | None:
        return None

    def get_options(self) -> dict[str, Any]:
        """The settings of this process that change results. A forked worker has them, and a fresh one needs them."""
        return {}

    def set_options(self, options: dict[str, Any]) -> None:
        pass

    def only_draws(self, value: object) -> bool:
        """Whether a thread, or a pool's initializer, serves nothing but a display on the terminal."""
        return False

    def is_shared_memory(self, value: Any) -> bool:
        """Whether other processes see what is written to this."""
        return False

    def is_large(self, value: Any) -> bool:
        """Whether this is an array or a table whose fingerprint is worth remembering."""
        return False

    def is_array(self, value: Any) -> bool:
        """Whether `contents` and `elements` apply. An array's pickle depends on more than what it holds."""
        return False

    def contents(self, array: Any) -> Contents:
        raise NotImplementedError

    def elements(self, array: Any) -> Parts | None:
        """To point at a difference with. None if it is a single value."""
        return None

    def parts(self, value: Any, left_out: Collection[str]) -> Parts | None:
        """All that counts of any other value whose pickle holds more, in fingerprints from rules 2 on."""
        return None

    def changing_parts(self, value: Any) -> Iterable[tuple[str, Any]] | None:
        """What to watch for a change, where the public attributes would show too little or too much.

        Each part comes with the step that leads to it, or with a space if it is a summary. This must be quick.
        """
        return None


def twister_words(seed: int) -> list[int]:
    """The whole state of a Mersenne Twister, for libraries whose own seeding keeps only 32 bits."""
    return list(_random.Random(seed).getstate()[:-1])


def is_heap_type(cls: type) -> bool:
    """Whether it was made at run time, as by a `class` statement. A built-in one is compiled into its library."""
    return bool(cls.__flags__ & _HEAP_TYPE)
