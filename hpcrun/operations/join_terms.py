"""What a job must share with the leader that it joins, and what `--join` cannot be used with."""

import importlib.metadata
import importlib.util
import platform
from pathlib import Path
from typing import Any

from hpcrun.model.errors import HpcrunError
from hpcrun.model.settings import Options, Settings
from hpcrun.operations import attempt_settings
from hpcrun.store import sources
from hpcrun.store.joining import Terms
from hpcrun.store.layout import RunDirectory

# The settings in which a job may differ from the leader, since they change no result. The script is
# compared by its code, and not by its path.
_MAY_DIFFER = {"script", "cwd", "environment", "backend", "drain", "remote", "mirror_lag_s"}
_MAY_DIFFER |= {"max_jobs", "max_stalls", "max_attempts", "on_end"}
_OPTION_NAMES = {
    "args": "other arguments",
    "distributions": "another --sample",
    "resource_columns": "sizes from other columns",
    "stop_rules": "another --stop-rule",
    "templates": "another --template",
    "inputs": "another --input",
    "progress_files": "another --progress-file",
}


def check_can_join(settings: Settings, options: Options) -> None:
    obstacles = {
        "hpcrun run, whose one program needs one job": settings.single,
        "--ranks, since ranks cannot span jobs": settings.ranks
        or "ranks" in settings.resource_columns,
        "--script-ranks, since ranks cannot span jobs": settings.script_ranks,
        "--backend ray, since jobs join through Dask": settings.backend == "ray",
        "--address, since the leader starts a cluster of its own": options.address,
        "--requeue-with, which gives a run one job at a time": settings.requeue_with,
    }
    for what, is_there in obstacles.items():
        if is_there:
            raise HpcrunError(f"--join does not go with {what}. Leave one of them out.")
    if not all(map(importlib.util.find_spec, ("distributed", "cryptography"))):
        raise HpcrunError('--join needs: pip install "hpcrun-checkpoint[dask]"')


def of_leader(
    run: RunDirectory, settings: Settings, script: Path | None, options: Options
) -> Terms:
    """The terms that a leader publishes, which each job that joins it must match."""
    return Terms(
        settings=settings._asdict(),
        python=platform.python_version(),
        hpcrun=_version(),
        code=_code(run, settings, script),
        has_workers=options.workers != 0,
    )


def refuse_if_different(run: RunDirectory, terms: Terms, given: dict[str, Any]) -> Settings:
    """Refuse a job that does not match the leader's terms. Returns the leader's settings."""

    def refuse(difference: str, cure: str) -> None:
        raise HpcrunError(f"This job cannot join {run}: {difference}. {cure}")

    versions = {
        "hpcrun": (_version(), terms.hpcrun),
        "Python": (platform.python_version(), terms.python),
    }
    for name, (ours, theirs) in versions.items():
        if ours != theirs:
            refuse(
                f"it has {name} {ours}, and the leader {theirs}", "Use one environment in all jobs."
            )

    cure = f"Give all jobs the same line. To change the run, first: hpcrun stop {run}"
    leaders = Settings.from_stored(terms.settings)
    settings = attempt_settings.merge(leaders, given)
    if settings.command != leaders.command:
        refuse(f"it runs `{settings.command}`, and the leader `{leaders.command}`", cure)
    for name, value in settings._asdict().items():
        if name not in _MAY_DIFFER and value != getattr(leaders, name):
            option = "another --" + name.removesuffix("_s").replace("_", "-")
            values = f"{value}, and the leader {getattr(leaders, name)}"
            refuse(f"it has {_OPTION_NAMES.get(name, option)} ({values})", cure)

    # The run learns of the script's modules only after its first attempt has invited jobs.
    expected = sources.digests(run, run.sources) | terms.code
    script = Path(settings.script) if settings.script else None
    for name, digest in _code(run, settings, script).items():
        if digest != expected.get(name, digest):
            refuse(f"its {name} is not the one that the leader runs", cure)
    return leaders


def _code(run: RunDirectory, settings: Settings, script: Path | None) -> dict[str, str]:
    """The digests of the script and its known modules on this job's disk, by name."""
    if not (script and script.is_file()):
        return {}
    modules = {} if settings.sweep else sources.digests(run, settings.home_of(script))
    name = settings.script_name
    return modules | {name: sources.digest(name, script.read_bytes())}


def _version() -> str:
    return importlib.metadata.version("hpcrun-checkpoint")
