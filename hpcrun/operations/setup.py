"""An attempt's settings: those that were kept, those that were given, and whether they can work."""

import importlib.util
import os
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hpcrun.cluster import allocation
from hpcrun.model import metrics, template
from hpcrun.model.errors import HpcrunError
from hpcrun.model.settings import Options, Settings
from hpcrun.operations import sweeping
from hpcrun.policy.early_stopping import parse_rule
from hpcrun.store.layout import RunDirectory

_ENGINES = {"dask": "distributed", "ray": "ray"}


class Setup(NamedTuple):
    settings: Settings
    script: Path | None  # where it is now
    cwd: str
    environments: list[dict[str, str]]


def prepare(run: RunDirectory, old: Settings | None, given: dict[str, Any], options: Options) -> Setup:
    settings = _merge(old, given)
    _check_metrics(settings)
    script = _find_script(run, settings)
    cwd = settings.cwd if os.path.isdir(settings.cwd) else os.getcwd()
    if settings.sweep:
        sweeping.check(replace(settings, cwd=cwd), script)
    if package := _ENGINES.get(settings.backend):
        if not importlib.util.find_spec(package):
            raise HpcrunError(
                f'--backend {settings.backend} needs: pip install "hpcrun-checkpoint[{settings.backend}]"'
            )
        return Setup(settings, script, cwd, [])
    if options.address:
        raise HpcrunError(f"--address names a cluster to join, and the backend is {settings.backend}. Add --backend.")
    slots = allocation.slot_environments(options.workers, settings.cpus_per_eval, settings.gpus_per_eval)
    return Setup(settings, script, cwd, slots)


def changes(old: Settings | None, new: Settings) -> Iterator[str]:
    if old is None:
        return
    if old.args != new.args:
        yield f"The arguments changed from `{shlex.join(old.args)}` to `{shlex.join(new.args)}`."
    if old.seed != new.seed:
        yield f"The seed changed from {old.seed} to {new.seed}."
    if Path(old.script).name != Path(new.script).name:
        yield f"The {'table' if new.sweep else 'script'} changed from {old.script} to {new.script}."


def _merge(old: Settings | None, given: dict[str, Any]) -> Settings:
    new = replace(old or Settings(seed=int.from_bytes(os.urandom(6), "big")), **given)
    # Floating point depends on thread counts, and the order of sets on the hash seed, so both are kept.
    threads = os.environ.get("OMP_NUM_THREADS", str(new.cpus_per_eval))
    fresh = {name: os.environ.get(name, threads) for name in allocation.THREAD_VARIABLES}
    environment = fresh if old is None or old.cpus_per_eval != new.cpus_per_eval else old.environment
    environment = environment | {"PYTHONHASHSEED": str(new.seed % 2**32)}
    return replace(new, environment=environment, grid=[] if new.script else new.grid)


def _check_metrics(settings: Settings) -> None:
    if settings.early_stop and not settings.metric:
        raise HpcrunError(f"--early-stop {settings.early_stop} needs something to judge by. Add --metric NAME.")
    for rule in settings.stop_rules:
        parse_rule(rule)
    if settings.metric_regex:
        metrics.compile_pattern(settings.metric_regex, settings.metric)
    if (path := settings.metrics_file) and not template.names([path]):
        raise HpcrunError(f"All evaluations would share --metrics-file {path}. Write: {{eval.dir}}/{Path(path).name}")


def _find_script(run: RunDirectory, settings: Settings) -> Path | None:
    if not settings.script:
        return None
    for path in (Path(settings.script), run.sources / Path(settings.script).name):
        if path.is_file():
            return path
    raise HpcrunError(f"{settings.script} is gone. Say where it is now: hpcrun resume {run} --script PATH")
