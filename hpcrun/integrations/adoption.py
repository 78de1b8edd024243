"""What an integration can ask of hpcrun when it takes over a library's parallel work, under `--adopt`."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeVar

T = TypeVar("T")
Function = Callable[..., Any]
AskScript = Callable[[Any, bool], Any]  # takes a question, and whether answering it changes anything


class Tasks(Protocol):
    """Workers that see the script as it is at the first submission."""

    def submit(
        self,
        function: Function,
        calls: Iterable[tuple[tuple[Any, ...], dict[str, Any]]],
        known_as: Function | None = None,
    ) -> list[Any]:
        """Returns a future for each call."""

    def when_settled(self, future: Future[Any], then: Callable[[Any], None]) -> None: ...

    def wait(self, satisfied: Callable[[], bool], timeout_s: float | None, feed: Callable[[int], bool]) -> bool:
        """`feed` is to submit that many more, which workers have room for, and says whether it has any left."""

    def shutdown(self, *, cancel_running: bool) -> None: ...


class Listener(Protocol):
    """The script's side of evaluations that put questions to it."""

    def answer(self, id: int, question: Any, recorded: tuple[Any] | None) -> Any:
        """In a replay, `recorded` holds the answer that the evaluation got."""

    def knows_all_of(self, id: int, result: Any) -> bool:
        """False if questions that led to this result are missing from the record. The evaluation then runs again."""


class Ending(NamedTuple):
    id: int
    result: Any
    error: Exception | None
    seconds: float  # that the conversation had lasted by then, in all attempts


class Conversation(Protocol):
    def submit(self, candidate: Any) -> int: ...

    def await_ending(self) -> Ending:
        """Answers questions until an evaluation has ended."""


class Script(Protocol):
    run_id: str
    is_rehearsal: bool  # of `hpcrun check`, which must leave the user's storage as it is

    def is_calling(self) -> bool:
        """False inside an evaluation, on another thread and during a conversation. There the original must run."""

    def say_adopted(self, what: str) -> None: ...

    def say_not_adopted(self, what: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def cpus(self, count: Callable[[], int | None]) -> int:
        """What `count` gave in the first attempt."""

    def place(self) -> object:
        """Changes whenever evaluations may have run."""

    def read_once(self, kind: str, read: Callable[[], T]) -> T:
        """What `read` gave here in the first attempt. That is on record before this returns."""

    def look_for_news(self, kind: str, read: Callable[[], T | None]) -> T | None:
        """The same for a look that mostly finds nothing."""

    def at_end(self, then: Callable[[], None]) -> None: ...

    def unchanged(self) -> AbstractContextManager[None]:
        """Within it, large arrays are taken not to change."""

    def tasks(self, initializer: Function, initargs: tuple[Any, ...], tasks_per_worker: int | None) -> Tasks: ...

    def conversation(
        self, function: Function, around: Callable[[Function, AskScript, Any], Any], listener: Listener
    ) -> AbstractContextManager[Conversation]:
        """Workers call `around` with the function and the candidate."""
