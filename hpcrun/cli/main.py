"""The commands.

Each imports what it needs only when it runs, because start-up time counts against a job.
"""

import errno
import functools
import io
import itertools
import os
import sys
from typing import TYPE_CHECKING, Any

import click

from hpcrun import system
from hpcrun.cli import help
from hpcrun.cli.options import (
    COMMAND_LINE,
    DURATION,
    Parsed,
    run_options,
    split,
    unattended_options,
)
from hpcrun.model.errors import HpcrunError
from hpcrun.model.text import inert

if TYPE_CHECKING:
    from hpcrun.model.view import View


def _say(text: str) -> None:
    click.echo(f"hpcrun: {inert(text)}", err=True)


def _print(text: str) -> None:
    click.echo(inert(text))


def _make_view() -> "View":
    from hpcrun.cli.progress import make_view

    return make_view()


def _require_linux(command: str) -> None:
    if why := system.why_runs_cannot_work():
        raise HpcrunError(
            f"`hpcrun {command}` {why}. Run it on the cluster. Here a script runs under plain "
            "Python, and `hpcrun status`, `results`, `logs` and `report` read a copy of a run."
        )


class _Commands(help.GroupWithTopics):
    """Turns the errors that a user can mend into messages."""

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # Windows would otherwise add a carriage return to the line ends of a CSV.
            sys.stdout.reconfigure(errors="backslashreplace", newline="\n")
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()  # a write that fails here still gets its message below
            return result
        except click.ClickException as error:
            shown = io.StringIO()
            error.show(shown)
            click.echo(inert(shown.getvalue()), err=True, nl=False)  # click quotes the user's text
            ctx.exit(error.exit_code)
        except HpcrunError as error:
            _say(str(error))
            ctx.exit(error.exit_code)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT) and not error.filename:
                error.filename = "The output"
                # Python would otherwise try to write the output again as it exits.
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            if not error.filename:
                raise
            _say(f"{error.filename}: {error.strerror}. Fix that, and try again.")
            ctx.exit(1)


class _TakesArguments(help.CommandWithTopics):
    """What follows `--` is passed on untouched, as `args`; None if there is no `--`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[COMMAND_LINE] = [self.name, *args]
        at = args.index("--") if "--" in args else len(args)
        passed = args[at + 1 :] if at < len(args) else None
        try:
            rest = super().parse_args(ctx, args[:at])
        except click.UsageError as error:
            if isinstance(error, click.NoSuchOption) or "extra argument" in error.message:
                said = error.format_message()
                stop = "" if said.endswith((".", "?", "?)")) else "."
                text = f"{said}{stop} What is not for hpcrun goes after --."
                raise click.UsageError(text, ctx) from None
            raise
        ctx.params["args"] = passed
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- ARGS]"]


class _Results(help.CommandWithTopics):
    """Takes `--best DIR` as it is meant. click would take any word there for the count."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = []
        for word, after in itertools.pairwise([*args, ""]):
            lacks_count = word == "--best" and not after.isdecimal()
            words.append("--best=1" if lacks_count else word)
        return super().parse_args(ctx, words)


STATES = [
    "pending",
    "running",
    "paused",
    "finished",
    "early_stopped",
    "errored",
    "cancelled",
    "superseded",
]
DIRECTORY = click.Path(readable=False)
NEW_RUN = click.option(
    "--dir", "directory", required=True, type=DIRECTORY, metavar="DIR", help="The run's directory."
)
RUN = click.argument("directory", type=DIRECTORY, metavar="DIR")
RUNS = click.argument("paths", nargs=-1, required=True, type=DIRECTORY, metavar="PATH...")
SCRIPT = click.argument("script", type=click.Path(readable=False), required=False)
SAMPLES = click.option(
    "--samples", type=click.IntRange(min=1), metavar="N", help="How many rows --sample draws."
)
MODULE = click.option(
    "-m",
    "module",
    metavar="MODULE",
    help="Run this module in place of a script, as python -m does.",
)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hpcrun-checkpoint")
def main() -> None:
    """Run an evaluation loop that can be stopped at any time, and resumed to the same answer."""


@main.command(cls=_TakesArguments)
@SCRIPT
@MODULE
@NEW_RUN
@run_options
def start(
    script: str | None, module: str | None, directory: str, args: list[str] | None, **flags: Any
) -> None:
    """Run SCRIPT, recording its evaluations in DIR."""
    _require_linux("start")
    from hpcrun.operations import script_choice, starting

    given, options = split(flags)
    given |= script_choice.script_settings(script, module)
    sys.exit(starting.start(directory, args or [], given, options, _make_view))


