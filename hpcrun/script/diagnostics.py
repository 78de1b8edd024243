"""All that the script's side tells the code that only warns and explains."""

from collections.abc import Callable, Iterable
from types import FunctionType
from typing import TYPE_CHECKING, Any

from hpcrun.model.records import Checkpointed, Submitted
from hpcrun.script.client.submissions import Call, Callee

if TYPE_CHECKING:
    from hpcrun.script.replay.matching import Mismatch

# Is called before each call of a function in a pool, and warns if its workers' data is out of date.
CheckWorkersData = Callable[[Callee], None]


class Diagnostics:
    """Ignores all that it is told, as befits plain Python.

    A supervised script gets a subclass from `hpcrun.diagnostics`, which nothing here imports.
    """

    def check_call(self, call: Call, id: int) -> None:
        """A call is about to be submitted."""

    def check_initargs(self, initargs: tuple[Any, ...], submitted: int) -> None:
        """A pool is about to get its workers."""

    def stop_sampling(self) -> None:
        """Stop sampling the script for advice on what would record its work.

        That work is being recorded, or has ended.
        """

    def watch_recorded_call(self, call: Call, generators: Iterable[Any]) -> Callable[[], None]:
        """A recorded call is about to run. Returns what to call once it has.

        A replay gives the `generators` their new states, so the call may change those.
        """
        return lambda: None

    def watch_workers_data(self, since: str, bound: dict[str, Any]) -> CheckWorkersData:
        """A pool's workers are getting their copy of the script's globals, and of `bound` data.

        Returns a check that warns if the script has changed those since. `since` names this moment,
        in the words of that warning.
        """
        return lambda callee: None

    def check_stage(self, number: int, submitted: int, beginning: Callable[[], Any]) -> None:
        """A stage has been opened, and is about to be restored. `beginning` gives its default."""

    def check_loop(self, file: str, line: int) -> None:
        """The script has called `loop` there."""

    def note_restore(self, submitted: int) -> None:
        """The script has gone on from a checkpoint, which came after that many submissions."""

    def check_checkpoint(self, state: Any, is_replaying: bool) -> None:
        """`checkpoint`, a loop or a trainer is about to save this state."""

    def watch_restored_functions(self, functions: list[FunctionType]) -> None:
        """The script goes on from a checkpoint that has these lambdas and nested functions."""

    def repeats_generator(self, generators: list[Any]) -> bool:
        """Whether an earlier candidate held one of these generators in the same state."""
        return False

    def warn(self, text: str, details: Iterable[str] = ()) -> None:
        """Show a warning at once. After a `commit`, `status` keeps its text but not its details."""

    def commit(self) -> None:
        """The attempt is changing the run, so what has been found may be recorded."""

    def explain_submission(
        self, recorded: Submitted, mismatch: "Mismatch | None", restored: list[Checkpointed]
    ) -> str:
        """The message for a call that is not the recorded one.

        A `mismatch` of None means that the run's seed differs.
        """
        raise NotImplementedError("With no history there is no divergence.")

    def explain_observation(self, submitted: int, restored: list[Checkpointed]) -> str:
        """The message for a script that observes something where the record has it submit."""
        raise NotImplementedError("With no history there is no divergence.")
