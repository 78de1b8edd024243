"""The options that `start`, `sweep` and `resume` share, and how they become settings."""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from hpcrun.ipc.signals import parse_signal
from hpcrun.model.errors import HpcrunError
from hpcrun.model.settings import ADOPTABLE, Options
from hpcrun.model.units import parse_duration, parse_size, parse_walltime

F = TypeVar("F", bound=Callable[..., Any])


class Parsed(click.ParamType):  # type: ignore[type-arg, unused-ignore]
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


def _parse_kinds(text: str) -> list[str]:
    kinds = text.lower().replace(",", " ").split()
    if unknown := [kind for kind in kinds or [text] if kind not in ADOPTABLE]:
        raise HpcrunError(f"{unknown[0]!r} cannot be adopted. Give some of: {','.join(ADOPTABLE)}")
    return kinds


def _count(flag: str, least: int, help: str) -> Callable[[F], F]:
    return click.option(flag, type=click.IntRange(min=least), metavar="N", help=help)


def _size(flag: str, least: int, help: str) -> Callable[[F], F]:
    """A number, or in a sweep a column's name in braces."""

    def parse(text: str) -> int | str:
        if text.startswith("{") and text.endswith("}"):
            return text[1:-1]
        if not (text.isdecimal() and len(text) < 10 and int(text) >= least):
            raise HpcrunError(f"{text!r} is neither a whole number from {least} on, nor a {{column}}.")
        return int(text)

    return click.option(flag, type=Parsed("N", parse), help=help)


def _paths(flag: str, name: str, help: str) -> Callable[[F], F]:
    return click.option(flag, name, multiple=True, type=Parsed("PATH", _existing), help=help)


def _existing(path: str) -> str:
    if not os.path.exists(path):
        raise HpcrunError(f"{path} does not exist. Check the path.")
    return os.path.abspath(path)


def _choice(flag: str, words: str, help: str) -> Callable[[F], F]:
    return click.option(flag, type=click.Choice(words.split(), case_sensitive=False), help=help)


