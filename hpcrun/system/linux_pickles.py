"""Loading, on any system, a pickle that was made on Linux."""

import io
import pickle
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from hpcrun.system import IS_WINDOWS


class _Unpickler(pickle.Unpickler):
    """Windows cannot make a `PosixPath`. A pure one has the same parts, and touches no file."""

    def find_class(self, module: str, name: str) -> Any:
        if IS_WINDOWS and name == "PosixPath" and module.partition(".")[0] == "pathlib":
            return PurePosixPath
        return super().find_class(module, name)


def loads(data: bytes, buffers: Sequence[Any]) -> Any:
    return _Unpickler(io.BytesIO(data), buffers=buffers).load()
