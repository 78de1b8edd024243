"""Hydra's `--multirun`. Its default launcher runs the jobs in turn, each as a recorded call."""

import datetime
import functools
from collections.abc import Callable
from typing import Any

import hydra.core.utils
from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from hpcrun.adopt.adoption import Adoption
from hpcrun.script import scope
from hpcrun.system import patches
from hpcrun.system.process_state import process_state

Task = Callable[[Any], Any]


def adopt(adoption: Adoption) -> None:
    assert adoption.runtime.config
    run_began = adoption.runtime.config.run_began
    original = Hydra.multirun

    # Hydra names a multirun's folder by the time, and it must be the same in every attempt.
    class AtRunsStart(datetime.datetime):
        @classmethod
        def now(cls, tz: datetime.tzinfo | None = None) -> "AtRunsStart":
            return cls.fromtimestamp(run_began, tz)

    @functools.wraps(original)
    def multirun(self: Any, config_name: Any, task_function: Task, *args: Any, **more: Any) -> Any:
        if adoption.is_calling():
            patches.HYDRA_CLOCK.apply(hydra.core.utils, AtRunsStart)
            task_function = functools.partial(_run_job, task_function)
        return original(self, config_name, task_function, *args, **more)

    patches.HYDRA_MULTIRUN.apply(Hydra, multirun)


def _run_job(task: Task, config: Any) -> Any:
    """Run one of Hydra's jobs as a recorded call, whose candidate is the job's overrides."""
    if not scope.is_script():  # another launcher has sent the job elsewhere
        return task(config)
    assert process_state.adoption
    process_state.adoption.say_adopted("Hydra's --multirun")
    job = functools.partial(task, config)
    return scope.recorded_calls().call(job, _overrides(config), job)


def _overrides(config: Any) -> dict[str, Any]:
    """The job's overrides by name: a number as the configuration has it, any other as typed."""
    overrides = {}
    for override in HydraConfig.get().overrides.task:
        name, _, text = override.lstrip("+~").partition("=")
        value = None
        if name.replace(".", "_").isidentifier() and "$" not in text:
            value = OmegaConf.select(config, name, throw_on_resolution_failure=False)
        overrides[name] = value if isinstance(value, (int, float)) else text
    return overrides
