"""Whether an attempt's settings can work, and what they come to on this machine."""

import importlib.util
import math
import os
import shutil
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hpcrun import schedulers
from hpcrun.model.errors import HpcrunError
from hpcrun.model.resources import Node
from hpcrun.model.settings import Options, Settings
from hpcrun.operations import attempt_settings
from hpcrun.planning.allocator import never_fits
from hpcrun.programs.run import template
from hpcrun.programs.run.metric_regex import compile_pattern
from hpcrun.programs.sweep import checks as sweep_check
from hpcrun.runner import script_code
from hpcrun.schedulers import capacity
from hpcrun.store import templates
from hpcrun.store.layout import RunDirectory

if TYPE_CHECKING:
    from hpcrun.programs.sweep.definition import Sweep

_ENGINES = {"dask": "distributed", "ray": "ray"}  # the package that each of these backends needs


class Setup(NamedTuple):
    settings: Settings
    script: Path | None  # where it is now
    cwd: str
    environments: list[dict[str, str]]  # the variables of each slot on this machine
    nodes: list[Node] | None


def prepare(
    run: RunDirectory, old: Settings | None, given: dict[str, Any], options: Options
) -> Setup:
    """Merge and check the attempt's settings, and work out its slots and nodes here."""
    settings = attempt_settings.merge(old, given)
    sweep = check_settings(run, settings, options)
    script = _find_script(run, settings)
    if script and not settings.sweep:
        script_code.check(script, settings.record)
    if settings.script_ranks:
        from hpcrun.runner import ranks  # few attempts need it

        ranks.check_spread(settings.script_ranks)
    cwd = attempt_settings.working_directory(settings)
    is_packed = settings.has_sizes
    if options.join:  # a larger job may come, so only the usual need must fit here
        check_room_to_lend(settings, options)
        return Setup(settings, script, cwd, [], None)
    nodes = capacity.nodes((options.workers or 0) * settings.need.cores)
    if is_packed:
        if sweep:
            sweep_check.check_fit(sweep, settings, nodes)
        _check_launch(settings, nodes)
    if settings.backend in _ENGINES:
        return Setup(settings, script, cwd, [], None)
    # When tries are packed, a slot has no GPUs, since each try's grant names its own.
    gpus_each = 0 if is_packed else settings.gpus_per_eval
    workers = 1 if settings.single else options.workers
    slots = capacity.slot_environments(workers, settings.cpus_per_eval, gpus_each)
    capacity.make_room_for(sum(node.cpus for node in nodes))
    return Setup(settings, script, cwd, slots, nodes)


def check_room_to_lend(settings: Settings, options: Options) -> None:
    """Raise `HpcrunError` if this job is too small for the workers that it would lend."""
    if options.workers == 0:
        return
    if settings.has_sizes:
        nodes = capacity.nodes((options.workers or 0) * settings.need.cores)
        if why := never_fits(settings.need, nodes):
            raise HpcrunError(f"Each evaluation {why}")
    else:
        each_node = options.workers and math.ceil(
            options.workers / schedulers.find_launcher().nodes()
        )
        # This is called only because it raises if the slots do not fit.
        capacity.slot_environments(each_node, settings.cpus_per_eval, settings.gpus_per_eval)


def check_directory(run: RunDirectory, options: Options) -> None:
    """Refuse a directory that holds other files and no run, or that is not trusted."""
    run.check_unused()
    if not (options.trust or run.is_ours()):
        raise HpcrunError(
            f"{run} belongs to another user, or anyone can write to it, and resuming runs the code "
            "in its pickles. If you trust whoever could have written it, add --trust."
        )


def find_mirror(
    run: RunDirectory, old: Settings | None, given: dict[str, Any], source: str | None
) -> str | None:
    """The location of the run's mirror, if it has one. `source` is that of `--resume`."""
    url: str | None = given.get("remote", old and old.remote)
    if "remote" not in given and run.lost_part():
        from hpcrun.mirror.mending import remembered_mirror

        url = remembered_mirror(run)
    if source in ("REMOTE", "PROMPT") and not url:
        raise HpcrunError(
            f"--resume {source} needs a mirror, and {run} names none. Add --remote URL."
        )
    return url


def check_settings(run: RunDirectory, settings: Settings, options: Options) -> "Sweep | None":
    """Refuse what cannot work in a job of any size. Returns the sweep, if it is one."""
    _check_metrics(settings)
    _check_search(settings)
    if settings.script_ranks:
        _check_script_ranks(settings)
    script = _find_script(run, settings)
    _check_files(run, settings)
    _check_backend(settings, options)
    if not settings.sweep:
        if settings.resource_columns:
            raise HpcrunError(
                "Only a sweep has columns. In a script, give map or drive resources=."
            )
        return None
    cwd = attempt_settings.working_directory(settings)
    sweep = _read_sweep(run, settings._replace(cwd=cwd), script)
    sweep_check.check_fit(sweep, settings, None)
    return sweep


