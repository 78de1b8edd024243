"""What an evaluation can ask for while it runs."""

import importlib
import math
import sys
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcrun.identity.randomness import nested_seed
from hpcrun.model.errors import HpcrunError
from hpcrun.model.metrics import Metrics
from hpcrun.model.resources import Grant
from hpcrun.model.settings import Settings
from hpcrun.model.text import inert

if TYPE_CHECKING:
    from numpy.random import Generator

NO_STAGE = "checkpoint() has no restore() before it. Begin with: state = hpcrun.restore(default)"
_MOST_METRICS = 1000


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
        """The evaluation's own lasting folder, made on first use."""
        return self._context.directory

    @property
    def rng(self) -> "Generator":
        """A NumPy generator of its own, which its checkpoints include."""
        return self._context.rng

    @property
    def stop_requested(self) -> bool:
        """Whether to save and return. Once this was true, no return finishes the evaluation."""
        return self._context.should_stop()


class Context:
    """An evaluation under plain Python or inside another: nothing lasts, and nothing stops it."""

    settings = Settings()
    grant: Grant | None = None
    # True during a report that was read from a program's output, and not made by the user's code.
    reports_what_is_printed = False

    def __init__(self, id: int, tries: int = 1) -> None:
        self.id = id
        self.tries = tries
        self.stages_opened = 0  # how many stages `restore` and loops have opened
        self.stage = 0  # the number of the last `restore`'s stage
        self.stopped = False  # the try ends unfinished, even if the function returns
        self.metrics: Metrics = {}  # the last reported value of each metric

    @property
    def directory_to_be(self) -> Path:
        """Where its folder would be. Unlike `directory`, this makes nothing."""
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
        has_room = len(self.metrics) < _MOST_METRICS
        kept = {name: value for name, value in metrics.items() if has_room or name in self.metrics}
        self.metrics |= kept

    def begin_program(self, has_folder: bool) -> Metrics:
        """Call before a program starts. Returns what it had reported in the try it goes on from."""
        return {}

    def attached_metrics(self) -> Metrics:
        """What the evaluation's programs have given to `hpcrun.report`."""
        return {}

    def write_decks(self, fill: Callable[[bytes], bytes], varies: Callable[[bytes], bool]) -> None:
        """Write each template into the evaluation's folder, with its placeholders filled in."""

    def seconds_until_stop(self) -> float:
        """How long it is until a program would be told to stop."""
        return math.inf

    def warn(self, text: str) -> None:
        print(f"hpcrun: Warning: {inert(text)}", file=sys.stderr)

    def pass_on(self, fd: int, output: bytes) -> None:
        """Write a program's output to our own standard output or error."""
        with open(fd, "wb", closefd=False) as stream:
            stream.write(output)

    def limit_reached(self, error: OSError) -> BaseException:
        """What to raise when the machine has no room for a program."""
        return error

    def was_signalled(self) -> bool:
        return False

    def program_must_stop(self) -> bool:
        return False

    def seconds_until_cut(self) -> float:
        """How long a program that must stop has left."""
        return math.inf

    def restore(self, default: Any) -> Any:
        self.stages_opened += 1
        self.stage = self.stages_opened
        return default

    def checkpoint(self, state: Any) -> None:
        if not self.stage:
            raise HpcrunError(NO_STAGE)


def new_generator(seed: int | None) -> "Generator":
    generator: Generator = importlib.import_module("numpy.random").default_rng(seed)
    return generator
