"""Lightning, under either of its names."""

import os
import sys
from collections.abc import Callable
from typing import Any

from hpcrun.libraries.base import Library
from hpcrun.libraries.requirements import Requirements
from hpcrun.system import handlers, patches
from hpcrun.system.process_state import process_state


class Lightning(Library):
    requires = Requirements(
        oldest=(2, 0),
        names=(
            ":_FitLoop._data_fetcher",
            ":_FitLoop._combined_loader",
            ":_FitLoop._restarting",
            ":_CheckpointConnector._user_managed",
            ":_LoggerConnector.on_batch_end",
            ":_SignalConnector._has_already_handler",
            ":_SignalConnector.register_signal_handlers",
        ),
    )
    trainer = "lightning"

    def make_repeatable(self, entropy: Callable[[], int]) -> None:
        for name in ("lightning.pytorch", "pytorch_lightning"):
            module = sys.modules.get(f"{name}.trainer.trainer")
            if connector := getattr(module, "_SignalConnector", None):
                _pass_over_our_handler(connector)


def _pass_over_our_handler(connector: Any) -> None:
    """Have Lightning overlook hpcrun's signal handler, so that it installs its own.

    It would take ours for the user's, and leave out its own save under Slurm. This applies only in
    a long job: inside an evaluation Lightning must not requeue the whole job.
    """
    original = connector._has_already_handler
    script = os.getpid()

    def has_handler(number: int) -> bool:
        is_long_job = (
            os.getpid() == script and process_state.stages and not process_state.evaluation
        )
        return bool(original(number)) and not (is_long_job and handlers.is_only_counted(number))

    patches.LIGHTNING_HAS_HANDLER.apply(connector, staticmethod(has_handler))


LIBRARY = Lightning()
