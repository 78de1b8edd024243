"""Which GPUs are ours, and the variables that give a process some of them."""

import os
from pathlib import Path

from hpcrun.schedulers.base import Environment

_CUDA = "CUDA_VISIBLE_DEVICES"
_HIP = "HIP_VISIBLE_DEVICES"
_ROCR = "ROCR_VISIBLE_DEVICES"
_INTEL = "ZE_AFFINITY_MASK"
VARIABLES = (_CUDA, _HIP, _ROCR, _INTEL)
_DEVICES = Path("/dev")


def visible(environment: Environment = os.environ, dev: Path = _DEVICES) -> list[str]:
    """This process's GPUs, as the indices or UUIDs that they are listed by."""
    if name := _listed_in(environment, dev):
        listed = (device.strip() for device in environment[name].split(","))
        return [device for device in listed if device not in ("", "-1", "NoDevFiles")]
    return [str(index) for index, _ in enumerate(dev.glob("nvidia[0-9]*"))]


def variables_for(
    devices: list[str], environment: Environment = os.environ, dev: Path = _DEVICES
) -> dict[str, str]:
    """The variables that let a process see `devices` alone."""
    if not devices:
        return {}
    listed = ",".join(devices)
    variables = {name: listed for name in VARIABLES if name in environment or name == _CUDA}
    if _listed_in(environment, dev) == _ROCR:
        # CUDA's and HIP's variables choose among the GPUs that ROCm's variable has left.
        variables[_CUDA] = variables[_HIP] = _first_indices(len(devices))
    elif not _is_amd(dev):
        variables[_ROCR] = listed
    return variables


def variables_for_ray(environment: Environment = os.environ) -> dict[str, str]:
    """The variables to add so that Ray accepts this environment's list of GPUs.

    Ray refuses ROCm's variable without HIP's, and HIP's if it differs from CUDA's.
    """
    if _ROCR not in environment or _HIP in environment:
        return {}
    return {_HIP: environment.get(_CUDA) or _first_indices(len(visible(environment)))}


def _first_indices(count: int) -> str:
    return ",".join(str(index) for index in range(count))


def _listed_in(environment: Environment, dev: Path) -> str | None:
    """The variable that lists our GPUs. Slurm may set all of them, whichever make the node has."""
    order = (_ROCR, _HIP, _CUDA, _INTEL) if _is_amd(dev) else VARIABLES
    return next((name for name in order if name in environment), None)


def _is_amd(dev: Path) -> bool:
    """Whether the GPUs are AMD's. Beside NVIDIA's cards, AMD's driver is that of a display chip."""
    return (dev / "kfd").exists() and not any(dev.glob("nvidia[0-9]*"))
