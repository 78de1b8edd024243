"""What an evaluation can ask for while it runs."""

import importlib
import tempfile
import threading
import time
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcrun.model.channel import Channel
from hpcrun.model.errors import Damaged, HpcrunError, StorageError, Suspended
from hpcrun.model.messages import Answer, Evaluate, Message, Notice, Save, ShouldStop, StorageFailed
from hpcrun.pickling import pickles
from hpcrun.pickling.randomness import Scope, derive
from hpcrun.store import files, values
from hpcrun.store.layout import RunDirectory

if TYPE_CHECKING:
    from numpy.random import Generator

NO_STAGE = "checkpoint() has no restore() before it. Begin with: state = hpcrun.restore(default)"
_ASK_EVERY_S = 0.1

active: "Context | None" = None


class Evaluation:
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
    """An evaluation under plain Python, where nothing lasts and nothing stops it."""

    def __init__(self, id: int, tries: int = 1) -> None:
        self.id = id
        self.tries = tries
        self.stage = 0
        self.stopped = False

    @cached_property
    def directory(self) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"hpcrun-{self.id}-"))

    @cached_property
    def rng(self) -> "Generator":
        return _new_generator(None)

    def should_stop(self) -> bool:
        return False

    def restore(self, default: Any) -> Any:
        self.stage += 1
        return default

    def checkpoint(self, state: Any) -> None:
        if not self.stage:
            raise HpcrunError(NO_STAGE)


class Line:
    """A worker's way to its supervisor and its run."""

    def __init__(self, channel: Channel, run: RunDirectory, writer: values.ValueWriter) -> None:
        self.channel = channel
        self.run = run
        self.writer = writer
        self._lock = threading.Lock()  # frameworks call back from threads of their own

    def tell(self, message: Message) -> None:
        with self._lock:
            self.channel.send(message)
            self.channel.flush()

    def ask(self, question: Message) -> Any:
        with self._lock:
            self.channel.send(question)
            self.channel.flush()
            if not isinstance(answer := self.channel.receive(), Answer):
                raise Suspended
            return answer.value


class SupervisedContext(Context):
    def __init__(self, task: Evaluate, line: Line, scope: Scope) -> None:
        super().__init__(task.id, task.tries)
        self._task = task
        self._line = line
        self._scope = scope
        self._saves = 0  # on the way to the present state, in all tries
        self._asked = 0.0
        self._listing: files.Listing | None = None

    @cached_property
    def directory(self) -> Path:
        path = self._line.run.evaluation(self._task.folder)
        try:
            files.make_folder(path)
        except StorageError as error:
            raise self.storage_failed(error) from None
        self._listing = files.listing(path)
        return path

    def folder_changed(self) -> bool:
        return self._listing is not None and self._listing != files.listing(self.directory)

    @cached_property
    def rng(self) -> "Generator":
        generator = self._scope.generators["rng"] = _new_generator(derive(self._scope.name, "rng"))
        return generator

    def should_stop(self) -> bool:
        if not self.stopped and time.monotonic() - self._asked > _ASK_EVERY_S:
            self.stopped = self._line.ask(ShouldStop())
            self._asked = time.monotonic()
        return self.stopped

    def restore(self, default: Any) -> Any:
        self.stage += 1
        for stage, number, stored in reversed(self._task.saves):
            if stage != self.stage:
                continue
            try:
                state, randomness = pickles.loads(values.load(self._line.run, stored))
            except Damaged as error:
                self._line.tell(Notice(f"{error}, so evaluation {self.id} goes on from an earlier point."))
                continue
            if "rng" in randomness["generators"]:
                _ = self.rng
            self._scope.rewind(randomness)
            self._saves = number
            return state
        return default

    def checkpoint(self, state: Any) -> None:
        super().checkpoint(state)
        began = time.monotonic()
        data = pickles.dumps_checkpoint(state, self._scope.snapshot())
        self._saves += 1
        try:
            stored = self._line.writer.put_checkpoint(f"e{self._task.folder}-{self.tries}-{self._saves}", data)
        except StorageError as error:
            raise self.storage_failed(error) from None
        if self._line.ask(Save(self.stage, self._saves, stored, time.monotonic() - began)) or self.stopped:
            self.stopped = True
            raise Suspended

    def storage_failed(self, error: StorageError) -> Suspended:
        """It is the run that failed, not this evaluation."""
        self.stopped = True
        self._line.tell(StorageFailed(str(error)))
        return Suspended()


def _new_generator(seed: int | None) -> "Generator":
    generator: Generator = importlib.import_module("numpy.random").default_rng(seed)
    return generator
