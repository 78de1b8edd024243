"""What the driver is given."""

from typing import NamedTuple

from hpcrun.ipc.messages import Briefing
from hpcrun.model.settings import Options, Settings
from hpcrun.schedulers.base import Job


class Launch(NamedTuple):
    briefing: Briefing
    settings: Settings
    options: Options
    skipped: frozenset[int]
    job: Job | None
    environments: list[dict[str, str]]  # for each slot on this machine; none on an engine
    warning_lead_s: float | None
