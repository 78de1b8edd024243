"""All that is settled before an attempt begins."""

from dataclasses import dataclass

from hpcrun.cluster.slurm import Job
from hpcrun.model.messages import Briefing
from hpcrun.model.settings import Options, Settings


@dataclass(frozen=True)
class Launch:
    briefing: Briefing
    settings: Settings
    options: Options
    cwd: str
    skipped: frozenset[int]
    job: Job | None
    environments: list[dict[str, str]]  # for each slot on this machine; none on an engine