_UNATTENDED_OPTIONS: list[Callable[[Any], Any]] = [
    _count("--max-stalls", 1, "Stop requeueing after this many attempts in a row with no progress. Default: 3."),
    _count("--max-attempts", 1, "Stop requeueing after this many attempts. Default: 1000."),
    click.option("--on-end", metavar="COMMAND", help="A shell command for when the run ends or is given up."),
]
_RUN_OPTIONS: dict[str, list[Callable[[Any], Any]]] = {
    "The script": [
        click.option("--adopt/--no-adopt", default=None, help="Record the script's own pools, joblib and Optuna."),
        click.option("--adopt-only", type=Parsed("LIST", _parse_kinds), help=f"Only some of: {', '.join(ADOPTABLE)}."),
        click.option("--seed", type=int, metavar="N", help="Default: drawn once and recorded."),
        _choice("--generators", "split keep", "For those that the function inherits from the script. Default: split."),
        click.option("--isolate/--no-isolate", default=None, help="Give each evaluation a new worker."),
        click.option("--ignore", multiple=True, metavar="NAME", help="Leave this attribute or key out of comparisons."),
    ],
    "Resuming": [
        click.option("--resume", metavar="SPEC", help="A source and a policy, such as AUTO or ERRORED+LOCAL."),
        _choice("--errored", "skip resume restart", "What to do with errored evaluations. Default: skip."),
        _choice("--unfinished", "resume restart skip", "What to do with unfinished ones. Default: resume."),
        _choice("--on-divergence", "stop recompute", "When the script leaves its history. Default: stop."),
        click.option("--from-top", is_flag=True, default=None, help="Ignore the script's checkpoints."),
        click.option("--trust", is_flag=True, default=None, help="Resume a directory that others could have written."),
    ],
    "Time limits and requeueing": [
        click.option("--walltime", "walltime_s", type=WALLTIME, help="This attempt's time limit. Default: Slurm's."),
        click.option("--grace", "grace_s", type=DURATION, help="Time from a stop signal to the kill."),
        click.option("--margin", "margin_s", type=DURATION, help="Time kept free for the last save."),
        _choice("--drain", "auto strict off", "What may still start as the end nears. Default: auto."),
        click.option("--requeue", is_flag=True, default=None, help="Under Slurm, requeue this job when time runs out."),
        click.option(
            "--requeue-with", metavar="COMMAND", help="Requeue by this shell command, such as 'qsub job.pbs'."
        ),
        *_UNATTENDED_OPTIONS,
    ],
    "Workers": [
        _count("--workers", 1, "Evaluations at once. Default: what the allocation holds."),
        _size("--cpus-per-eval", 1, "CPUs, and maths library threads, for each evaluation or rank. Default: 1."),
        _size("--gpus-per-eval", 0, "GPUs of its own for each evaluation."),
        _size("--ranks", 1, "Launch each program as this many MPI ranks."),
        _choice("--backend", "local spawn dask ray", "Where evaluations run. Default: local."),
        click.option("--address", help="A Dask or Ray cluster to join. Default: start one."),
    ],
    "Errors": [
        click.option("--timeout", "timeout_s", type=DURATION, help="An evaluation errors after this long."),
        click.option(
            "--memory-limit", type=Parsed("SIZE", parse_size), help="An evaluation errors above this, as in 4G."
        ),
        _count("--retries", 0, "Further tries for an evaluation that errors. Default: 0."),
        _count("--max-errors", 0, "End the attempt once this many evaluations have errored."),
    ],
    "Metrics and early stopping": [
        click.option("--metric", metavar="NAME", help="The metric that says how good an evaluation is."),
        _choice("--mode", "min max", "Which way is better. Default: min."),
        _choice("--early-stop", "median asha", "Stop evaluations that do worse than others."),
        _count("--min-trials", 1, "Evaluations to compare with before any is stopped. Default: 3."),
        _count("--start-step", 1, "The first step at which one may be stopped. Default: 4."),
        click.option(
            "--stop-rule", "stop_rules", multiple=True, metavar="RULE", help="As in 'accuracy<0.8@4'. All must hold."
        ),
    ],
    "Programs": [
        click.option("--metric-regex", metavar="REGEX", help="Finds a name and a value in a program's output."),
        click.option("--metrics-file", metavar="PATH", help="Read a program's metrics there, as in {eval.dir}/log."),
        click.option(
            "--stop-signal", type=Parsed("NAME", parse_signal), help="Tells a program to save. Default: TERM."
        ),
        click.option("--eval-dir", is_flag=True, default=None, help="Make each program's folder, named or not."),
        _paths("--template", "templates", "Fill this in, and write it in each program's folder. Can be repeated."),
        click.option("--chdir/--no-chdir", default=None, help="Run each program in its own folder."),
        _paths("--input", "inputs", "Warn if this file changes between attempts. Can be repeated."),
    ],
    "A remote copy": [
        click.option("--remote", metavar="URL", help="Mirror the run there: any fsspec URL, or a path."),
        click.option("--mirror-lag", "mirror_lag_s", type=DURATION, help="How far the mirror may trail. Default: 60s."),
    ],
}


def _all_of(options: list[Callable[[Any], Any]]) -> Callable[[F], F]:
    return lambda command: functools.reduce(lambda decorated, option: option(decorated), options[::-1], command)


def run_options(command: F) -> F:
    for topic, options in reversed(_RUN_OPTIONS.items()):
        parameters = _all_of(options)(command).__click_params__  # type: ignore[attr-defined]
        for parameter in parameters[-len(options) :]:
            parameter.topic = topic  # for `help.Command`
    return command


unattended_options = _all_of(_UNATTENDED_OPTIONS)


def split(flags: dict[str, Any]) -> tuple[dict[str, Any], Options]:
    """The settings that were given, and this attempt's options."""
    given: dict[str, Any] = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in flags.items()
        if value not in (None, ())
    }
    if "adopt" in given or "adopt_only" in given:
        given["adopt"] = given.pop("adopt_only", None) or list(ADOPTABLE) * given["adopt"]
    options = {name: given.pop(name) for name in Options._fields if name in given}
    return given, Options(**options)
