"""Which GPUs are ours, and the variables that give a process some of them."""

import os
from pathlib import Path

from hpcrun.schedulers.base import Environment

_CUDA, _HIP, _ROCR, _INTEL = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"
VARIABLES = (_CUDA, _HIP, _ROCR, _INTEL)
_DEVICES = Path("/dev")


def visible(environment: Environment = os.environ, dev: Path = _DEVICES) -> list[str]:
    """As the indices or UUIDs that they are listed by."""
    if name := _listed_in(environment, dev):
        listed = (device.strip() for device in environment[name].split(","))
        return [device for device in listed if device not in ("", "-1", "NoDevFiles")]
    return [str(index) for index, _ in enumerate(dev.glob("nvidia[0-9]*"))]


def variables_for(devices: list[str], environment: Environment = os.environ, dev: Path = _DEVICES) -> dict[str, str]:
    if not devices:
        return {}
    chosen = {name: ",".join(devices) for name in VARIABLES if name in environment or name == _CUDA}
    if _listed_in(environment, dev) == _ROCR:  # the other two choose among what that one has left
        return chosen | dict.fromkeys((_CUDA, _HIP), ",".join(map(str, range(len(devices)))))
    return chosen if _is_amd(dev) else chosen | {_ROCR: chosen[_CUDA]}


def variables_for_ray(environment: Environment = os.environ) -> dict[str, str]:
    """Ray refuses ROCm's variable without HIP's, and HIP's if it differs from CUDA's."""
    if _ROCR not in environment or _HIP in environment:
        return {}
    return {_HIP: environment.get(_CUDA) or ",".join(map(str, range(len(visible(environment)))))}


def _listed_in(environment: Environment, dev: Path) -> str | None:
    """Slurm may set all of them, whichever make the node has."""
    order = (_ROCR, _HIP, _CUDA, _INTEL) if _is_amd(dev) else VARIABLES
    return next((name for name in order if name in environment), None)


def _is_amd(dev: Path) -> bool:
    """AMD's driver beside NVIDIA's cards is that of a display chip."""
    return (dev / "kfd").exists() and not any(dev.glob("nvidia[0-9]*"))
