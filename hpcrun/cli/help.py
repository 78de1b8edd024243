"""`--help`: commands and options by topic, and an example for each command."""

import itertools

import click

_COMMANDS = {
    "Run": ("start", "run", "sweep", "resume", "stop", "check"),
    "Look at a run": ("status", "results", "logs", "report", "verify"),
    "Under Slurm": ("submit", "requeue"),
}
_EXAMPLES = {
    "start": "hpcrun start search.py --dir runs/a --adopt --resume AUTO",
    "run": "hpcrun run --dir runs/md --resume AUTO --requeue -- gmx mdrun -cpi",
    "sweep": "hpcrun sweep --dir runs/s --grid lr=0.1,0.01 --metric loss -- ./train {lr}",
    "resume": "hpcrun resume runs/a --resume ERRORED --workers 8",
    "stop": "hpcrun stop runs/a",
    "check": "hpcrun check search.py --adopt -- --generations 3",
    "status": "hpcrun status runs --watch",
    "results": "hpcrun results runs/a --best 5 --format csv",
    "logs": "hpcrun logs runs/a 17",
    "report": "hpcrun report runs/a -o report.html",
    "verify": "hpcrun verify runs/a --repair",
    "submit": "hpcrun submit runs/a -- --time=8:00:00 job.sbatch",
    "requeue": "hpcrun requeue ~/runs --dry-run",
}


class CommandWithTopics(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            formatter.write(f"{'':>{formatter.current_indent}}{_EXAMPLES[self.name or '']}\n")
        listed = [(getattr(one, "topic", "Options"), one.get_help_record(ctx)) for one in self.get_params(ctx)]
        listed.sort(key=lambda pair: pair[0] != "Options")
        for topic, group in itertools.groupby(listed, lambda pair: pair[0]):
            with formatter.section(topic):
                formatter.write_dl([record for _, record in group if record])


class GroupWithTopics(click.Group):
    command_class = CommandWithTopics

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for topic, names in _COMMANDS.items():
            with formatter.section(topic):
                formatter.write_dl([(name, self.commands[name].get_short_help_str(100)) for name in names])
