"""`--help`: commands and options by topic, and an example for each command."""

from collections.abc import Iterable

import click

_COMMANDS = {
    "Run": ("start", "run", "sweep", "resume", "stop", "check", "debug"),
    "Look at a run": ("status", "results", "logs", "report", "verify"),
    "Under Slurm": ("submit", "requeue"),
}
_EXAMPLES = {
    "start": "hpcrun start search.py --dir runs/a --adopt --sbatch '--time=4:00:00 -c 8'",
    "run": "hpcrun run --dir runs/md --resume AUTO --requeue -- gmx mdrun -cpi",
    "sweep": "hpcrun sweep --dir runs/s --grid lr=0.1,0.01 --metric loss -- ./train {lr}",
    "resume": "hpcrun resume runs/a --resume ERRORED --workers 8",
    "stop": "hpcrun stop runs/a",
    "check": "hpcrun check search.py --adopt -- --generations 3",
    "debug": "hpcrun debug runs/a 17 --pdb",
    "status": "hpcrun status runs --watch",
    "results": "hpcrun results runs/a --best 5 --format csv",
    "logs": "hpcrun logs runs/a 17",
    "report": "hpcrun report runs/a -o report.html",
    "verify": "hpcrun verify runs/a --repair",
    "submit": "hpcrun submit runs/a -- --time=8:00:00 job.sbatch",
    "requeue": "hpcrun requeue ~/runs --dry-run",
}


OWN_OPTIONS = "Options"  # the topic of the options that have been given none
# `_COMMON` has, by command, the shared options that `--help` shows. `--help-all` shows the rest. A
# command that is not in it shows all its options.
_FOR_ALL = ("resume", "job_request", "walltime_s", "requeue")
_FOR_EVALUATIONS = ("workers", "cpus_per_eval", "gpus_per_eval", "timeout_s", "retries", "join")
_FOR_SCRIPTS = ("adopt", "record", "seed", "script_ranks")
_COMMON = {
    "start": (*_FOR_ALL, *_FOR_SCRIPTS, *_FOR_EVALUATIONS),
    "sweep": (*_FOR_ALL, *_FOR_EVALUATIONS, "metric", "mode", "early_stop", "templates"),
    "run": (*_FOR_ALL, "ranks", "stop_signal", "stop_command", "restart_command", "done_when"),
    "resume": (*_FOR_ALL, "workers", "on_divergence"),
    "check": (*_FOR_SCRIPTS, "workers", "ignore"),
}
_SHOWS_ALL = "hpcrun.help_all"  # set in the context's `meta` by `--help-all`


def by_topic(parameters: Iterable[click.Parameter]) -> dict[str, list[click.Parameter]]:
    found: dict[str, list[click.Parameter]] = {OWN_OPTIONS: []}
    for parameter in parameters:
        if isinstance(parameter, click.Option):
            found.setdefault(getattr(parameter, "topic", OWN_OPTIONS), []).append(parameter)
    return found


def _show_all(ctx: click.Context, _: object, is_given: bool) -> None:
    if is_given:
        ctx.meta[_SHOWS_ALL] = True
        click.echo(ctx.get_help())
        ctx.exit()


_HELP_ALL = click.Option(
    ["--help-all"],
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_all,
    help="Show all options and exit.",
)


class CommandWithTopics(click.Command):
    """A command whose help has an example, and the options that most users need, by topic."""

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        # Only a command whose `--help` leaves options out gets `--help-all`.
        return [*super().get_params(ctx), *[_HELP_ALL] * (self.name in _COMMON)]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            indent = " " * formatter.current_indent
            formatter.write(f"{indent}{_EXAMPLES[self.name or '']}\n")
        common = None if ctx.meta.get(_SHOWS_ALL) else _COMMON.get(self.name or "")
        for topic, parameters in by_topic(self.get_params(ctx)).items():
            if common and topic != OWN_OPTIONS:
                parameters = [parameter for parameter in parameters if parameter.name in common]
            if records := list(filter(None, (one.get_help_record(ctx) for one in parameters))):
                with formatter.section(topic):
                    formatter.write_dl(records)
        if common:
            formatter.write_paragraph()
            formatter.write_text(f"There are more options: hpcrun {self.name} --help-all")


class GroupWithTopics(click.Group):
    """A group whose help has its commands under their topics."""

    command_class = CommandWithTopics

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for topic, names in _COMMANDS.items():
            records = [(name, self.commands[name].get_short_help_str(100)) for name in names]
            with formatter.section(topic):
                formatter.write_dl(records)
