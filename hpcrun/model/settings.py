"""What the user chose: `Settings` last for the run, `Options` for one attempt."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Settings:
    """Stored by field name in each `Began` record."""

    script: str
    cwd: str
    seed: int
    args: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    cpus_per_eval: int = 1
    drain: str = "auto"
    timeout_s: float | None = None
    retries: int = 0
    max_errors: int | None = None
    max_stalls: int = 3
    max_attempts: int = 1000
    on_end: str | None = None
    remote: str | None = None
    mirror_lag_s: float = 60.0


@dataclass(frozen=True)
class Options:
    workers: int | None = None
    walltime_s: float | None = None
    grace_s: float | None = None
    margin_s: float | None = None
    resume: str | None = None
    errored: str | None = None
    unfinished: str | None = None
    on_divergence: str = "stop"
    from_top: bool = False
    requeue: bool = False
    trust: bool = False
