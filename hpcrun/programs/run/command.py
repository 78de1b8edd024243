"""`Command`: any program as an evaluation."""

import contextlib
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hpcrun.model.errors import (
    EarlyStop,
    HpcrunError,
    OutOfMemory,
    ProgramFailed,
    StopCommandFailed,
    Suspended,
)
from hpcrun.model.metrics import Metrics
from hpcrun.model.settings import Settings
from hpcrun.programs.run import template
from hpcrun.programs.run.running import RunningProgram
from hpcrun.programs.sweep import command_file
from hpcrun.system import ports
from hpcrun.system.process_state import process_state
from hpcrun.system.signals import describe_exit
from hpcrun.worker import context, launchers
from hpcrun.worker.supervised import SupervisedContext

if TYPE_CHECKING:
    from hpcrun.programs.run.restarts import Restarts

_LAUNCHES = 3  # the most launches of one program, if the scheduler's launcher keeps failing
_NO_LIMIT_S = 10_000_000  # in place of infinity, which a program would not read as a number
_SIGNALLED_FIRST = (
    "A signal to the whole job has reached the program before --stop-command could stop it. Have "
    "only hpcrun signalled: under Slurm, use --sbatch, or exec it and give --signal=B:USR1@SECONDS."
)
_KILLED_CODES = (-9, 128 + 9)  # by SIGKILL, as Python and as a shell say it
_LEFT_RUNNING = (
    "{program} ended while processes that it had started were still running: {names}. "
    "Its result does not wait for them, and they will be killed. "
    "If they do part of the work, have the program wait for them (in a shell: wait)."
)
_KILLED_AT_A_STOP = (
    "These processes were still running when the time after the stop signal was up, "
    "and were killed: {names}. If they were saving, give them longer with --margin."
)


class Command:
    """A function that runs a program on a candidate (a mapping), and returns its metrics as a dict.

    In each argument `{name}` is the candidate's value, `{eval.id}` and `{eval.dir}` are the
    evaluation's, and `{{` is a brace. No shell is involved.
    """

    __module__ = "hpcrun"  # the name in fingerprints, however it was imported

    def __init__(self, argv: Sequence[str | os.PathLike[str]]) -> None:
        if isinstance(argv, str) or not argv:
            raise HpcrunError(
                'Command takes a list of arguments, such as ["./simulate", "--rate", "{rate}"].'
            )
        self.argv = [str(word) for word in argv]

    def __repr__(self) -> str:
        return f"Command({self.argv!r})"

    def __call__(self, candidate: Mapping[str, Any]) -> Metrics:
        if not isinstance(candidate, Mapping):
            kind = type(candidate).__name__
            raise HpcrunError(f"A Command's candidate is a mapping of names to values, not {kind}.")
        evaluation = process_state.evaluation or context.Context(0)
        has_ranks = bool(evaluation.grant and evaluation.grant.need.ranks)
        settings = evaluation.settings
        names_port = any("{eval.port}" in word for word in [*self.argv, *settings.hooks])
        needs_port = has_ranks or names_port or settings.templates
        with ports.reserved() if needs_port else contextlib.nullcontext(0) as port:
            return _run(evaluation, _prepare(evaluation, self.argv, candidate, port))


class _Invocation(NamedTuple):
    """A command that has been filled in for one candidate."""

    argv: list[str]
    cwd: Path | None  # None for the worker's own
    metrics_file: Path | None
    has_folder: bool  # whether the evaluation's folder has been made for the program
    port: int  # 0 if nothing needs one
    restarts: "Restarts | None"


def _prepare(
    evaluation: context.Context, words: list[str], candidate: Mapping[str, Any], port: int
) -> _Invocation:
    """Fill the command in, and set up the folder, the decks and the variables that it needs."""
    settings = evaluation.settings
    words = [*words, settings.metrics_file or ""]
    template.check(words, candidate)
    values = {
        **candidate,
        "eval.id": evaluation.id,
        "eval.dir": evaluation.directory_to_be,
        "eval.port": port,
        "eval.try": evaluation.tries,
        "eval.seconds_left": int(max(0, min(evaluation.seconds_until_stop(), _NO_LIMIT_S))),
    }
    filled = [template.fill(word, values) for word in words]
    has_folder = _needs_folder(settings, words, filled)
    if has_folder:
        values["eval.dir"] = evaluation.directory
        evaluation.write_decks(
            lambda text: template.fill_deck(text, values), template.varies_by_try
        )
        filled = [template.fill(word, values) for word in words]
    program, *arguments, metrics_file = filled
    if settings.commands:
        program = command_file.usable_shell(program)
    cwd = evaluation.directory if settings.chdir else None
    # The variables are set in this process's environment, since building another one for the
    # program costs a third as much as starting it.
    os.environ.update(
        HPCRUN_EVAL_ID=str(evaluation.id),
        HPCRUN_EVAL_DIR=str(values["eval.dir"]),
        HPCRUN_EVAL_TRY=str(evaluation.tries),
        HPCRUN_EVAL_SECONDS_LEFT=str(values["eval.seconds_left"]),
        PYTHONUNBUFFERED="1",
    )
    restarts = None
    if settings.has_restart_protocol and isinstance(evaluation, SupervisedContext):
        from hpcrun.programs.run.restarts import Restarts  # most programs need none

        restarts = Restarts(evaluation, values, cwd)
        restarts.prepare()
        if restarts.is_restart and (restart := template.restart_words(settings)):
            template.check(restart, candidate)
            program, *arguments = (template.fill(word, values) for word in restart)
    if cwd and os.sep in program and not (cwd / program).exists():
        program = os.path.abspath(program)  # its path is meant from where the run was started
    metrics_path = Path(cwd or "", metrics_file) if metrics_file else None
    return _Invocation([program, *arguments], cwd, metrics_path, has_folder, port, restarts)


