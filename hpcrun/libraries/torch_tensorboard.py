"""PyTorch's `SummaryWriter`. Its default folder gets a name that is the same in every attempt.

PyTorch names that folder by the current time.
"""

import functools
import os
import time
from collections.abc import Callable
from typing import Any

from torch.utils.tensorboard.writer import SummaryWriter

from hpcrun.libraries.base import Library, next_place
from hpcrun.system import patches
from hpcrun.system.process_state import process_state


class TorchTensorboard(Library):
    def make_repeatable(self, entropy: Callable[[], int]) -> None:
        original = SummaryWriter.__init__

        @functools.wraps(original)
        def init(
            self: Any, log_dir: Any = None, comment: str = "", *args: Any, **more: Any
        ) -> None:
            if not log_dir and (place := next_place("tensorboard")):
                began = time.strftime("%b%d_%H-%M-%S", time.localtime(process_state.run_began))
                log_dir = os.path.join("runs", f"{began}_{place}{comment}")
            original(self, log_dir, comment, *args, **more)

        patches.SUMMARY_WRITER_INIT.apply(SummaryWriter, init)


LIBRARY = TorchTensorboard()
