"""Whether an attempt's settings can work, and what they come to on this machine."""

import importlib.util
from pathlib import Path
from typing import Any, NamedTuple

from hpcrun.model.errors import HpcrunError
from hpcrun.model.settings import Options, Settings
from hpcrun.operations import attempt_settings
from hpcrun.programs import sweep_check, template
from hpcrun.programs.output import compile_pattern
from hpcrun.schedulers import allocation
from hpcrun.store.layout import RunDirectory

_ENGINES = {"dask": "distributed", "ray": "ray"}


class Setup(NamedTuple):
    settings: Settings
    script: Path | None  # where it is now
    cwd: str
    environments: list[dict[str, str]]


def prepare(run: RunDirectory, old: Settings | None, given: dict[str, Any], options: Options) -> Setup:
    settings = attempt_settings.merge(old, given)
    _check_metrics(settings)
    script = _find_script(run, settings)
    cwd = attempt_settings.working_directory(settings)
    if settings.sweep:
        sweep_check.check(settings._replace(cwd=cwd), script)
    if package := _ENGINES.get(settings.backend):
        if not importlib.util.find_spec(package):
            raise HpcrunError(
                f'--backend {settings.backend} needs: pip install "hpcrun-checkpoint[{settings.backend}]"'
            )
        return Setup(settings, script, cwd, [])
    if options.address:
        raise HpcrunError(f"--address names a cluster to join, and the backend is {settings.backend}. Add --backend.")
    slots = allocation.slot_environments(
        1 if settings.single else options.workers, settings.cpus_per_eval, settings.gpus_per_eval
    )
    return Setup(settings, script, cwd, slots)


def _check_metrics(settings: Settings) -> None:
    if settings.early_stop and not settings.metric:
        raise HpcrunError(f"--early-stop {settings.early_stop} needs something to judge by. Add --metric NAME.")
    for rule in settings.stop_rules:
        from hpcrun.stop_rules.threshold import parse_rule  # which most runs need not import

        parse_rule(rule)
    if settings.metric_regex:
        compile_pattern(settings.metric_regex, settings.metric)
    if (path := settings.metrics_file) and not (template.names([path]) or settings.single):
        raise HpcrunError(f"All evaluations would share --metrics-file {path}. Write: {{eval.dir}}/{Path(path).name}")


def _find_script(run: RunDirectory, settings: Settings) -> Path | None:
    if not settings.script:
        return None
    for path in (Path(settings.script), run.sources / settings.script_name):
        if path.is_file():
            return path
    raise HpcrunError(f"{settings.script} is gone. Say where it is now: hpcrun resume {run} --script PATH")