def _check_script_ranks(settings: Settings) -> None:
    if settings.sweep:
        raise HpcrunError("--script-ranks is for a script. For a program, give --ranks.")
    if settings.record or settings.backend != "local":
        raise HpcrunError(
            "Ranks submit no evaluations, so --script-ranks goes with neither --record nor "
            "--backend. Leave that out."
        )


def _check_backend(settings: Settings, options: Options) -> None:
    if options.join:
        from hpcrun.operations import join_terms  # few attempts need it

        join_terms.check_can_join(settings, options)
        return
    package = _ENGINES.get(settings.backend)
    if package and settings.has_sizes:
        raise HpcrunError(
            f"Ranks, memory and sizes from columns need no {settings.backend}. Leave --backend out."
        )
    if package and not importlib.util.find_spec(package):
        extra = f"hpcrun-checkpoint[{settings.backend}]"
        raise HpcrunError(f'--backend {settings.backend} needs: pip install "{extra}"')
    if options.address and not package:
        raise HpcrunError(
            f"--address names a cluster to join, and the backend is {settings.backend}. Add "
            "--backend."
        )


def _read_sweep(run: RunDirectory, settings: Settings, table: Path | None) -> "Sweep":
    from hpcrun.programs.sweep.definition import Sweep

    if not settings.args:
        what = "hpcrun run" if settings.single else "A sweep"
        example = "ARG ..." if settings.single else "ARG {NAME} ..."
        raise HpcrunError(f"{what} needs a program. End the command with: -- PROGRAM {example}")
    sweep = Sweep(settings, table.read_bytes() if table else b"", run)
    sweep_check.check(sweep, settings)
    return sweep


def _check_launch(settings: Settings, nodes: list[Node]) -> None:
    """Refuse a need that can never fit on these nodes, and ranks that nothing here can launch."""
    if not settings.resource_columns and (why := never_fits(settings.need, nodes)):
        raise HpcrunError(f"Each evaluation {why}")
    has_ranks = settings.ranks or "ranks" in settings.resource_columns
    if not has_ranks or schedulers.find_launcher().cpus_of_nodes() is not None:
        return
    if not shutil.which("mpirun"):
        raise HpcrunError(
            "Outside a job, --ranks needs mpirun, which is not on the PATH. Load or install an MPI."
        )


def _check_files(run: RunDirectory, settings: Settings) -> None:
    """Refuse templates that are gone, or that would write files of the same name."""
    names = [os.path.basename(path) for path in settings.templates]
    for path, name in zip(settings.templates, names, strict=True):
        if names.count(name) > 1:
            raise HpcrunError(
                f"Two templates are called {name}, and each is written under its name. Rename one."
            )
        if not (os.path.exists(path) or (run.sources / templates.copy_of(path)).is_file()):
            raise HpcrunError(f"The template {path} is gone. Check the path.")
    written = [
        one.name for path in settings.templates for one in templates.entries(run, path) if one.copy
    ]
    for name, count in Counter(written).items():
        if count > 1:
            raise HpcrunError(f"Two templates would each write {name}. Leave it out of one.")


def _check_search(settings: Settings) -> None:
    if settings.search != "tpe":
        return
    if not settings.distributions:
        raise HpcrunError(
            "--search tpe chooses among the values of --sample. Give that, and --samples."
        )
    if not settings.metric:
        raise HpcrunError("--search tpe needs something to judge by. Add --metric NAME.")
    if not importlib.util.find_spec("optuna"):
        raise HpcrunError('--search tpe needs: pip install "hpcrun-checkpoint[search]"')


def _check_metrics(settings: Settings) -> None:
    if settings.early_stop and not settings.metric:
        raise HpcrunError(
            f"--early-stop {settings.early_stop} needs something to judge by. Add --metric NAME."
        )
    for rule in settings.stop_rules:
        from hpcrun.stop_rules.threshold import parse_rule  # most runs need not import it

        parse_rule(rule)
    if settings.metric_regex:
        compile_pattern(settings.metric_regex, settings.metric)
    path = settings.metrics_file
    if path and not (template.names([path]) or settings.single or settings.chdir):
        raise HpcrunError(
            f"All evaluations would share --metrics-file {path}. Write: "
            f"{{eval.dir}}/{Path(path).name}"
        )


def _find_script(run: RunDirectory, settings: Settings) -> Path | None:
    """The script or a sweep's table: at its own path, or else the run's copy of it."""
    if not settings.script:
        return None
    for path in (Path(settings.script), run.sources / settings.script_name):
        if path.is_file():
            return path
    raise HpcrunError(
        f"{settings.script} is gone. Say where it is now: hpcrun resume {run} --script PATH"
    )
