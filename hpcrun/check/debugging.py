"""`hpcrun debug`: one evaluation again, in the foreground.

It is a rehearsal on a copy of the run. The script replays up to the evaluation, and a real worker
runs that with this command's standard streams.
"""

import contextlib
import itertools
import json
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from hpcrun.check import scratch_run
from hpcrun.check.workspace import Workspace
from hpcrun.model.endings import State
from hpcrun.model.errors import EXIT_CODES, HpcrunError
from hpcrun.model.records import Errored, Finished
from hpcrun.model.settings import Options, Rehearsal, Settings
from hpcrun.model.state import RunState, Status
from hpcrun.model.text import Say, first_few
from hpcrun.operations import attempt_settings, setup, starting
from hpcrun.store import summary, values
from hpcrun.store.journal import locate
from hpcrun.store.layout import IDENTITY, RunDirectory
from hpcrun.system import signals, waiting
from hpcrun.system.helpers import Helper, python_running
from hpcrun.views.status import inspect_run
from hpcrun.worker import debugging, rehearsal

_LOOK_S = 0.1  # between looks for the outcome
_DOUBLE_CTRL_C_S = 1.0
_SHOWN_LINES = 30
_MOST_NAMED = 4
# These would act outside the copy, or end the evaluation while a person looks at it.
_LEFT_OUT = (
    "remote",
    "on_end",
    "requeue_with",
    "timeout_s",
    "retries",
    "max_errors",
    "early_stop",
    "stop_rules",
)


def debug(directory: str, id: int, post_mortem: bool, trust: bool, say: Say) -> int:
    """Returns 0 if the evaluation has returned, and 3 if it has errored."""
    run = RunDirectory.at(directory)
    inspected = inspect_run(run)
    setup.check_directory(run, Options(trust=trust))
    settings = _settings_if_debuggable(run, inspected.folded, id)
    scratch_run.exit_on_stop_signals()
    scratch = Path(tempfile.mkdtemp(prefix="hpcrun-debug-")).resolve()
    cwd = Path(attempt_settings.working_directory(settings)).resolve()
    workspace = Workspace(scratch, cwd)
    copy = RunDirectory(scratch / "run")
    folder = copy.evaluation(inspected.folded.folder(id))
    is_live = inspected.state in (State.RUNNING, State.QUEUED)
    try:
        workspace.reset()
        _copy_run(run, copy, id)
        say(f"Running evaluation {id} again, on copies of {run} and of the working directory.")
        if workspace.linked:
            names = first_few(workspace.linked, _MOST_NAMED)
            say(f"Too large to copy, and so the real ones: {names}.")
        if settings.templates and folder.is_dir():
            say("It keeps the decks that are in its folder, whatever has become of the templates.")
        if post_mortem and settings.sweep:
            say("--pdb cannot stop inside a program. A breakpoint() in a Python program works.")
        how = Rehearsal(
            str(scratch / "notes"),
            debugs=id,
            post_mortem=post_mortem,
            real_cwd=str(cwd),
            is_live=is_live,
        )
        outcome = _rehearse(copy, workspace, _changed_settings(settings, workspace), how)
        return _tell_outcome(outcome, post_mortem, lambda text: say(workspace.as_if_real(text)))
    finally:
        with signals.stop_signals_blocked():
            # A live run may have written a file anew meanwhile, which putting back would destroy.
            for warning in workspace.close(may_undo=not is_live):
                say(f"Warning: {warning}")
            if _delete_all_but(scratch, folder):
                say(f"The copy of its folder is kept in {folder}.")


def _settings_if_debuggable(run: RunDirectory, state: RunState, id: int) -> Settings:
    settings = state.settings
    if settings and settings.single:
        raise HpcrunError(
            f"{run} is one program, which works in your own files. To try it on a copy of those: "
            f"hpcrun check -- {settings.command}"
        )
    if not (settings and 0 <= id < len(state.statuses)) or state.statuses[id] == Status.REMOVED:
        raise HpcrunError(f"{run} has no evaluation {id}. List them with: hpcrun results {run}")
    return settings


def _copy_run(run: RunDirectory, copy: RunDirectory, id: int) -> None:
    """Copy what an attempt could change, and link what it only reads."""
    copy.root.mkdir()
    shutil.copy(run.root / IDENTITY, copy.root)
    copy.create()
    shutil.copytree(run.sources, copy.sources, dirs_exist_ok=True)
    while not _copy_history(run, copy, id):
        pass
    # The values come after the journal. Each is written before its record, so all that the copy
    # names are there by now.
    for path in (run.root / "values").iterdir():
        (copy.root / "values" / path.name).symlink_to(path)
    folder = summary.load(copy).state.folder(id)
    if run.evaluation(folder).is_dir():
        with contextlib.suppress(shutil.Error):  # a try that runs now may delete a file meanwhile
            shutil.copytree(run.evaluation(folder), copy.evaluation(folder), symlinks=True)


