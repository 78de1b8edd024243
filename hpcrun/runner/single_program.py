"""The script's part in `hpcrun run`: what a changed command means for the one evaluation."""

from hpcrun.model.records import Began, Replaced
from hpcrun.model.settings import Settings
from hpcrun.programs.run import same_program
from hpcrun.script.client.submissions import Callee
from hpcrun.script.runtime import Runtime
from hpcrun.store import summary
from hpcrun.store.journal import position
from hpcrun.store.layout import RunDirectory

_EVALUATION_ID = 0


def compare_with_recorded_command(
    runtime: Runtime, settings: Settings, callee: Callee, directory: RunDirectory
) -> None:
    """Before the submission: go on with the recorded evaluation, replace it, or diverge."""
    history = runtime.history
    recorded = history.submission(_EVALUATION_ID) if history.submitted else None
    if recorded is None or runtime.has_other_seed:
        return
    loaded = summary.load(directory)
    old = _last_command(loaded)
    if old is not None and old != settings.args:
        if obstacle := same_program.obstacle(old, settings, is_complete=bool(history.finished())):
            _start_over(runtime, obstacle, directory, loaded.state.folder(_EVALUATION_ID))
            return
        runtime.diagnostics.warn(same_program.describe_change(old, settings))
    # The record has the fingerprint of the first command, whichever has run since. The callee takes
    # that fingerprint, so that its submission matches the record.
    callee.bound = recorded.bound


def _last_command(loaded: summary.LoadedRun) -> list[str] | None:
    """The command of the last attempt in which the program really ran.

    The settings of a later attempt may hold one that would have been refused, had that attempt not
    been killed first.
    """
    state = loaded.state
    ran = [one for one in state.attempts if one.finished or one.errored or one.paused or one.cut]
    if not ran:
        return None
    for _, record in loaded.journal.scan(position(ran[-1].number, 0)):
        if isinstance(record, Began) and record.attempt == ran[-1].number:
            return Settings.from_stored(record.settings).args
    return state.earlier_settings.args if state.earlier_settings else None


def _start_over(runtime: Runtime, obstacle: str, directory: RunDirectory, folder: str) -> None:
    """Supersede the old command's evaluation if `recompute` allows it, and else diverge."""
    if not runtime.session.recompute:
        runtime.halt.diverge(
            f"The run cannot go on with this command. {obstacle}\n"
            "To run it from the beginning, choose another --dir, or add --on-divergence recompute."
        )
    old_folder = directory.evaluation(folder)
    runtime.link.notice(
        f"The new command gets an empty folder. The work in {old_folder} is kept, but not used."
    )
    record = Replaced([_EVALUATION_ID])
    runtime.history.apply(record)
    runtime.link.send(record)
