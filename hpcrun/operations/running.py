"""`start`, `sweep`, `run` and `resume`: what each of them asks for, and the head start that all give the script.

All that is not needed to start the script's interpreter is imported afterwards.
"""

import contextlib
import os
import shlex
import signal
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcrun.ipc.signals import WARNINGS
from hpcrun.model.errors import HpcrunError
from hpcrun.model.settings import Options, Settings
from hpcrun.operations import attempt_settings
from hpcrun.operations.script_choice import script_path
from hpcrun.store.layout import RunDirectory
from hpcrun.supervisor.interpreter import Interpreter

if TYPE_CHECKING:
    from hpcrun.model.view import View

Check = Callable[[Settings | None, Options], None]
MakeView = Callable[[], "View"]


def start(directory: str, args: list[str], given: dict[str, Any], options: Options, make_view: MakeView) -> int:
    """`given` holds the settings that the user named, with those of `script_settings`. Returns the exit code."""
    return _start(directory, given | {"args": args, "sweep": False}, options, make_view)


def sweep(directory: str, argv: list[str], given: dict[str, Any], options: Options, make_view: MakeView) -> int:
    return _start(directory, _sweep_settings(argv, given), options, make_view)


def show_sweep(directory: str, argv: list[str], given: dict[str, Any], say: Callable[[str], None]) -> None:
    from hpcrun.operations import setup
    from hpcrun.programs import sweep_check

    run = RunDirectory.at(directory)
    old = _settings_of(run)
    settings = attempt_settings.merge(old, _sweep_settings(argv, given) | {"cwd": os.getcwd()})
    sweep = setup.read_sweep(run, settings, Path(settings.script) if settings.script else None)
    sweep_check.check_fit(sweep, settings, None)  # the job's size is not known here
    for line in sweep_check.dry_run(sweep, settings, run):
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


def run_program(directory: str, argv: list[str], given: dict[str, Any], options: Options, make_view: MakeView) -> int:
    if given.get("backend", "local") != "local":
        raise HpcrunError("hpcrun run starts its program on this node. Leave --backend out.")
    return _start(directory, given | {"args": argv, "sweep": True, "single": True}, options, make_view)


def _start(directory: str, given: dict[str, Any], options: Options, make_view: MakeView) -> int:
    run, new = RunDirectory.at(directory), Settings(**given)

    def check(old: Settings | None, options: Options) -> None:
        if old and options.resume is None:
            raise HpcrunError(
                f"{run} already holds a run. Go on with it by adding --resume AUTO, or choose another --dir."
            )
        if old and (old.sweep, old.single, old.command) != (new.sweep, new.single, new.command):
            script = ("-m", new.module) if new.module else ("--script", os.path.relpath(new.script or os.curdir))
            change = shlex.join([*(() if new.sweep else script), "--", *new.args])
            meant = f", or if the change is meant: hpcrun resume {run} {change}" if old.sweep == new.sweep else "."
            place = "--dir and --remote" if new.remote and old.remote else "--dir"
            raise HpcrunError(
                f"{run} is a run of `{old.command}`, not of `{new.command}`. Choose another {place}{meant}"
            )

    return _carry_out(run, given | {"cwd": os.getcwd()}, options, make_view, check, may_begin=True)


def resume(directory: str, args: list[str] | None, given: dict[str, Any], options: Options, make_view: MakeView) -> int:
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

    return _carry_out(run, given, options, make_view, check, may_begin=False)


def _carry_out(
    run: RunDirectory, given: dict[str, Any], options: Options, make_view: MakeView, check: Check, may_begin: bool
) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, WARNINGS)  # kept for later: fetching a mirror can take a while
    trusted = options.trust or run.is_ours()  # or its settings must not shape a process, even one that only waits
    old = _settings_of(run) if trusted else None
    likely = attempt_settings.merge(old, given)
    interpreter = Interpreter(likely.environment, attempt_settings.working_directory(likely))
    from hpcrun.operations.request import Request

    with contextlib.closing(Request(run, given, options, make_view(), check, may_begin, interpreter)) as request:
        return request.carry_out(old)


def _settings_of(run: RunDirectory) -> Settings | None:
    if not run.exists():
        return None
    from hpcrun.store import summary

    run.identity()  # refuses a newer format
    return summary.load(run).state.settings