def _needs_folder(settings: Settings, words: list[str], filled: list[str]) -> bool:
    """Whether an option or a word of the command asks for the evaluation's folder.

    It is not made otherwise, since a sweep may have millions of rows.
    """
    if settings.eval_dir or settings.single or settings.chdir or settings.templates:
        return True
    if settings.has_restart_protocol:
        return True
    if any("{eval.dir}" in word for word in words):
        return True
    return any("HPCRUN_EVAL_DIR" in word for word in filled)


def _run(evaluation: context.Context, invocation: _Invocation) -> Metrics:
    """Run the program and return its metrics. Raises `Suspended` if it was stopped.

    A launch that fails is the node's fault, and no result, so it is tried again.
    """
    argv = invocation.argv
    carried = evaluation.begin_program(invocation.has_folder)
    if invocation.restarts and evaluation.program_must_stop():
        raise Suspended
    command, environment = argv, None
    if evaluation.grant and evaluation.grant.need.ranks:
        command, environment = launchers.command_for(evaluation.grant, argv, invocation.port)
    restarts = invocation.restarts
    stop = restarts.stop if restarts and evaluation.settings.stop_command else None
    for _ in range(_LAUNCHES):
        program = RunningProgram(evaluation, invocation.metrics_file, stop)
        program.metrics |= carried
        try:
            code = program.run(command, invocation.cwd, environment)
        except EarlyStop:
            return program.metrics
        # After a stop the exit code says nothing: the program may have saved and exited with 0.
        if evaluation.stopped or evaluation.was_signalled():
            if program.left_running:
                evaluation.warn(_KILLED_AT_A_STOP.format(names=", ".join(program.left_running)))
            if stop and evaluation.was_signalled():
                evaluation.warn(_SIGNALLED_FIRST)
            elif program.stop_failure:
                raise StopCommandFailed(str(program.stop_failure))
            raise Suspended
        if not program.launch_failure:
            if restarts:
                restarts.end(code)
            if not program.has_just_begun:  # else it had no time to call `hpcrun.report`
                _add_reported(evaluation, program.metrics)
            _check_ending(evaluation, argv, program, code)
            return program.metrics
    raise ProgramFailed(
        f"{argv[0]} could not be launched in {_LAUNCHES} tries ({program.launch_failure})"
    )


def _add_reported(evaluation: context.Context, printed: Metrics) -> None:
    """Add to `printed` what the program has given to `hpcrun.report`.

    A reported value replaces a printed one, which may be rounded.
    """
    reported = evaluation.attached_metrics()
    name = evaluation.settings.metric or ""
    is_in_both = name in reported and name in printed
    if is_in_both and not math.isclose(reported[name], printed[name], rel_tol=0.05, abs_tol=0.005):
        evaluation.warn(
            f"A program has given {name} to hpcrun.report, and has printed another value of it "
            "last. The reported one is its result. If they are two metrics, name them apart."
        )
    printed |= reported


def _check_ending(
    evaluation: context.Context, argv: list[str], program: RunningProgram, code: int
) -> None:
    """Raises `ProgramFailed` unless the program has done its work."""
    if program.left_running:
        _report_left_running(evaluation, argv, ", ".join(program.left_running))
    if code and program.lacked_memory:
        raise OutOfMemory(f"{argv[0]} was killed because memory ran out")
    if code:
        failure = OutOfMemory if code in _KILLED_CODES else ProgramFailed
        raise failure(f"{argv[0]} {describe_exit(code)}")
    metric = evaluation.settings.metric
    if metric and metric not in program.metrics:
        seen = f"only {', '.join(program.metrics)}" if program.metrics else "nor any other metric"
        raise ProgramFailed(f"{argv[0]} ended without reporting {metric}=VALUE ({seen})")


def _report_left_running(evaluation: context.Context, argv: list[str], names: str) -> None:
    """Warn of processes that have outlived their program.

    Such a process may be a monitor that nobody needs. So it is an error only where a line of
    `--commands` has put its own work in the background.
    """
    evaluation.warn(_LEFT_RUNNING.format(program=argv[0], names=names))
    if not evaluation.settings.commands:
        return
    cure = command_file.cure_for_background(line=argv[-1], shell=argv[0])
    if cure:
        raise ProgramFailed(
            f"{argv[0]} ended before its work did, which was killed ({names}). {cure}"
        )
