"""What follows a try that has failed, or has ended unfinished by itself: when and where it runs."""

from collections.abc import Callable
from typing import NamedTuple

from hpcrun.ipc import messages as m
from hpcrun.model.settings import Settings
from hpcrun.model.state import Unfinished
from hpcrun.model.units import format_size
from hpcrun.planning.allocator import Allocator
from hpcrun.planning.nodes import QUICK_FAILURE_S
from hpcrun.supervisor.core.phases import InFlight

_MOST_DOUBLINGS = 20  # of `--retry-wait`, which doubles with each failure
_UNFINISHED_UNTIL_WARNING = 50


class Retry(NamedTuple):
    """What is decided about an error."""

    message: str
    happens: bool  # whether the evaluation runs again
    counts: bool = True  # whether the failure counts against `--retries`
    wait_s: float = 0.0
    memory: int | None = None  # what its later tries need, if that has changed


class Retries:
    """Knows the nodes on which each evaluation has failed, and has the allocator avoid them."""

    def __init__(self, settings: Settings, warn: Callable[[str], None]) -> None:
        self._settings = settings
        self._warn = warn

    def after_error(self, evaluation: InFlight, raised: m.Raised, begun: Unfinished) -> Retry:
        """Decide whether a failed evaluation runs again, after what wait, with how much memory.

        A quick failure may be the node's fault, unless memory ran out. It gets a retry that does
        not count if other nodes could hold the evaluation, and either this is the evaluation's
        first failure or the node is left out.
        """
        allocator = evaluation.place.allocator
        nodes = _nodes_of(evaluation)
        is_first_failure = not evaluation.failed_on
        evaluation.failed_on |= nodes
        message = raised.message
        has_choice = allocator.can_avoid(evaluation)
        failed_at_once = evaluation.ended_at - begun.started < QUICK_FAILURE_S
        if has_choice and failed_at_once and not raised.lacked_memory:
            self._name_left_out(allocator, allocator.health.fail(evaluation.id, nodes))
            if is_first_failure or nodes & allocator.health.left_out:
                return Retry(message, happens=True, counts=False)
        happens = begun.failures < self._settings.retries
        memory = allocator.more_memory(evaluation) if raised.lacked_memory else None
        if memory:
            message = f"{message.rstrip('.')}. If it runs again, it gets {format_size(memory)}"
        wait_s = self._settings.retry_wait_s * 2 ** min(begun.failures, _MOST_DOUBLINGS)
        return Retry(message, happens, wait_s=wait_s, memory=memory)

    def after_result(self, evaluation: InFlight) -> None:
        """Note a success, which may show that a node where the evaluation failed is at fault."""
        allocator = evaluation.place.allocator
        left_out = allocator.health.succeed(evaluation.id, _nodes_of(evaluation))
        self._name_left_out(allocator, left_out)

    def count_unfinished_try(self, evaluation: InFlight, paused: m.Paused) -> str | None:
        """Count a try whose program is to run again. Returns why it may not, or None if it may."""
        evaluation.unfinished_tries += 1
        evaluation.stalled_tries = 0 if paused.folder_changed else evaluation.stalled_tries + 1
        settings = self._settings
        if evaluation.stalled_tries >= settings.max_stalls:
            cure = ". If it does save, check or give --progress-file"
            if settings.done_when:
                cure += f". If it is done, check --done-when `{settings.done_when}`"
            return (
                f"the program has ended unfinished {evaluation.stalled_tries} times in a row with "
                f"no progress (--max-stalls){cure}"
            )
        if evaluation.unfinished_tries == _UNFINISHED_UNTIL_WARNING:
            self._warn(
                f"A program has ended unfinished {_UNFINISHED_UNTIL_WARNING} times in one attempt. "
                "If it is done, check --done-when and --unfinished-codes."
            )
        if evaluation.unfinished_tries >= settings.max_attempts:
            return (
                f"the program has ended unfinished {evaluation.unfinished_tries:,} times in this "
                "attempt (--max-attempts)"
            )
        return None

    def _name_left_out(self, allocator: Allocator, nodes: list[int]) -> None:
        for node in nodes:
            self._warn(
                f"The node {allocator.name_of(node)} was left out for the rest of its job: "
                "all that ran there failed at once, and some of it has since worked elsewhere."
            )


def _nodes_of(evaluation: InFlight) -> frozenset[int]:
    return (
        frozenset(share.node for share in evaluation.grant.shares)
        if evaluation.grant
        else frozenset()
    )