def _copy_history(run: RunDirectory, copy: RunDirectory, id: int) -> bool:
    """Copy the journal, and the checkpoints from which that evaluation can be reached.

    Returns False if the live run has replaced one of those checkpoints meanwhile.
    """
    with contextlib.suppress(FileNotFoundError):
        shutil.copy(run.summary, copy.summary)
    for attempt in run.numbers("journal", ".log"):
        shutil.copyfile(run.segment(attempt), copy.segment(attempt))
    state = summary.load(copy).state
    # The script's checkpoints from before it submitted the evaluation, and the evaluation's own.
    checkpoints = itertools.chain.from_iterable(state.checkpoints.values())
    needed = [checkpoint.state for checkpoint in checkpoints if checkpoint.submitted <= id]
    needed += [save.state for save in state.begun[id].saves] if id in state.begun else []
    for stored in needed:
        for path in values.relative_paths(stored):
            try:
                shutil.copyfile(run.root / path, copy.root / path)
            except FileNotFoundError:
                if stored not in summary.load(run).state.stored_checkpoints():
                    return False
    return True


def _changed_settings(settings: Settings, workspace: Workspace) -> dict[str, Any]:
    given = {name: Settings._field_defaults[name] for name in _LEFT_OUT}
    given |= {"cwd": str(workspace.folder), "script": workspace.in_copy(settings.script)}
    given["drain"] = "off"
    if settings.backend != "local":
        given["backend"] = "spawn"
    if not settings.sweep:  # a sweep's arguments are compared with those on record
        given["args"] = list(map(workspace.in_copy, settings.args))
    return given


def _rehearse(
    copy: RunDirectory, workspace: Workspace, given: dict[str, Any], how: Rehearsal
) -> Finished | Errored:
    assert how.debugs is not None
    notes = Path(how.notes)
    notes.mkdir()
    earlier_attempts = max(copy.numbers("journal", ".log"))
    output = notes / "output"
    with debugging.offering_streams(notes) as server, output.open("wb") as file:
        helper = Helper(
            python_running(__name__, json.dumps([str(copy.root), given, how])),
            cwd=workspace.folder,
            env=os.environ | {"PWD": str(workspace.folder)},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )
        try:
            outcome = _await_outcome(copy, how.debugs, earlier_attempts, helper.process, server)
        finally:
            scratch_run.end_attempt(helper)
    if outcome is None:
        lines = output.read_text(errors="replace").splitlines()[-_SHOWN_LINES:]
        said = workspace.as_if_real("\n".join([*lines, inspect_run(copy).detail]).strip())
        raise HpcrunError(f"The script has ended before evaluation {how.debugs} did.\n{said}")
    return outcome


def _await_outcome(
    copy: RunDirectory,
    id: int,
    earlier_attempts: int,
    attempt: "subprocess.Popen[bytes]",
    server: socket.socket,
) -> Finished | Errored | None:
    has_begun = False
    while True:
        has_ended = attempt.poll() is not None
        if worker := debugging.hand_over_streams(server):
            has_begun = True
            _pass_ctrl_c_on(worker)
        if has_begun or has_ended:
            state, journal = summary.load(copy)
            ended_in_attempt, _ = locate(state.outcomes[id])
            if ended_in_attempt > earlier_attempts:
                outcome: Finished | Errored = journal.read(state.outcomes[id])
                return outcome
        if has_ended:
            return None
        # A rehearsal blocks every evaluation but the one that is debugged.
        if not has_begun and rehearsal.is_holding(copy.root.parent / "notes"):
            raise HpcrunError(
                f"The script must run another evaluation again before it comes to evaluation {id}. "
                "Resume the run first."
            )
        waiting.await_exit(attempt, _LOOK_S)


def _pass_ctrl_c_on(worker: int) -> None:
    """The terminal does not signal the worker, which is in another session.

    A second Ctrl-C within a second ends the whole command.
    """
    last_at = -math.inf

    def on_ctrl_c(number: int, _: object) -> None:
        nonlocal last_at
        if time.monotonic() < last_at + _DOUBLE_CTRL_C_S:
            raise KeyboardInterrupt
        last_at = time.monotonic()
        signals.send(worker, number)

    signal.signal(signal.SIGINT, on_ctrl_c)


def _tell_outcome(outcome: Finished | Errored, was_post_mortem: bool, say: Say) -> int:
    if isinstance(outcome, Finished):
        say(f"Evaluation {outcome.id} has returned {outcome.text or repr(outcome.preview)}.")
        return 0
    if outcome.message == "BdbQuit":
        say(f"You have ended evaluation {outcome.id} from the debugger.")
        return EXIT_CODES[State.ERRORED]
    lines = [f"Evaluation {outcome.id} has errored: {outcome.message.rstrip('.')}."]
    if outcome.traceback and not was_post_mortem:
        lines += [outcome.traceback.rstrip(), "To stop at the exception, add --pdb."]
    say("\n".join(lines))
    return EXIT_CODES[State.ERRORED]


def _delete_all_but(scratch: Path, folder: Path) -> bool:
    """Returns whether the folder is there, and so has been kept."""
    if not folder.is_dir():
        shutil.rmtree(scratch, ignore_errors=True)
        return False
    kept = folder.rename(scratch / "kept")
    for path in scratch.iterdir():
        if path != kept:
            shutil.rmtree(path, ignore_errors=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    kept.rename(folder)
    return True


def main() -> None:
    directory, given, how = json.loads(sys.argv[1])
    options = Options(workers=1, rehearsal=Rehearsal(*how))
    try:
        sys.exit(starting.resume(directory, None, given, options, scratch_run.SilentView))
    except HpcrunError as error:
        sys.exit(str(error))
