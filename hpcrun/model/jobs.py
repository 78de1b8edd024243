"""What the journal says of the jobs that have worked for an attempt with `--join`."""

from dataclasses import dataclass


@dataclass
class JobSummary:
    """One job's part in one attempt, in that attempt's time."""

    name: str
    joined: float
    size: int  # its workers, or its cores if sizes were mixed
    left: float | None = None  # None if it stayed to the attempt's end
    reason: str | None = None  # why it left
    finished: int = 0
    useful_s: float = 0.0  # core-seconds of work that finished or was checkpointed

    def seconds(self, attempts_end: float) -> float:
        return max(0.0, (attempts_end if self.left is None else self.left) - self.joined)

    def charged_s(self, attempts_end: float) -> float:
        """The core-seconds that the job has held for the attempt."""
        return self.size * self.seconds(attempts_end)