@main.command(cls=_TakesArguments)
@NEW_RUN
@click.option(
    "--params", type=click.Path(readable=False), help="A table: CSV, TSV, aligned text or JSON."
)
@click.option(
    "--columns",
    type=Parsed("A,B", lambda text: text.split(",")),
    help="Names for a table with no header.",
)
@click.option(
    "--commands",
    type=click.Path(readable=False),
    help="A file with one shell command on each line.",
)
@click.option(
    "--grid", multiple=True, metavar="NAME=A,B,C", help="One axis of a grid; give it once for each."
)
@click.option(
    "--sample",
    "distributions",
    multiple=True,
    metavar="NAME=DIST",
    help="As in 'lr=loguniform(1e-5,0.1)'.",
)
@SAMPLES
@click.option(
    "--search",
    type=click.Choice(["random", "tpe"], False),
    help="With tpe, --sample chooses each row from the results so far. Default: random.",
)
@click.option("--dry-run", is_flag=True, help="Show the first commands and decks, and run nothing.")
@run_options
def sweep(directory: str, dry_run: bool, args: list[str] | None, **flags: Any) -> None:
    """Run a program for each row of a table or grid.

    ARGS are the program and its arguments, with {NAME} in them.
    """
    _require_linux("sweep")
    from hpcrun.operations import starting

    if dry_run:
        starting.show_sweep(directory, args or [], *split(flags), _print)
    else:
        sys.exit(starting.sweep(directory, args or [], *split(flags), _make_view))


@main.command(cls=_TakesArguments)
@NEW_RUN
@run_options
def run(directory: str, args: list[str] | None, **flags: Any) -> None:
    """Run one program that has restart files of its own. ARGS are the program and its arguments."""
    _require_linux("run")
    from hpcrun.operations import starting

    sys.exit(starting.run_program(directory, args or [], *split(flags), _make_view))


@main.command(cls=_TakesArguments)
@RUN
@click.option("--script", type=click.Path(readable=False), help="Where the script is now.")
@MODULE
@SAMPLES
@run_options
def resume(
    directory: str, script: str | None, module: str | None, args: list[str] | None, **flags: Any
) -> None:
    """Go on with the run in DIR."""
    _require_linux("resume")
    from hpcrun.operations import script_choice, starting

    given, options = split(flags)
    if (script, module) != (None, None):
        given |= script_choice.script_settings(script, module)
    sys.exit(starting.resume(directory, args, given, options, _make_view))


@main.command(cls=_TakesArguments)
@SCRIPT
@MODULE
@click.option(
    "--time",
    "budget_s",
    type=DURATION,
    default="60s",
    help="How long the check may take. Default: 60s.",
)
@run_options
def check(
    script: str | None, module: str | None, args: list[str] | None, budget_s: float, **flags: Any
) -> None:
    """Rehearse SCRIPT, or a program after --: stop it, resume it, and exit 4 at a difference."""
    _require_linux("check")
    from hpcrun.check import procedure
    from hpcrun.operations import script_choice

    given, options = split(flags)
    if script or module or not args:
        given |= script_choice.script_settings(script, module)
    sys.exit(procedure.check(args or [], given, options, budget_s, _print))


@main.command()
@RUN
@click.argument("id", type=int)
@click.option("--pdb", "post_mortem", is_flag=True, help="Stop at the exception, in pdb.")
@click.option("--trust", is_flag=True, help="Use a directory that others could have written.")
def debug(directory: str, id: int, post_mortem: bool, trust: bool) -> None:
    """Run evaluation ID again in the foreground, on a copy of the run."""
    _require_linux("debug")
    from hpcrun.check import debugging

    sys.exit(debugging.debug(directory, id, post_mortem, trust, _say))


@main.command(cls=_TakesArguments)
@RUN
def submit(directory: str, args: list[str] | None) -> None:
    """Submit a job for the run in DIR, and record it for requeueing. ARGS are those of sbatch."""
    _require_linux("submit")
    from hpcrun.requeue import from_outside

    click.echo(f"Submitted batch job {from_outside.submit(directory, args or [], _say)}")


@main.command()
@RUNS
@click.option(
    "--dry-run", is_flag=True, help="Give each decision with its reason, and change nothing."
)
@click.option("--force", is_flag=True, help="Submit any run that has no job, whatever its state.")
@click.option(
    "--resume",
    "resume_spec",
    metavar="SPEC",
    help="Used in place of the job script's --resume, for the next job only. "
    "With ERRORED, errored runs are submitted too.",
)
@unattended_options
def requeue(paths: tuple[str, ...], **flags: Any) -> None:
    """Submit again the suspended and crashed runs at or below each PATH. Made for cron."""
    _require_linux("requeue")
    from hpcrun.requeue.from_outside import Requeuer

    sys.exit(Requeuer(_print, _say, **flags).run(list(paths)))


