"""PyTorch."""

from typing import Any

import torch

from hpcrun.integrations.base import Contents, Library


class Torch(Library):
    def contents(self, value: Any) -> Contents | None:
        if not _is_dense(value):
            return None
        raw = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()  # its pickle holds its address
        return Contents(b"P", (str(value.dtype), tuple(value.shape), raw))


def _is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


LIBRARY = Torch()
