"""The options that `start`, `run`, `sweep`, `resume` and `check` share, as settings."""

import os
import shlex
import signal
from collections.abc import Callable
from typing import Any, TypeVar

import click

from hpcrun.model.errors import HpcrunError
from hpcrun.model.settings import ADOPTABLE, JobRequest, Options
from hpcrun.model.units import parse_duration, parse_size, parse_walltime

F = TypeVar("F", bound=Callable[..., Any])
Option = Callable[[Any], Any]  # a decorator that adds an option to a command

COMMAND_LINE = "hpcrun.command_line"  # the key under which a context has the words as typed
_SHELL_OPERATORS = ("<", ">", ">>", "2>", "2>&1", "|", "&&", "||", ";")


class Parsed(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """An option's type, made of a function that reads the text or raises `HpcrunError`."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except HpcrunError as error:
            self.fail(str(error), param, ctx)


DURATION = Parsed("T", parse_duration)
WALLTIME = Parsed("T", parse_walltime)


def _parse_signal(text: str) -> str:
    name = text.strip().upper()
    for known in signal.Signals:
        if name in (known.name, known.name.removeprefix("SIG"), str(known.value)):
            return known.name
    raise HpcrunError(f"{text!r} is not a signal. Give a name such as TERM or USR1.")


def _parse_kinds(text: str) -> list[str]:
    kinds = text.lower().replace(",", " ").split() or [text]  # an empty one is refused below
    for kind in kinds:
        if kind not in ADOPTABLE:
            raise HpcrunError(f"{kind!r} cannot be adopted. Give some of: {','.join(ADOPTABLE)}")
    return kinds


def _count(flag: str, least: int, help: str) -> Option:
    return click.option(flag, type=click.IntRange(min=least), metavar="N", help=help)


def _switch(flag: str, help: str) -> Option:
    """An option that is None when it is not given, so that the recorded setting stays."""
    return click.option(flag, is_flag=True, default=None, help=help)


def _text(flag: str, metavar: str, help: str) -> Option:
    return click.option(flag, metavar=metavar, help=help)


def _duration(flag: str, help: str) -> Option:
    """An option whose value, in seconds, gets a name that ends in `_s`."""
    name = flag.removeprefix("--").replace("-", "_")
    return click.option(flag, f"{name}_s", type=DURATION, help=help)


def _column_in(text: str) -> str | None:
    """The name of a sweep's column if the text is `{name}`, and else None."""
    return text[1:-1] if text.startswith("{") and text.endswith("}") else None


def _parse_memory_limit(text: str) -> int:
    if _column_in(text):
        raise HpcrunError("It is one limit for all rows. For a column, give --memory-per-eval.")
    return parse_size(text)


def _parse_codes(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not all(word.isdecimal() and len(word) < 4 and 0 < int(word) < 256 for word in words):
        raise HpcrunError(
            f"{text!r} is no list of exit codes from 1 to 255, such as 75,85. If the program exits "
            "with 0 before it is done, give --done-when."
        )
    return list(map(int, words))


def _parse_words(text: str) -> str:
    """Check that the text is a command that needs no shell, and return it unchanged."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise HpcrunError(f"{text!r} cannot be split into words: {error}.") from None
    if operator := next((word for word in words if word in _SHELL_OPERATORS), None):
        raise HpcrunError(f"No shell runs it, so {operator} has no meaning. Write: sh -c '...'")
    return text


def _count_or_column(flag: str, least: int, help: str) -> Option:
    """An option that takes a number, or in a sweep a column's name in braces."""

    def parse(text: str) -> int | str:
        if column := _column_in(text):
            return column
        if not (text.isdecimal() and len(text) < 10 and int(text) >= least):
            raise HpcrunError(
                f"{text!r} is neither a whole number from {least} on, nor a {{column}}."
            )
        return int(text)

    return click.option(flag, type=Parsed("N", parse), help=help)


def _paths(flag: str, name: str, help: str) -> Option:
    return click.option(flag, name, multiple=True, type=Parsed("PATH", _existing), help=help)


def _existing(path: str) -> str:
    if not os.path.exists(path):
        raise HpcrunError(f"{path} does not exist. Check the path.")
    return os.path.abspath(path)


def _choice(flag: str, words: str, help: str) -> Option:
    return click.option(flag, type=click.Choice(words.split(), case_sensitive=False), help=help)


def _with_command_line(ctx: click.Context, _: object, text: str | None) -> JobRequest | None:
    """Pair the value of `--sbatch` with the command line as typed, which the job will run."""
    return None if text is None else JobRequest(text, ctx.meta[COMMAND_LINE])


_UNATTENDED_OPTIONS: list[Option] = [
    _count(
        "--max-stalls",
        1,
        "Stop requeueing after this many attempts in a row with no progress. Default: 3.",
    ),
    _count("--max-attempts", 1, "Stop requeueing after this many attempts. Default: 1000."),
    _text("--on-end", "COMMAND", "A shell command for when the run ends or is given up."),
]
_RUN_OPTIONS: dict[str, list[Option]] = {
    "The script": [
        _switch(
            "--adopt/--no-adopt",
            "Record the script's own pools, joblib, Optuna, Dask, Hydra and trainers.",
        ),
        click.option(
            "--adopt-only",
            type=Parsed("LIST", _parse_kinds),
            help=f"Only some of: {', '.join(ADOPTABLE)}.",
        ),
        click.option(
            "--record",
            multiple=True,
            metavar="NAME",
            help="Record each call of this function, in the script's own process. Can be repeated.",
        ),
        _duration(
            "--checkpoint-every", "For hpcrun.loop and trainers. Default: as 2% of the time allows."
        ),
        _choice(
            "--keep-checkpoints",
            "none best all",
            "The last ones of finished evaluations. Default: none.",
        ),
        _count("--script-ranks", 1, "Launch the script as this many ranks, as torchrun would."),
        click.option("--seed", type=int, metavar="N", help="Default: drawn once and recorded."),
        _choice(
            "--generators",
            "split keep",
            "For those that the function inherits from the script. Default: split.",
        ),
        _switch("--isolate/--no-isolate", "Give each evaluation a new worker."),
        click.option(
            "--ignore",
            multiple=True,
            metavar="PATH",
            help="Leave this part, or name, out of comparisons.",
        ),
    ],
    "Resuming": [
        _text("--resume", "SPEC", "A source and a policy, such as AUTO or ERRORED+LOCAL."),
        _choice(
            "--errored",
            "skip resume restart",
            "What to do with errored evaluations. Default: skip.",
        ),
        _choice(
            "--unfinished",
            "resume restart skip",
            "What to do with unfinished ones. Default: resume.",
        ),
        _choice(
            "--on-divergence",
            "stop recompute",
            "When the script leaves its history. Default: stop.",
        ),
        _switch("--from-top", "Ignore the script's checkpoints."),
        _switch("--trust", "Resume a directory that others could have written."),
    ],
    "Time limits and requeueing": [
        click.option(
            "--sbatch",
            "job_request",
            metavar="'OPTIONS'",
            callback=_with_command_line,
            help="Submit this command as a Slurm job with these options, which requeues itself.",
        ),
        click.option(
            "--walltime",
            "walltime_s",
            type=WALLTIME,
            help="This attempt's time limit. Default: the job's.",
        ),
        _duration("--grace", "Time from a stop signal to the kill."),
        _duration("--margin", "Time kept free for the last save."),
        _choice(
            "--drain", "auto strict off", "What may still start as the end nears. Default: auto."
        ),
        _switch("--requeue", "Under Slurm, requeue this job when time runs out."),
        _text(
            "--requeue-with", "COMMAND", "Requeue by this shell command, such as 'qsub job.pbs'."
        ),
        *_UNATTENDED_OPTIONS,
    ],
    "Workers": [
        _count("--workers", 0, "Evaluations at once. Default: what the allocation holds."),
        _count_or_column(
            "--cpus-per-eval",
            1,
            "CPUs, and maths library threads, for each evaluation or rank. Default: 1.",
        ),
        _count_or_column("--gpus-per-eval", 0, "GPUs of its own for each evaluation."),
        click.option(
            "--memory-per-eval",
            type=Parsed("SIZE", lambda text: _column_in(text) or parse_size(text)),
            help="Memory for each evaluation, as in 4G. They are packed by it.",
        ),
        _count_or_column("--ranks", 1, "Launch each program as this many MPI ranks."),
        _choice("--backend", "local spawn dask ray", "Where evaluations run. Default: local."),
        click.option("--address", help="A Dask or Ray cluster to join. Default: start one."),
    ],
    "Many jobs": [
        _switch("--join", "If another job leads the run, lend it this one's workers."),
        _count("--max-jobs", 0, "With --join: have up to N jobs while there is work for them."),
    ],
    "Errors": [
        _duration("--timeout", "An evaluation errors after this long."),
        click.option(
            "--memory-limit",
            type=Parsed("SIZE", _parse_memory_limit),
            help="An evaluation errors above this, as in 4G.",
        ),
        _count("--retries", 0, "Further tries for an evaluation that errors. Default: 0."),
        _duration("--retry-wait", "Before the first retry. It doubles for each further one."),
        _count("--max-errors", 0, "End the attempt once this many evaluations have errored."),
    ],
    "Metrics and early stopping": [
        _text("--metric", "NAME", "The metric that says how good an evaluation is."),
        _choice("--mode", "min max", "Which way is better. Default: min."),
        _choice("--early-stop", "median asha", "Stop evaluations that do worse than others."),
        _count("--min-trials", 1, "Evaluations to compare with before any is stopped. Default: 3."),
        _count("--start-step", 1, "The first step at which one may be stopped. Default: 4."),
        click.option(
            "--stop-rule",
            "stop_rules",
            multiple=True,
            metavar="RULE",
            help="As in 'accuracy<0.8@4'. All must hold.",
        ),
    ],
    "Programs": [
        _text("--metric-regex", "REGEX", "Finds a name and a value in a program's output."),
        _text("--metrics-file", "PATH", "Read a program's metrics there, as in {eval.dir}/log."),
        click.option(
            "--stop-signal",
            type=Parsed("NAME", _parse_signal),
            help="Tells a program to save. Default: TERM.",
        ),
        _switch("--eval-dir", "Make each program's folder, named or not."),
        _paths(
            "--template",
            "templates",
            "Fill this file or folder in, for each program's folder. Can be repeated.",
        ),
        _switch("--chdir/--no-chdir", "Run each program in its own folder."),
        _paths("--input", "inputs", "Warn if this file changes between attempts. Can be repeated."),
    ],
    "How a program restarts": [
        _text("--stop-command", "COMMAND", "Run this in place of the stop signal."),
        _text("--before-restart", "COMMAND", "Run this before a try that goes on from another."),
        click.option(
            "--restart-command",
            type=Parsed("'PROGRAM ARG ...'", _parse_words),
            help="Takes the command's place in such a try.",
        ),
        _text(
            "--done-when", "COMMAND", "After exit code 0, it has finished only if this succeeds."
        ),
        click.option(
            "--unfinished-codes",
            type=Parsed("A,B", _parse_codes),
            help="Exit codes that mean: saved, run me again.",
        ),
        click.option(
            "--progress-file",
            "progress_files",
            multiple=True,
            metavar="GLOB",
            help="Only new contents there are progress. Can be repeated.",
        ),
    ],
    "A remote copy": [
        _text("--remote", "URL", "Mirror the run there: any fsspec URL, or a path."),
        _duration("--mirror-lag", "How far the mirror may trail. Default: 60s."),
    ],
}


def _all_of(options: list[Option]) -> Callable[[F], F]:
    """One decorator that adds all these options, in this order."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def run_options(command: F) -> F:
    """Add all the shared options to a command, each marked with its topic."""
    for topic, options in reversed(_RUN_OPTIONS.items()):
        parameters = _all_of(options)(command).__click_params__  # type: ignore[attr-defined]
        for parameter in parameters[-len(options) :]:
            parameter.topic = topic  # for `help.CommandWithTopics`
    return command


unattended_options = _all_of(_UNATTENDED_OPTIONS)


def split(flags: dict[str, Any]) -> tuple[dict[str, Any], Options]:
    """Split click's values into the run's settings that were given, and this attempt's options."""
    given: dict[str, Any] = {}
    for name, value in flags.items():
        if value not in (None, ()):
            given[name] = list(value) if type(value) is tuple else value
    if "adopt_only" in given:
        given["adopt"] = given.pop("adopt_only")
    elif "adopt" in given:
        given["adopt"] = list(ADOPTABLE) if given["adopt"] else []
    options = Options(**{name: given.pop(name) for name in Options._fields if name in given})
    _check_joining(given, options)
    return given, options


def _check_joining(given: dict[str, Any], options: Options) -> None:
    if options.workers == 0 and not options.join:
        raise HpcrunError("With --workers 0 nothing would run. Give 1 or more, or add --join.")
    can_submit = options.join and (options.requeue or options.job_request or options.workers == 0)
    if given.get("max_jobs") and not can_submit:
        raise HpcrunError("--max-jobs goes with --join and --requeue. Add them.")
