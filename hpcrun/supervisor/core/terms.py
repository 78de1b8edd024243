"""What the driver gives the core to begin with."""

import math
from typing import NamedTuple

from hpcrun.ipc.messages import AttemptConfig
from hpcrun.model.settings import Options, Settings


class AttemptTerms(NamedTuple):
    """All that is fixed before an attempt begins."""

    config: AttemptConfig
    settings: Settings
    options: Options
    to_skip: frozenset[int] = frozenset()  # the ids that the resume policy leaves out
    in_job: bool = False  # the attempt runs in a job whose scheduler is to be asked
    job_explains_signals: bool = True  # its scheduler says whether it is stopping the job, and why
    planned_limit: float | None = None  # the job's end, as far as it is known without asking
    warning_lead_s: float | None = None  # how long before that end the job has asked to be warned
    round_trip_s: float = 0.0  # a message's time to a worker and back
    tick_s: float = 0.1  # how often clocks are checked
    job_name: str = ""  # with `--join`, what its own job is called
    idle_s: float = math.inf  # with `--join`, a job leaves after so long with nothing to do

    @property
    def signals_are_explained(self) -> bool:
        return self.in_job and self.job_explains_signals
