"""One rank of `--script-ranks`: it attaches, takes its seeds, and runs the script."""

import sys
from pathlib import Path

from hpcrun import libraries
from hpcrun.api import contexts
from hpcrun.identity import randomness
from hpcrun.runner import script_code
from hpcrun.worker.tracebacks import users_traceback


def main() -> None:
    context = contexts.attach()
    if context is None:  # it has said why
        sys.exit(1)
    settings = context.settings
    randomness.install()
    context.randomness.name = f"{settings.seed}/rank/{context.rank.number}"
    context.randomness.enter()
    libraries.prepare_for_forks()
    if "trainers" in settings.adopt:
        from hpcrun.adopt import trainers

        trainers.adopt_on_import()
    sys.excepthook = lambda _, error, __: print(users_traceback(error), end="", file=sys.stderr)
    script = Path(context.config.script)
    script_code.become_main(script, settings)
    script_code.run(script, script.read_bytes(), record=())
