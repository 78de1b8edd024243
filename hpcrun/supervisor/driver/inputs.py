"""What the driver is given."""

from typing import NamedTuple

from hpcrun.ipc.messages import AttemptConfig
from hpcrun.model.settings import Options, Settings
from hpcrun.schedulers.base import Job


class DriverInputs(NamedTuple):
    config: AttemptConfig
    options: Options
    skipped: frozenset[int]  # the ids that the resume policy leaves out
    job: Job | None  # the Slurm job that we run in
    environments: list[dict[str, str]]  # each local slot's variables; none on an engine
    warning_lead_s: float | None  # how long before its end the job has asked to be warned

    @property
    def settings(self) -> Settings:
        return self.config.settings
