"""Intel's GPUs in PyTorch, whose generators are apart from those of CUDA.

This is loaded in the middle of `import torch`, so it uses nothing of PyTorch before it is called.
"""

import importlib
import sys
from typing import Any

from hpcrun.libraries.base import GlobalGenerator, Library
from hpcrun.libraries.requirements import Requirements

_LOW_64_BITS = (1 << 64) - 1


class _Global(GlobalGenerator):
    """The XPU's generators: one for each device, once it has started.

    Seeding must not start the XPU, or no fork would work.
    """

    name = "xpu"
    since_rules = 3

    def seed(self, seed: int) -> None:
        xpu = sys.modules["torch.xpu"]
        if xpu._is_compiled():
            xpu.manual_seed_all(seed & _LOW_64_BITS)  # PyTorch puts this off until the XPU starts

    def get_state(self) -> Any:
        return [_generators().get_state(one) for one in sys.modules["torch.xpu"].default_generators]

    def set_state(self, state: Any) -> None:
        xpu = sys.modules["torch.xpu"]
        if xpu.is_available():
            # Start the XPU first. The seeds that PyTorch has put off until then would otherwise
            # overwrite these states.
            xpu.init()
        for generator, saved in zip(xpu.default_generators, state, strict=False):
            _generators().set_state(generator, saved)


class TorchXpu(Library):
    requires = Requirements(names=(":_is_compiled", ":manual_seed_all", ":default_generators"))
    global_generator = _Global()


def _generators() -> Any:
    return importlib.import_module("hpcrun.libraries.torch").LIBRARY.generators


LIBRARY = TorchXpu()
