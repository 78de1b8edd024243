"""Writes the tables of docs/reference/options.md from the command line's own definitions.

python docs/generate_options.py
"""

from pathlib import Path

import click

from hpcrun.cli import help
from hpcrun.cli.main import main
from hpcrun.model.settings import Options

PAGE = Path(__file__).parent / "reference" / "options.md"
MARK = "<!-- From here on, `python docs/generate_options.py` writes this page. -->\n"


def cells(parameter, command):
    flags, text = parameter.get_help_record(click.Context(command))
    text = text.partition("  [")[0]  # click adds the range, and whether it is required
    return f"`{flags}`".replace("|", "\\|"), text


def tables():
    start = main.commands["start"]
    shared = help.by_topic(start.params)
    del shared[help.OWN_OPTIONS]
    for topic, parameters in shared.items():
        yield f"\n## {topic}\n"
        yield "| Option | Kept | Meaning |\n|---|---|---|"
        for parameter in parameters:
            flags, text = cells(parameter, start)
            yield f"| {flags} | {'' if parameter.name in Options._fields else 'yes'} | {text} |"
    yield "\n## Options of single commands\n\n| Command | Option | Meaning |\n|---|---|---|"
    for name, command in main.commands.items():
        for parameter in help.by_topic(command.params)[help.OWN_OPTIONS]:
            yield "| `{}` | {} | {} |".format(name, *cells(parameter, command))


def page():
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n".join(tables()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
