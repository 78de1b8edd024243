"""Whose checkpoints and reports a call is for: an evaluation's, a rank's, or the script's own."""

import os
import sys
from typing import TYPE_CHECKING

from hpcrun.ipc.messages import SCRIPT_SLOT
from hpcrun.pickling import rules
from hpcrun.system.process_state import process_state
from hpcrun.worker import offer
from hpcrun.worker.context import Context

if TYPE_CHECKING:
    from hpcrun.worker.attached.context import AttachedContext

_LIBRARIES_WITH_RANKS = ("torch.distributed", "mpi4py.MPI")


def current() -> Context | None:
    """The context of the evaluation or the attached process that is calling.

    It is None for the script itself, and under plain Python. A process that should attach does so
    at its first call of this.
    """
    evaluation = process_state.evaluation
    has_tried = process_state.attaching_pid == os.getpid()
    # An evaluation that has begun since the process attached keeps its own context.
    is_in_later_evaluation = evaluation is not process_state.evaluation_when_attached
    if has_tried and not is_in_later_evaluation:
        return process_state.attached or evaluation
    if not has_tried and offer.ADDRESS in os.environ and _should_attach():
        return attach() or evaluation
    return evaluation


def attach() -> "AttachedContext | None":
    """Attach this process to its owner, and note that it has tried. Returns None if it cannot."""
    from hpcrun.worker.attached import connecting  # few processes need it

    process_state.attaching_pid = os.getpid()
    process_state.evaluation_when_attached = process_state.evaluation
    process_state.attached = connecting.attach()
    return process_state.attached


def _should_attach() -> bool:
    is_in_evaluation = process_state.evaluation is not None
    if process_state.offering_pid != os.getpid():  # a child
        if not is_in_evaluation:
            return True  # a new program, or a fork of the script, has no context of its own
        return _has_become_rank()  # any other fork of an evaluation uses that one's context
    # A worker never attaches: it outlives its evaluation, and an attached process must not.
    is_script_itself = process_state.offered_slot == SCRIPT_SLOT and not is_in_evaluation
    return is_script_itself and _has_become_rank()


def _has_become_rank() -> bool:
    """Whether this process has set up PyTorch or MPI as one rank among several."""
    # Runs from before rules 3 have such a process's checkpoints among those of its parent.
    if rules.current().version < 3 or not any(map(sys.modules.get, _LIBRARIES_WITH_RANKS)):
        return False
    from hpcrun.worker.attached import identity

    return identity.rank_by_library() != identity.ALONE
