"""The results that a run's directory holds, which no fault may take away."""

from hpcrun.store.layout import RunDirectory
from hpcrun.views.results import rows
from hpcrun.views.status import inspect_run


def recorded(path):
    run = RunDirectory(path)
    return finished(inspect_run(run)) if run.exists() else {}


def finished(found):
    return {row.id: row.outcome.result for row in rows(found) if row.state == "finished"}
