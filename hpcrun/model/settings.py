"""What the user chose: `Settings` last for the run, `Options` for one attempt."""

# ruff: noqa: RUF012 - the shared defaults are never changed in place

import shlex
from pathlib import Path
from typing import Any, NamedTuple

from hpcrun.model.errors import HpcrunError
from hpcrun.model.resources import Need

ADOPTABLE = ("multiprocessing", "futures", "joblib", "optuna", "dask", "hydra", "trainers")
THREAD_VARIABLES = (  # the maths libraries read these
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)
RULES = 3  # the rules of new runs; docs/format.md lists what each number means


class Settings(NamedTuple):
    """Stored by field name in each `Began` record."""

    script: str = ""  # a sweep has its table or its file of commands here, if any
    cwd: str = ""
    seed: int = 0
    args: list[str] = []
    environment: dict[str, str] = {}
    cpus_per_eval: int = 1
    drain: str = "auto"
    timeout_s: float | None = None
    retries: int = 0
    max_errors: int | None = None
    max_stalls: int = 3
    max_attempts: int = 1000
    max_jobs: int = 0  # with 0, a leader submits no jobs
    on_end: str | None = None
    requeue_with: str | None = None
    remote: str | None = None
    mirror_lag_s: float = 60.0
    backend: str = "local"
    gpus_per_eval: int = 0
    memory_limit: int | None = None
    sweep: bool = False
    single: bool = False  # a sweep of one row with no parameters, as `hpcrun run` makes
    grid: list[str] = []
    columns: list[str] = []  # the names for a table that has no header
    commands: bool = False  # the table is a list of shell commands
    distributions: list[str] = []  # the values of `--sample`
    samples: int = 0
    search: str = "random"
    ranks: int = 0
    resource_columns: dict[str, str] = {}  # by the field of `Need` that each gives
    templates: list[str] = []
    inputs: list[str] = []
    chdir: bool = False
    eval_dir: bool = False
    stop_signal: str = "SIGTERM"
    stop_command: str | None = None
    before_restart: str | None = None
    restart_command: str | None = None
    done_when: str | None = None
    unfinished_codes: list[int] = []
    progress_files: list[str] = []
    retry_wait_s: float = 0.0
    memory_per_eval: int = 0
    metric: str | None = None
    metric_regex: str | None = None
    metrics_file: str | None = None
    mode: str = "min"
    early_stop: str | None = None
    min_trials: int = 3
    start_step: int = 4
    stop_rules: list[str] = []
    isolate: bool = False
    generators: str = "split"
    ignore: list[str] = []
    adopt: list[str] = []  # which of `ADOPTABLE` are adopted
    record: list[str] = []  # the values of `--record`
    checkpoint_every_s: float | None = None
    keep_checkpoints: str = "none"  # which finished evaluations keep their last checkpoint
    script_ranks: int = 0
    module: str = ""  # the name of the script, if it is run as with `python -m`
    rules: int = 1  # how seeds and fingerprints are derived; a run keeps those that it began with

    @classmethod
    def from_stored(cls, fields: dict[str, Any]) -> "Settings":
        if unknown := sorted(fields.keys() - cls._fields):
            raise HpcrunError(
                f"This run has the setting {unknown[0]!r}, from a newer hpcrun. Upgrade hpcrun."
            )
        return cls(**fields)

    @property
    def need(self) -> Need:
        """The need of an evaluation that has none of its own."""
        return Need(self.cpus_per_eval, self.gpus_per_eval, self.ranks, self.memory_per_eval)

    @property
    def has_sizes(self) -> bool:
        """Whether evaluations are packed from the start, and not given equal slots."""
        return bool(self.ranks or self.memory_per_eval or self.resource_columns)

    @property
    def hooks(self) -> list[str]:
        """The options that say how a program restarts, and that may hold placeholders."""
        commands = self.stop_command, self.before_restart, self.restart_command, self.done_when
        return [*filter(None, commands), *self.progress_files]

    @property
    def has_restart_protocol(self) -> bool:
        return bool(self.hooks or self.unfinished_codes)

    @property
    def script_name(self) -> str:
        """The script's path among the run's copies of the code."""
        *packages, _ = self.module.split(".")
        return "/".join([*packages, Path(self.script).name])

    @property
    def command(self) -> str:
        """What the run runs, for messages."""
        script = ["-m", self.module] if self.module else [Path(self.script).name]
        return shlex.join(self.args if self.sweep else [*script, *self.args])

    def home_of(self, script: Path) -> Path:
        """The folder from which `script_name` starts, given where the script is now."""
        if self.module:
            return script.absolute().parents[self.module.count(".")]
        return script.resolve().parent

    @property
    def chosen_mode(self) -> str | None:
        """The `mode`, or None if it may be just the default: `min`, with no metric."""
        return self.mode if self.metric or self.mode == "max" else None

    @property
    def stops_early(self) -> bool:
        return bool(self.early_stop or self.stop_rules)


class Rehearsal(NamedTuple):
    """How `hpcrun check` or `hpcrun debug` wants an attempt to go."""

    notes: str  # the folder in which workers describe each result
    interrupts: bool = False  # evaluations pause at some of their checkpoints, and go on at once
    suspends_at: int = 0  # the script stops at this checkpoint of its own work
    scatters: bool = False  # the script's objects get other addresses than they usually have
    holds_from: int | None = None  # evaluations from this id on never begin, and wait to be killed
    reruns: bool = False  # finished evaluations run again, and the script observes what it did
    # The rest are for `hpcrun debug`.
    debugs: int | None = None  # the id of the only evaluation that runs
    post_mortem: bool = False
    real_cwd: str = ""  # the real working directory, of which the rehearsal has a copy
    is_live: bool = False  # the real run goes on meanwhile


class JobRequest(NamedTuple):
    """What `--sbatch` asks for."""

    options: str  # for sbatch
    command_line: list[str]  # hpcrun's own arguments, as they were typed


class Options(NamedTuple):
    """What the user chose for one attempt."""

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
    address: str | None = None
    join: bool = False
    job_request: JobRequest | None = None
    rehearsal: Rehearsal | None = None
