"""`start`, `sweep`, `run` and `resume`: what each of them asks for, and the head start that all give the script."""

import contextlib
import os
import shlex
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hpcrun.ipc.loop import Loop
from hpcrun.ipc.signals import WARNINGS
from hpcrun.model.errors import HpcrunError
from hpcrun.model.settings import Options, Settings
from hpcrun.model.view import View
from hpcrun.operations import attempt_settings
from hpcrun.operations.script_choice import script_path
from hpcrun.store import summary
from hpcrun.store.layout import RunDirectory
from hpcrun.supervisor.script_process import ScriptProcess
from hpcrun.views import sentences

Check = Callable[[Settings | None, Options], None]


def start(directory: str, args: list[str], given: dict[str, Any], options: Options, view: View) -> int:
    """`given` holds the settings that the user named, with those of `script_settings`. Returns the exit code."""
    return _start(directory, given | {"args": args, "sweep": False}, options, view)


def sweep(directory: str, argv: list[str], given: dict[str, Any], options: Options, view: View) -> int:
    return _start(directory, _sweep_settings(argv, given), options, view)


def show_sweep(directory: str, argv: list[str], given: dict[str, Any], say: Callable[[str], None]) -> None:
    from hpcrun.operations import setup
    from hpcrun.programs import sweep_check

    run = RunDirectory.at(directory)
    old = summary.load(run).state.settings if run.exists() else None
    settings = attempt_settings.merge(old, _sweep_settings(argv, given) | {"cwd": os.getcwd()})
    sweep = setup.read_sweep(run, settings, Path(settings.script) if settings.script else None)
    sweep_check.check_fit(sweep, settings, None)  # the job's size is not known here
    for line in sweep_check.rehearsal(sweep, settings, run):
        say(line)
    if settings.distributions and not old and "seed" not in given:
        say(f"For these very samples, add --seed {settings.seed}.")


def _sweep_settings(argv: list[str], given: dict[str, Any]) -> dict[str, Any]:
    given = dict(given)
    params, commands = given.pop("params", None), given.pop("commands", None)
    if sum(map(bool, (params, commands, given.get("grid"), given.get("distributions")))) != 1:
        raise HpcrunError(
            "A sweep takes its rows from --params FILE or --grid, --commands or --sample. Give one of them."
        )
    if commands and argv:
        raise HpcrunError("With --commands each line is a whole command. Leave out what follows --.")
    for flag, name, needed, is_there in (
        ("--columns", "columns", "--params", params),
        ("--samples", "samples", "--sample", given.get("distributions")),
    ):
        if name in given and not is_there:
            raise HpcrunError(f"{flag} goes with {needed}. Leave it out.")
    script = script_path(params or commands) if params or commands else ""
    argv = ["sh", "-c", "{command}"] if commands else argv
    what = {"script": script, "args": argv, "sweep": True, "commands": bool(commands)}
    return {"grid": [], "distributions": [], "columns": []} | given | what


def run_program(directory: str, argv: list[str], given: dict[str, Any], options: Options, view: View) -> int:
    if given.get("backend", "local") != "local":
        raise HpcrunError("hpcrun run starts its program on this node. Leave --backend out.")
    return _start(directory, given | {"args": argv, "sweep": True, "single": True}, options, view)


def _start(directory: str, given: dict[str, Any], options: Options, view: View) -> int:
    run, new = RunDirectory.at(directory), Settings(**given)

    def check(old: Settings | None, options: Options) -> None:
        if old and options.resume is None:
            raise HpcrunError(
                f"{run} already holds a run. Go on with it by adding --resume AUTO, or choose another --dir."
            )
        if old and (old.sweep, old.single, sentences.command(old)) != (new.sweep, new.single, sentences.command(new)):
            script = ("-m", new.module) if new.module else ("--script", os.path.relpath(new.script or os.curdir))
            change = shlex.join([*(() if new.sweep else script), "--", *new.args])
            meant = f", or if the change is meant: hpcrun resume {run} {change}" if old.sweep == new.sweep else "."
            was, now = sentences.command(old), sentences.command(new)
            place = "--dir and --remote" if new.remote and old.remote else "--dir"
            raise HpcrunError(f"{run} is a run of `{was}`, not of `{now}`. Choose another {place}{meant}")

    return _carry_out(run, given | {"cwd": os.getcwd()}, options, view, check, may_begin=True)


def resume(directory: str, args: list[str] | None, given: dict[str, Any], options: Options, view: View) -> int:
    run = RunDirectory.at(directory)
    if "script" in given:
        given = given | {"cwd": os.getcwd()}
    if args is not None:
        given = given | {"args": args}

    def check(old: Settings | None, options: Options) -> None:
        if old is None:
            raise HpcrunError(
                f"{run} holds no attempt to resume. If it has a mirror, add --remote URL. "
                f"Else begin with: hpcrun start SCRIPT --dir {run}"
            )

    return _carry_out(run, given, options, view, check, may_begin=False)


def _carry_out(
    run: RunDirectory, given: dict[str, Any], options: Options, view: View, check: Check, may_begin: bool
) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, WARNINGS)  # kept for later: fetching a mirror can take a while
    trusted = options.trust or run.is_ours()  # or its settings must not shape a process, even one that only waits
    old = None
    if trusted and run.exists():
        run.identity()  # refuses a newer format
        old = summary.load(run).state.settings
    likely, loop = attempt_settings.merge(old, given), Loop()
    # The script's interpreter takes as long to start as this one, so the two do their imports side by side.
    with contextlib.closing(
        ScriptProcess(loop, view, likely.environment, attempt_settings.working_directory(likely))
    ) as script:
        from hpcrun.operations.request import Request

        return Request(run, given, options, view, check, may_begin, loop, script).carry_out(old)
