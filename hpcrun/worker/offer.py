"""The offer: the variables by which a process can attach to the try or script that started it."""

import os
import zlib

from hpcrun import schedulers
from hpcrun.ipc.messages import SCRIPT_SLOT, AttemptConfig
from hpcrun.system.process_state import process_state

ADDRESS = "HPCRUN_ATTACH"  # the supervisor's address
RUN = "HPCRUN_ATTACH_RUN"  # the run's directory
OWNER = "HPCRUN_ATTACH_OWNER"  # the slot of a running try, or `THE_SCRIPT`, or `NOBODY`
THE_SCRIPT = "script"
NOBODY = ""
# The value of `launch` in the worker or the script, which may itself be a rank. Its children
# inherit that launch's variables, but are not ranks of it.
OWN_LAUNCH = "HPCRUN_ATTACH_LAUNCH"
# A checksum of each of the owner's variables. An attached process tells by them which variables
# were set for it alone.
OWN_VARIABLES = "HPCRUN_ATTACH_VARIABLES"
# The variables that may give a process's rank, each with the one that gives the number of ranks.
RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
)
_LAUNCH_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")


def make(config: AttemptConfig, slot: int) -> None:
    """Set the offer's variables in this process, which is the worker in `slot` or the script."""
    process_state.offering_pid = os.getpid()
    process_state.offered_slot = slot
    process_state.run_id = config.nonce
    process_state.run_began = config.run_began
    os.environ.update({ADDRESS: config.attach_address, RUN: config.root, OWN_LAUNCH: launch()})
    os.environ[OWN_VARIABLES] = " ".join(checksums().values())
    owner = THE_SCRIPT if slot == SCRIPT_SLOT else str(slot)
    process_state.offered_owner = os.environ[OWNER] = owner


def set_owner(owner: str) -> None:
    """Say whom the processes belong to that are started from here on."""
    if owner != process_state.offered_owner:
        process_state.offered_owner = os.environ[OWNER] = owner


def withdraw() -> None:
    """Let no process that is started from here on attach. Call when the owner opens a stage.

    An owner that resumes from a checkpoint of its own does not start the earlier processes again.
    Attached processes are known by their order, so a later one would get an earlier one's
    checkpoints.
    """
    set_owner(NOBODY)


def checksums() -> dict[bytes, str]:
    """A checksum of each of this process's environment variables, by name.

    Every new worker needs them, and bytes take half the time that decoding and encoding would.
    """
    return {name: f"{zlib.crc32(name + b'=' + value):x}" for name, value in os.environb.items()}


def launch() -> str:
    """The same text in all the ranks of one launch, and another in those of any other."""
    step = schedulers.this_task()
    words = [os.environ.get(name, "") for name in _LAUNCH_VARIABLES]
    return " ".join([*words, step.launch if step else ""])
