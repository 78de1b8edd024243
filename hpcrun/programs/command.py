"""`Command`: any program as an evaluation."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hpcrun.ipc.signals import describe_exit
from hpcrun.model.errors import EarlyStop, HpcrunError, ProgramFailed, Suspended
from hpcrun.model.metrics import Metrics
from hpcrun.programs import template
from hpcrun.programs.running import RunningProgram
from hpcrun.worker import context, launchers

_LAUNCHES = 3


class Command:
    """A function that runs a program on a candidate (a mapping), and returns the program's metrics as a dict.

    In each argument `{name}` is the candidate's value, `{eval.id}` and `{eval.dir}` are the evaluation's,
    and `{{` is a brace. No shell is involved.
    """

    __module__ = "hpcrun"  # the name in fingerprints, however it was imported

    def __init__(self, argv: Sequence[str | os.PathLike[str]]) -> None:
        if isinstance(argv, str) or not argv:
            raise HpcrunError('Command takes a list of arguments, such as ["./simulate", "--rate", "{rate}"].')
        self.argv = [str(word) for word in argv]

    def __repr__(self) -> str:
        return f"Command({self.argv!r})"

    def __call__(self, candidate: Mapping[str, Any]) -> Metrics:
        if not isinstance(candidate, Mapping):
            raise HpcrunError(f"A Command's candidate is a mapping of names to values, not {type(candidate).__name__}.")
        evaluation = context.active or context.Context(0)
        settings = evaluation.settings
        words = [*self.argv, settings.metrics_file or ""]
        template.check(words, candidate)
        values = {**candidate, "eval.id": evaluation.id, "eval.dir": evaluation.directory_to_be}
        filled = [template.fill(word, values) for word in words]
        has_folder = settings.eval_dir or settings.single or settings.chdir or bool(settings.templates)
        has_folder |= any("{eval.dir}" in word for word in words) or any("HPCRUN_EVAL_DIR" in word for word in filled)
        if has_folder:
            values["eval.dir"] = evaluation.directory
            evaluation.write_decks(lambda text: template.fill_deck(text, values))
            filled = [template.fill(word, values) for word in words]
        *argv, metrics_file = filled
        cwd = evaluation.directory if settings.chdir else None
        if cwd and os.sep in argv[0] and not (cwd / argv[0]).exists():
            argv[0] = os.path.abspath(argv[0])
        # In our own environment: building another one costs a third as much as starting the program.
        os.environ.update(
            HPCRUN_EVAL_ID=str(evaluation.id), HPCRUN_EVAL_DIR=str(values["eval.dir"]), PYTHONUNBUFFERED="1"
        )
        carried = evaluation.begin_program(has_folder)
        launcher, environment = launchers.command_for(evaluation.grant)
        for _ in range(_LAUNCHES):  # one that fails is the node's fault, and no result
            program = RunningProgram(evaluation, Path(cwd or "", metrics_file) if metrics_file else None)
            program.metrics |= carried
            try:
                code = program.run([*launcher, *argv], cwd, environment)
            except EarlyStop:
                return program.metrics
            if evaluation.stopped or evaluation.was_signalled():  # then the program may have saved and exited with 0
                raise Suspended
            if not program.launch_failure:
                break
        else:
            raise ProgramFailed(f"{argv[0]} could not be launched in {_LAUNCHES} tries ({program.launch_failure})")
        if code:
            raise ProgramFailed(f"{argv[0]} {describe_exit(code)}")
        if settings.metric and settings.metric not in program.metrics:
            seen = f"only {', '.join(program.metrics)}" if program.metrics else "nor any other metric"
            raise ProgramFailed(f"{argv[0]} ended without reporting {settings.metric}=VALUE ({seen})")
        return program.metrics
