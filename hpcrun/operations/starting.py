"""`start`, `sweep`, `run` and `resume`: what each asks for, and the script's head start.

All that is not needed to start the script's interpreter is imported afterwards.
"""

import contextlib
import os
import shlex
import signal
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hpcrun.model.errors import HpcrunError
from hpcrun.model.settings import Options, Settings
from hpcrun.operations import attempt_settings
from hpcrun.operations.script_choice import script_path
from hpcrun.store.layout import RunDirectory
from hpcrun.supervisor.driver.interpreter import Interpreter
from hpcrun.system.signals import WARNINGS

if TYPE_CHECKING:
    from hpcrun.model.view import View

# Gets the settings of the run that is in the directory, or None, and raises to refuse the command.
Check = Callable[[Settings | None, Options], None]
MakeView = Callable[[], "View"]


def start(
    directory: str, args: list[str], given: dict[str, Any], options: Options, make_view: MakeView
) -> int:
    """Start or resume a script, and return the exit code.

    `given` holds the settings that the user has named.
    """
    return _start(directory, given | {"args": args, "sweep": False}, options, make_view)


def sweep(
    directory: str, argv: list[str], given: dict[str, Any], options: Options, make_view: MakeView
) -> int:
    return _start(directory, _sweep_settings(argv, given), options, make_view)


def show_sweep(
    directory: str,
    argv: list[str],
    given: dict[str, Any],
    options: Options,
    say: Callable[[str], None],
) -> None:
    from hpcrun.operations import dry_run

    run = RunDirectory.at(directory)
    given = _sweep_settings(argv, given)
    dry_run.show(
        run,
        _settings_of(run),
        given | {"cwd": os.getcwd()},
        options,
        _check_for_start(run, given),
        say,
    )


def _sweep_settings(argv: list[str], given: dict[str, Any]) -> dict[str, Any]:
    """Turn the options of `sweep` into settings. The table's path is stored as `script`."""
    given = dict(given)
    params = given.pop("params", None)
    commands = given.pop("commands", None)
    sources = [params or given.get("grid"), commands, given.get("distributions")]
    if len(list(filter(None, sources))) != 1:
        raise HpcrunError(
            "A sweep takes its rows from --params FILE or --grid, --commands or --sample. Give "
            "one of them, or the first two for every combination."
        )
    if commands and argv:
        raise HpcrunError(
            "With --commands each line is a whole command. Leave out what follows --."
        )
    if "columns" in given and not params:
        raise HpcrunError("--columns goes with --params. Leave it out.")
    if "samples" in given and not given.get("distributions"):
        raise HpcrunError("--samples goes with --sample. Leave it out.")
    table = params or commands
    script = script_path(table) if table else ""
    argv = ["bash", "-c", "{command}"] if commands else argv
    what = {"script": script, "args": argv, "sweep": True, "commands": bool(commands)}
    return {"grid": [], "distributions": [], "columns": []} | given | what


def run_program(
    directory: str, argv: list[str], given: dict[str, Any], options: Options, make_view: MakeView
) -> int:
    if given.get("backend", "local") != "local":
        raise HpcrunError("hpcrun run starts its program on this node. Leave --backend out.")
    return _start(
        directory, given | {"args": argv, "sweep": True, "single": True}, options, make_view
    )


def _start(directory: str, given: dict[str, Any], options: Options, make_view: MakeView) -> int:
    run = RunDirectory.at(directory)
    check = _check_for_start(run, given)
    return _carry_out(run, given | {"cwd": os.getcwd()}, options, make_view, check, may_begin=True)


def _check_for_start(run: RunDirectory, given: dict[str, Any]) -> Check:
    def check(old: Settings | None, options: Options) -> None:
        if old is None:
            return
        if options.resume is None:
            raise HpcrunError(
                f"{run} already holds a run. Go on with it by adding --resume AUTO, or choose "
                "another --dir."
            )
        _refuse_another_command(run, old, given)

    return check


def _refuse_another_command(run: RunDirectory, old: Settings, given: dict[str, Any]) -> None:
    """Raise `HpcrunError` if the run in the directory is of another command than this one.

    `hpcrun run` may go on with a changed command, unless `same_program` finds an obstacle.
    """
    new = Settings(**given)
    if (old.sweep, old.single, old.command) == (new.sweep, new.single, new.command):
        return
    if old.commands and new.commands:  # only the shell differs, and the run keeps its own
        return
    refusal = f"{run} is a run of `{old.command}`, not of `{new.command}`."
    place = "--dir and --remote" if new.remote and old.remote else "--dir"
    if old.single and new.single:
        from hpcrun.model.state import DONE
        from hpcrun.programs.run import same_program
        from hpcrun.store import summary

        is_complete = bool(summary.load(run).state.having(*DONE))
        merged = attempt_settings.merge(old, given | {"cwd": os.getcwd()})
        if obstacle := same_program.obstacle(old.args, merged, is_complete):
            raise HpcrunError(
                f"{refusal} {obstacle}\nTo run it from the beginning, choose another {place}."
            )
        return
    if old.sweep != new.sweep:
        raise HpcrunError(f"{refusal} Choose another {place}.")
    if new.sweep:
        script = []
    elif new.module:
        script = ["-m", new.module]
    else:
        script = ["--script", os.path.relpath(new.script)]
    command = f"hpcrun resume {run} {shlex.join([*script, '--', *new.args])}"
    raise HpcrunError(f"{refusal} Choose another {place}, or if the change is meant: {command}")


def resume(
    directory: str,
    args: list[str] | None,
    given: dict[str, Any],
    options: Options,
    make_view: MakeView,
) -> int:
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
    run: RunDirectory,
    given: dict[str, Any],
    options: Options,
    make_view: MakeView,
    check: Check,
    may_begin: bool,
) -> int:
    """Submit the command as a job if it has `--sbatch`, and else make its attempt here."""
    # The settings of a run that is not trusted must shape no process, even one that only waits.
    trusted = options.trust or run.is_ours()
    if options.job_request:
        from hpcrun.operations import submitting

        old = _settings_of(run) if trusted else None
        return submitting.submit(run, old, given, options, check, make_view().say)
    # A warning signal waits until the attempt can drain, since fetching a mirror takes a while.
    signal.pthread_sigmask(signal.SIG_BLOCK, WARNINGS)
    old = _settings_of(run) if trusted else None
    # The script's interpreter starts now, with the settings that the attempt will most likely have,
    # so that it does its imports while this process does its own.
    likely = attempt_settings.merge(old, given)
    interpreter = Interpreter(likely.environment, attempt_settings.working_directory(likely))
    from hpcrun.operations.request import AttemptRequest

    request = AttemptRequest(run, given, options, make_view(), check, may_begin, interpreter)
    with contextlib.closing(request):
        if not options.join:
            return request.carry_out(old)
        from hpcrun.operations.joining import JoiningJob

        return JoiningJob(request).carry_out()


def _settings_of(run: RunDirectory) -> Settings | None:
    if not run.exists():
        return None
    from hpcrun.store import summary

    run.identity()  # refuses a newer format
    return summary.load(run).state.settings
