"""The variables by which the processes that a worker or the script starts can attach to it."""

import os
import zlib

from hpcrun import schedulers
from hpcrun.ipc.messages import SCRIPT_SLOT, AttemptConfig
from hpcrun.system.process_state import process_state

ADDRESS = "HPCRUN_ATTACH"  # the supervisor's
RUN = "HPCRUN_ATTACH_RUN"  # the run's directory
OWNER = "HPCRUN_ATTACH_OWNER"  # the slot of a running try, or one of the next two
THE_SCRIPT = "script"
NOBODY = ""
# The launch that hpcrun itself is a rank of. Its children inherit that, and are no ranks of it.
OWN_LAUNCH = "HPCRUN_ATTACH_LAUNCH"
# A checksum of each variable that the owner has, by which a process knows those set for it alone.
OWN_VARIABLES = "HPCRUN_ATTACH_VARIABLES"
# The variables that may give a process's rank, each with the one that gives the number of ranks.
RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
)
_LAUNCH_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")


def make(config: AttemptConfig, slot: int) -> None:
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
    """The offer is withdrawn by whatever has a stage of its own.

    Its resume would leave out some of the processes that it has started, and since those are known
    by their order, a later one would get their checkpoints.
    """
    set_owner(NOBODY)


def checksums() -> dict[bytes, str]:
    """Of this process's environment variables, by name.

    Every new worker needs them, and bytes take half the time that decoding and encoding would.
    """
    return {name: f"{zlib.crc32(name + b'=' + value):x}" for name, value in os.environb.items()}


def launch() -> str:
    """The same text in all the ranks of one launch, and another in those of any other."""
    step = schedulers.this_task()
    words = [os.environ.get(name, "") for name in _LAUNCH_VARIABLES]
    return " ".join([*words, step.launch if step else ""])
