"""What an evaluation can ask for while it runs."""

import importlib
import sys
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcrun.model.errors import HpcrunError
from hpcrun.model.metrics import Metrics
from hpcrun.model.resources import Grant
from hpcrun.model.settings import Settings
from hpcrun.pickling.randomness import nested_seed

if TYPE_CHECKING:
    from numpy.random import Generator

NO_STAGE = "checkpoint() has no restore() before it. Begin with: state = hpcrun.restore(default)"
_MOST_METRICS = 1000

active: "Context | None" = None


class CurrentEvaluation:
    """The evaluation that is running, as `hpcrun.current()` returns it."""

    def __init__(self, context: "Context") -> None:
        self._context = context

    @property
    def id(self) -> int:
        return self._context.id

    @property
    def tries(self) -> int:
        """How often it has been started, this time included."""
        return self._context.tries

    @property
    def directory(self) -> Path:
        """Its own lasting folder, made on first use."""
        return self._context.directory

    @property
    def rng(self) -> "Generator":
        """A NumPy generator of its own, which its checkpoints include."""
        return self._context.rng

    @property
    def stop_requested(self) -> bool:
        """Whether to save and return. Once this was true the evaluation is unfinished, whatever it returns."""
        return self._context.should_stop()


class Context:
    """An evaluation under plain Python or inside another, where nothing lasts and nothing stops it."""

    settings = Settings()
    grant: Grant | None = None

    def __init__(self, id: int, tries: int = 1) -> None:
        self.id = id
        self.tries = tries
        self.stage = 0
        self.stopped = False  # it is unfinished, whatever it does now
        self.metrics: Metrics = {}  # the last of each

    @property
    def directory_to_be(self) -> Path:
        return Path(tempfile.gettempdir(), f"hpcrun-{self.id}")

    @cached_property
    def directory(self) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"hpcrun-{self.id}-"))

    @cached_property
    def rng(self) -> "Generator":
        return new_generator(nested_seed())

    def should_stop(self) -> bool:
        return False

    def report(self, metrics: Metrics) -> None:
        self.metrics |= {
            name: value for name, value in metrics.items() if name in self.metrics or len(self.metrics) < _MOST_METRICS
        }

    def begin_program(self, has_folder: bool) -> Metrics:
        """Returns what the program had reported in the try that it goes on from."""
        return {}

    def write_decks(self, fill: Callable[[bytes], bytes]) -> None:
        pass

    def warn(self, text: str) -> None:
        print(f"hpcrun: Warning: {text}", file=sys.stderr)

    def pass_on(self, fd: int, output: bytes) -> None:
        """What a program has written, to our own standard output or error."""
        with open(fd, "wb", closefd=False) as stream:
            stream.write(output)

    def limit_reached(self, error: OSError) -> BaseException:
        """What to raise when the machine has no room for a program."""
        return error

    def was_signalled(self) -> bool:
        return False

    def program_must_stop(self) -> bool:
        return False

    def restore(self, default: Any) -> Any:
        self.stage += 1
        return default

    def checkpoint(self, state: Any) -> None:
        if not self.stage:
            raise HpcrunError(NO_STAGE)


def new_generator(seed: int | None) -> "Generator":
    generator: Generator = importlib.import_module("numpy.random").default_rng(seed)
    return generator
