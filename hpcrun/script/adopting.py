"""`--adopt`: the script's own pools, joblib and Optuna run their work as evaluations."""

import contextlib
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

from hpcrun import integrations
from hpcrun.integrations.adoption import Function, Listener
from hpcrun.integrations.base import Library
from hpcrun.ipc.messages import AwaitJournal, Notice
from hpcrun.pickling import pickles, pieces
from hpcrun.script import scope
from hpcrun.script.conversation import Conversation
from hpcrun.script.links import PoolLimits
from hpcrun.script.session import Session
from hpcrun.script.submitter import Manner, Submitter
from hpcrun.worker.prepared import PoolWork

T = TypeVar("T")


class Adoption:
    """The `Script` that integrations are given."""

    unchanged = staticmethod(pieces.unchanged)

    def __init__(self, session: Session, run_id: str, is_rehearsal: bool) -> None:
        self.run_id, self.is_rehearsal = run_id, is_rehearsal
        self.warn, self.cpus, self.at_end = session.warn, session.cpus, session.at_end.append
        self._session = session
        self._said: set[str] = set()
        self._is_conversing = False

    def install(self, kinds: Collection[str]) -> None:
        """Call before the script's imports."""

        def adopt(library: Library) -> None:
            if library.adopted_as in kinds:
                library.adopt(self)

        integrations.on_import(adopt)
        if "multiprocessing" in kinds:
            from multiprocessing import pool

            from hpcrun.script.pool import Pool

            self._replace(pool.Pool, Pool, "multiprocessing.Pool")
        if "futures" in kinds:
            from concurrent.futures import ProcessPoolExecutor

            from hpcrun.script.executor import Executor

            self._replace(ProcessPoolExecutor, Executor, "ProcessPoolExecutor")

    def is_calling(self) -> bool:
        return scope.is_script() and not self._is_conversing

    def say_adopted(self, what: str) -> None:
        self._say_once(f"Adopted {what}.")

    def say_not_adopted(self, what: str) -> None:
        self._say_once(f"Not adopted, and so run again at every resume: {what}.")

    def place(self) -> object:
        return self._session.place.submitted, self._session.place.observed

    def read_once(self, kind: str, read: Callable[[], T]) -> T:
        is_new = not self._session.replaying
        found: T = self._observe(kind, lambda: (read(),), certain=True)[0]
        if is_new:
            self._session.ask(AwaitJournal())
        return found

    def look_for_news(self, kind: str, read: Callable[[], T | None]) -> T | None:
        found: T | None = self._observe(kind, read, certain=False)
        return found

    def tasks(self, initializer: Function, initargs: tuple[Any, ...], tasks_per_worker: int | None) -> Submitter:
        manner = Manner("this call began", waits_at_exit=False)
        return Submitter(manner, PoolLimits(None, tasks_per_worker), initializer, initargs)

    @contextlib.contextmanager
    def conversation(self, function: Function, around: Function, listener: Listener) -> Iterator[Conversation]:
        conversation = Conversation(self._session, PoolWork(function, around=around), listener)
        self._is_conversing = True  # other work could wait for a worker whose evaluation waits for the script
        try:
            yield conversation
        finally:
            self._is_conversing = False
            conversation.close()

    def _observe(self, kind: str, read: Callable[[], Any], certain: bool) -> Any:
        link = self._session.link

        def look() -> str | None:
            return None if (found := read()) is None else link.put(pickles.dumps(found, kind))

        stored = self._session.observe(kind, look, certain)
        return stored and pickles.loads(link.get(stored))

    def _replace(self, original: type, ours: type, name: str) -> None:
        """By `__new__`, so that every name and context leads here, and subclasses such as `ThreadPool` stay whole."""
        adopted = type(original.__name__, (ours,), {"_is_adopted": True, "__class__": original})  # for `isinstance`

        def new(cls: type, *args: Any, **kwargs: Any) -> Any:
            if self.is_calling():
                if cls is not original:
                    if cls.__name__ != "ThreadPool":
                        self.say_not_adopted(f"{cls.__name__}, a subclass of {name}")
                elif "asyncio" in sys.modules and sys.modules["asyncio"]._get_running_loop():
                    self.say_not_adopted(f"{name} under asyncio")
                else:
                    self.say_adopted(name)
                    return adopted(*args, **kwargs)
            return object.__new__(cls)

        original.__new__ = staticmethod(new)  # type: ignore[assignment]

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._session.link.send(Notice(text))
            self._session.link.flush()
