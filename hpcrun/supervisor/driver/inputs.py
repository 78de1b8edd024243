"""What the driver is given."""

from typing import NamedTuple

from hpcrun.ipc.messages import AttemptConfig
from hpcrun.model.settings import Options, Settings
from hpcrun.schedulers.base import Job


class DriverInputs(NamedTuple):
    config: AttemptConfig
    options: Options
    skipped: frozenset[int]
    job: Job | None  # the Slurm job that we run in
    environments: list[dict[str, str]]  # each local slot's variables; none on an engine
    warning_lead_s: float | None

    @property
    def settings(self) -> Settings:
        return self.config.settings
