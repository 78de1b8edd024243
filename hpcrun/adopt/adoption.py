"""What the code that adopts a library needs of the script's side."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from hpcrun.adopt.conversation import Conversation, Listener
from hpcrun.ipc.messages import AwaitJournal
from hpcrun.model.facts import CUTS, Cut
from hpcrun.pickling import pickles
from hpcrun.script import scope
from hpcrun.script.runtime import Runtime
from hpcrun.system.process_state import process_state
from hpcrun.worker.prepared import PoolWork

T = TypeVar("T")


class Moment(NamedTuple):
    """A point in a run's history, to be kept with something that is written outside the run."""

    cuts: int  # how often the end of the history had been superseded by then
    submitted: int
    observed: int


class Adoption:
    """The one object that all adopted libraries share."""

    def __init__(self, runtime: Runtime, run_id: str, is_rehearsal: bool) -> None:
        self.runtime = runtime
        self.run_id = run_id
        self.is_rehearsal = is_rehearsal  # `hpcrun check` must change no user's storage
        self._said: set[str] = set()
        self._is_conversing = False

    def is_calling(self) -> bool:
        """Whether it is the script itself that calls, so that the call can be adopted.

        A call cannot be adopted inside an evaluation or on another thread. Nor can it during a
        conversation, since its work could wait for a worker whose evaluation waits for the script.
        """
        return scope.is_script() and not self._is_conversing

    def say_adopted(self, what: str) -> None:
        self._say_once(f"Adopted {what}.")

    def say_not_adopted(self, what: str) -> None:
        """Say once that some work is not adopted. This is for work too brief for a warning."""
        self._say_once(f"Not adopted, and so run again at every resume: {what}.")

    def warn_not_adopted(self, why: str) -> None:
        """Warn once that some work runs as it does without hpcrun.

        `why` is a sentence with no full stop.
        """
        text = f"{why}. So that work is not recorded, and runs again at every resume."
        if text not in self._said:
            self._said.add(text)
            scope.warn_from_any_thread(text)

    def can_take(self, what: str) -> bool:
        """Whether a call from here can be recorded. If it is on another thread, this warns."""
        if scope.is_script():
            return True
        is_in_script = process_state.stages_pid == os.getpid() and not process_state.evaluation
        if is_in_script and threading.current_thread() is not threading.main_thread():
            self.warn_not_adopted(
                f"{what} is used on another thread, where calls have no fixed order"
            )
        return False

    def place(self) -> tuple[int, int]:
        """The numbers of submissions and observations. They change whenever evaluations run."""
        place = self.runtime.session.place
        return place.submitted, place.observed

    def moment(self) -> Moment:
        return Moment(len(self._cuts()), *self.place())

    def is_superseded(self, moment: Moment) -> bool:
        """Whether the run has since been cut back to before that moment, as by `recompute`."""
        later_cuts = self._cuts()[moment.cuts :]
        return any(cut < (moment.submitted, moment.observed) for cut in later_cuts)

    def is_ahead(self, moment: Moment) -> bool:
        """Whether the script has yet to come to that moment, and will."""
        is_later = (moment.submitted, moment.observed) > self.place()
        return is_later and not self.is_superseded(moment)

    def read_once(self, kind: str, read: Callable[[], T]) -> T:
        """What `read` gave here in the first attempt. That is on record before this returns."""
        is_new = not self.runtime.session.replaying
        # In a tuple, even None counts as something seen.
        found: tuple[T] = self._observe(kind, lambda: (read(),), blocking=True)
        if is_new:
            self.runtime.inbox.ask(AwaitJournal())
        return found[0]

    def look_for_news(self, kind: str, read: Callable[[], T | None]) -> T | None:
        """Like `read_once`, for a poll that mostly finds nothing, for which `read` gives None.

        It does not wait for the journal to be written.
        """
        found: T | None = self._observe(kind, read, blocking=False)
        return found

    @contextlib.contextmanager
    def conversation(self, work: PoolWork, listener: Listener) -> Iterator[Conversation]:
        conversation = Conversation(self.runtime, work, listener)
        self._is_conversing = True
        try:
            yield conversation
        finally:
            self._is_conversing = False
            conversation.close()

    def _cuts(self) -> list[Cut]:
        return CUTS.read(self.runtime.history.facts) or []

    def _observe(self, kind: str, read: Callable[[], Any], blocking: bool) -> Any:
        """An observation of any value that can be pickled."""

        def look() -> str | None:
            found = read()
            return None if found is None else self.runtime.link.put(pickles.dumps(found, kind))

        stored = self.runtime.session.observe(kind, look, blocking)
        return self.runtime.session.load_observed(stored) if stored else None

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.runtime.link.notice(text)
            self.runtime.link.flush()
