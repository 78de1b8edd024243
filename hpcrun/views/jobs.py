"""The jobs that have worked on a run with `--join`, each over all the attempts that it served."""

from dataclasses import dataclass, field
from typing import Any

from hpcrun.model.state import RunState

_STATES = {
    "walltime": "out of time",
    "signal": "got a stop signal",
    "user": "hpcrun stop",
    "idle": "had nothing to do",
    "unfit": "too short or too small",
    "lost": "stopped answering",
}


@dataclass
class JobRow:
    """One job's part in the run. A requeued job keeps its name, so its starts are added up."""

    name: str
    size: int = 0  # its workers, or its cores if sizes were mixed
    led: list[int] = field(default_factory=list)  # the numbers of the attempts that it led
    seconds: float = 0.0
    charged_s: float = 0.0
    useful_s: float = 0.0
    finished: int = 0
    state: str = ""  # "leading", "lending", "ended", or why it has left

    @property
    def useful_share(self) -> float | None:
        return min(1.0, self.useful_s / self.charged_s) if self.charged_s else None

    @property
    def state_in_words(self) -> str:
        return _STATES.get(self.state, self.state)

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "state": self.state,
            "workers": self.size,
            "led_attempts": self.led,
            "seconds": round(self.seconds, 3),
            "finished": self.finished,
            "useful_share": self.useful_share,
        }


def job_rows(state: RunState, is_running: bool) -> list[JobRow]:
    rows: dict[str, JobRow] = {}
    for attempt in state.attempts:
        is_alive = is_running and attempt is state.attempts[-1] and not attempt.state
        for number, job in attempt.jobs.items():
            row = rows.setdefault(job.name, JobRow(job.name))
            row.size = job.size
            row.seconds += job.seconds(attempt.seconds)
            row.charged_s += job.charged_s(attempt.seconds)
            row.useful_s += job.useful_s
            row.finished += job.finished
            if number == 0:  # the leader's own job
                row.led.append(attempt.number)
            if is_alive:
                row.state = job.reason or ("lending" if number else "leading")
            elif number:
                row.state = job.reason or "ended"
            else:
                row.state = attempt.reason or ("ended" if attempt.state else "killed")
    return list(rows.values())