@main.command()
@RUN
@click.option("--no-wait", is_flag=True, help="Return without waiting for the drain.")
def stop(directory: str, no_wait: bool) -> None:
    """Drain a run, and keep it stopped until a person resumes it."""
    _require_linux("stop")
    from hpcrun.operations import stop_command

    stop_command.stop(directory, not no_wait, _say)


@main.command()
@RUNS
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line for each run.")
@click.option(
    "--watch", is_flag=True, help="Show it again as it changes, until nothing runs or is queued."
)
def status(paths: tuple[str, ...], as_json: bool, watch: bool) -> None:
    """Show how the runs at or below each PATH stand."""
    from hpcrun.cli import tables
    from hpcrun.views.status import inspect_all

    show = tables.print_status_json if as_json else tables.print_status
    if watch:
        tables.watch_status(lambda: inspect_all(list(paths), _say), show, redraw=not as_json)
    else:
        show(inspect_all(list(paths), _say))


@main.command(cls=_Results)
@RUNS
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "jsonl"], False),
    default="table",
    help="Default: table.",
)
@click.option(
    "--steps", "by_step", is_flag=True, help="One row for each reported step: the learning curves."
)
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice(STATES, False),
    help="Only those in this state.",
)
@click.option("--sort", metavar="COLUMN", help="Sort by a column; -COLUMN for the largest first.")
@click.option("--best", type=click.IntRange(min=1), metavar="[N]", help="Only the N best.")
@click.option(
    "--metric", metavar="NAME", help="What --best goes by. Default: the run's, else the result."
)
@click.option(
    "--mode",
    type=click.Choice(["min", "max"], False),
    help="Which way is better. Default: the run's.",
)
def results(paths: tuple[str, ...], form: str, by_step: bool, **choice: Any) -> None:
    """List the evaluations of the runs at or below each PATH."""
    from hpcrun.cli import tables
    from hpcrun.views.results import Selection
    from hpcrun.views.status import inspect_all
    from hpcrun.views.steps import steps

    found = inspect_all(list(paths), None)
    # Each row names its run, unless the user has given the one run itself, or its mirror.
    names_runs = True
    if len(paths) == len(found) == 1:
        [only] = found
        names_runs = not (only.download or only.run.root.samefile(paths[0]))
    say_once = functools.cache(_say)  # a selection warns each time that it is gone through
    selection = Selection(found, names_runs, warn=say_once, **choice)
    rows = steps(selection) if by_step else selection
    if all(one.folded.curve and not one.folded.statuses for one in found):
        if not by_step:
            _say("There are no evaluations. For what the script has reported, add --steps.")
        elif selection.best or selection.sort or selection.states:
            _say(
                "There are no evaluations for --best, --sort or --state to choose. They do not "
                "choose among steps."
            )
    if form == "jsonl":
        tables.print_jsonl(row.as_json() for row in rows)
    elif form == "csv":
        tables.print_csv(rows, by_step)
    else:
        tables.print_results_table(rows, by_step)


@main.command()
@RUN
@click.argument("id", type=int, required=False)
@click.option(
    "--follow", "-f", is_flag=True, help="Keep showing what comes, while the run goes on."
)
def logs(directory: str, id: int | None, follow: bool) -> None:
    """Show what evaluation ID printed and how it ended; with no ID, all that printed or errored."""
    from hpcrun.cli import tables
    from hpcrun.views.logs import read

    pieces = filter(None, read(directory, id, follow))
    if first := next(pieces, None):
        tables.print_log(itertools.chain([first], pieces))
    elif id is None:
        _say("No evaluation has printed or errored.")
    else:
        _say(f"Evaluation {id} has not started.")


@main.command()
@RUN
@click.option(
    "--output", "-o", type=click.Path(dir_okay=False), help="Default: report.html in DIR."
)
def report(directory: str, output: str | None) -> None:
    """Draw a run as one self-contained HTML page."""
    from hpcrun.views.report import page

    _print(str(page.write(directory, output)))


@main.command()
@RUN
@click.option("--repair", is_flag=True, help="Keep what is intact, and write off the rest.")
def verify(directory: str, repair: bool) -> None:
    """Check a run's journal, results and checkpoints for damage."""
    if repair:
        _require_linux("verify --repair")
    from hpcrun.operations import verifying

    sys.exit(verifying.verify(directory, repair, _print))
