"""Whether an attempt's settings can work, and what they come to on this machine."""

import importlib.util
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hpcrun import schedulers
from hpcrun.model.errors import HpcrunError
from hpcrun.model.resources import Node
from hpcrun.model.settings import Options, Settings
from hpcrun.operations import attempt_settings
from hpcrun.planning.allocator import never_fits
from hpcrun.programs import sweep_check, template
from hpcrun.programs.output import compile_pattern
from hpcrun.schedulers import allocation
from hpcrun.store.layout import RunDirectory, template_copy

if TYPE_CHECKING:
    from hpcrun.programs.sweep import Sweep

_ENGINES = {"dask": "distributed", "ray": "ray"}


class Setup(NamedTuple):
    settings: Settings
    script: Path | None  # where it is now
    cwd: str
    environments: list[dict[str, str]]
    nodes: list[Node] | None


def prepare(run: RunDirectory, old: Settings | None, given: dict[str, Any], options: Options) -> Setup:
    settings = attempt_settings.merge(old, given)
    _check_metrics(settings)
    script = _find_script(run, settings)
    cwd = attempt_settings.working_directory(settings)
    _check_files(run, settings)
    is_mixed = bool(settings.ranks or settings.resource_columns)
    nodes = allocation.nodes((options.workers or 0) * settings.need.cores)
    if settings.sweep:
        sweep = read_sweep(run, settings._replace(cwd=cwd), script)
        sweep_check.check_fit(sweep, settings, nodes if is_mixed else None)
    elif settings.resource_columns:
        raise HpcrunError("Only a sweep has columns. In a script, give map or drive resources=.")
    if is_mixed:
        _check_launch(settings, nodes)
    if package := _ENGINES.get(settings.backend):
        if not importlib.util.find_spec(package):
            raise HpcrunError(
                f'--backend {settings.backend} needs: pip install "hpcrun-checkpoint[{settings.backend}]"'
            )
        return Setup(settings, script, cwd, [], None)
    if options.address:
        raise HpcrunError(f"--address names a cluster to join, and the backend is {settings.backend}. Add --backend.")
    gpus_each = 0 if is_mixed else settings.gpus_per_eval  # there, each try's grant names its own
    slots = allocation.slot_environments(1 if settings.single else options.workers, settings.cpus_per_eval, gpus_each)
    allocation.make_room_for(sum(node.cpus for node in nodes))
    return Setup(settings, script, cwd, slots, nodes)


def read_sweep(run: RunDirectory, settings: Settings, table: Path | None) -> "Sweep":
    from hpcrun.programs.sweep import Sweep

    if not settings.args:
        what, example = ("hpcrun run", "ARG ...") if settings.single else ("A sweep", "ARG {NAME} ...")
        raise HpcrunError(f"{what} needs a program. End the command with: -- PROGRAM {example}")
    sweep_check.check(sweep := Sweep(settings, table.read_bytes() if table else b"", run), settings)
    return sweep


def _check_launch(settings: Settings, nodes: list[Node]) -> None:
    if settings.backend in _ENGINES:
        raise HpcrunError(f"Ranks, and sizes from columns, need no {settings.backend}. Leave --backend out.")
    if not settings.resource_columns and (why := never_fits(settings.need, nodes)):
        raise HpcrunError(f"Each evaluation {why}")
    has_ranks = settings.ranks or "ranks" in settings.resource_columns
    if has_ranks and schedulers.find().cpus_of_nodes() is None and not shutil.which("mpirun"):
        raise HpcrunError("Outside a job, --ranks needs mpirun, which is not on the PATH. Load or install an MPI.")


def _check_files(run: RunDirectory, settings: Settings) -> None:
    names = [os.path.basename(path) for path in settings.templates]
    for path, name in zip(settings.templates, names, strict=True):
        if names.count(name) > 1:
            raise HpcrunError(f"Two templates are called {name}, and each is written under its name. Rename one.")
        if not (os.path.isfile(path) or (run.sources / template_copy(name)).is_file()):
            raise HpcrunError(f"The template {path} is not a file. Check the path.")


def _check_metrics(settings: Settings) -> None:
    if settings.early_stop and not settings.metric:
        raise HpcrunError(f"--early-stop {settings.early_stop} needs something to judge by. Add --metric NAME.")
    for rule in settings.stop_rules:
        from hpcrun.stop_rules.threshold import parse_rule  # which most runs need not import

        parse_rule(rule)
    if settings.metric_regex:
        compile_pattern(settings.metric_regex, settings.metric)
    if (path := settings.metrics_file) and not (template.names([path]) or settings.single or settings.chdir):
        raise HpcrunError(f"All evaluations would share --metrics-file {path}. Write: {{eval.dir}}/{Path(path).name}")


def _find_script(run: RunDirectory, settings: Settings) -> Path | None:
    if not settings.script:
        return None
    for path in (Path(settings.script), run.sources / settings.script_name):
        if path.is_file():
            return path
    raise HpcrunError(f"{settings.script} is gone. Say where it is now: hpcrun resume {run} --script PATH")
