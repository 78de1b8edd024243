"""`hpcrun sweep --dry-run`: the real run's checks, and then its first commands."""

from collections.abc import Callable
from typing import Any

from hpcrun.model.errors import HpcrunError
from hpcrun.model.settings import Options, Settings
from hpcrun.model.text import Say
from hpcrun.operations import attempt_settings, setup
from hpcrun.planning import resume as policy
from hpcrun.programs.sweep import checks as sweep_check
from hpcrun.store.layout import RunDirectory
from hpcrun.store.locations import normalise


def show(
    run: RunDirectory,
    old: Settings | None,
    given: dict[str, Any],
    options: Options,
    check: Callable[[Settings | None, Options], None],
    say: Say,
) -> None:
    """Check a sweep as the real run would, and show its first commands.

    `old` has the settings of the run that is in the directory, if any. `check` raises if the
    command may not go on with that run.

    A dry run is made on a login node, and changes nothing. So it does not ask whether the sweep
    fits this machine, whether another attempt holds the run, or whether the mirror answers.
    """
    how = policy.parse(options.resume, options.errored, options.unfinished)
    if given.get("remote"):
        normalise(given["remote"])  # raises if the URL holds a password or token
    if how.source == "LOCAL":
        run.identity()  # raises if there is no run
    setup.check_directory(run, options)
    try:
        check(old, options)
    except HpcrunError as refusal:
        # This is only a warning, since people try out another table or command beside the run that
        # they have.
        say(f"The real run would be refused: {refusal}")
    settings = attempt_settings.merge(old, given)
    sweep = setup.check_settings(run, settings, options)
    assert sweep
    if not setup.find_mirror(run, old, given, how.source):
        run.check_not_thinned()
    for line in sweep_check.dry_run(sweep, settings, run):
        say(line)
    if settings.search == "tpe":
        say("Once ten rows have a result, the search chooses others than these.")
    if settings.distributions and not old and "seed" not in given:
        say(f"For these very samples, add --seed {settings.seed}.")
