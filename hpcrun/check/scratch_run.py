"""One run of `hpcrun check`: real attempts in a scratch directory."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from hpcrun.check import lines, outcome
from hpcrun.check.outcome import Outcome
from hpcrun.check.workspace import Workspace
from hpcrun.model import codec
from hpcrun.model.endings import State
from hpcrun.model.errors import EXIT_CODES, HpcrunError
from hpcrun.model.facts import ADVICE
from hpcrun.model.records import Errored, Finished, Observed
from hpcrun.model.settings import Options, Rehearsal
from hpcrun.model.state import RunState, Status
from hpcrun.model.view import Progress
from hpcrun.operations import starting
from hpcrun.store import summary
from hpcrun.store.files import Stamp
from hpcrun.store.layout import RunDirectory
from hpcrun.system import processes, signals, waiting
from hpcrun.system.helpers import Helper, python_running
from hpcrun.views.results import rows
from hpcrun.views.status import inspect_run
from hpcrun.worker import rehearsal
from hpcrun.worker.rehearsal import Note

_LOOK_S = 0.05  # the usual pause between looks at the run's state
_LOOKING_SHARE = 0.1  # the share of the time that reading a growing journal may take
_SHOWN_LINES = 30


class EndedEvaluation(NamedTuple):
    """An evaluation that has a result, or else an error."""

    call: tuple[str, str, str]  # its function, and the fingerprints of bound data and candidate
    note: Note | None
    error: str | None

    @property
    def function(self) -> str:
        return self.call[0]


class Timing(NamedTuple):
    """What timing has decided in a run."""

    observations: list[Any]
    has_stopped_some_early: bool

    def is_like(self, other: "Timing") -> bool:
        """Whether the script saw the same in both runs, as far as both have got."""
        if self.has_stopped_some_early or other.has_stopped_some_early:
            return False
        seen = zip(self.observations, other.observations, strict=False)
        return all(one == two for one, two in seen)


class Rehearsals:
    """Makes the runs of one check, one at a time.

    Each run lies at the same path, since a result may hold the path of its evaluation's folder.
    """

    def __init__(
        self,
        scratch: Path,
        workspace: Workspace,
        args: list[str],
        given: dict[str, Any],
        options: Options,
    ) -> None:
        self.is_program = "script" not in given
        self._scratch = scratch
        self._workspace = workspace
        self._args = list(map(workspace.in_copy, args))
        self._given = dict(given)
        self._options = options._replace(resume="AUTO")
        if self.is_program:
            self.name = args[0]
        else:
            self.name = given["module"] or os.path.relpath(given["script"])
            self._given["script"] = workspace.in_copy(given["script"])

    def new_run(self, isolate: bool = False, workers: int | None = None) -> "ScratchRun":
        """Make a new run, after taking away all that the last one has made."""
        self._workspace.reset()
        given = self._given | {"isolate": True} if isolate else self._given
        options = self._options._replace(workers=workers or self._options.workers)
        return ScratchRun(self._scratch, self._workspace, self._args, given, options)


class ScratchRun:
    """Starts attempts, stops them, and reads what they have left."""

    def __init__(
        self,
        scratch: Path,
        workspace: Workspace,
        args: list[str],
        given: dict[str, Any],
        options: Options,
    ) -> None:
        self.code: int | None = None  # the last attempt's exit code; None if it was killed
        self._began = time.monotonic()
        self._workspace = workspace
        self._run = RunDirectory.at(scratch / "run")
        self._notes = scratch / "notes"
        self._request = [str(self._run.root), args, given]
        self._is_program = "script" not in given
        self._options = options
        for folder in (self._run.root, self._notes):
            shutil.rmtree(folder, ignore_errors=True)
        self._notes.mkdir()

    @property
    def failed(self) -> bool:
        return self.code not in (None, 0, EXIT_CODES[State.SUSPENDED])

    def attempt(
        self,
        limit_s: float,
        is_enough: Callable[[RunState], bool],
        gently: bool = False,
        **how: Any,
    ) -> RunState:
        """Run until the attempt ends, `is_enough` says so, or the time is up; then kill it.

        `is_enough` is asked only once this attempt has begun. To stop it `gently` is to let a
        program, or a script that handles the signal, save first. `how` are fields of `Rehearsal`.
        """
        earlier = len(self._state().attempts)
        end = time.monotonic() + limit_s
        helper = self._start(Rehearsal(str(self._notes), **how))
        process = helper.process
        try:
            while process.poll() is None and time.monotonic() < end:
                looked_at = time.monotonic()
                state = self._state()
                if len(state.attempts) > earlier and is_enough(state):
                    break
                look_s = time.monotonic() - looked_at
                _wait(process, min(end - looked_at, max(_LOOK_S, look_s / _LOOKING_SHARE)))
            if gently and self.has_handler():
                process.send_signal(signal.SIGTERM)
                _wait(process, end - time.monotonic())
        finally:
            end_attempt(helper)
        state = self._state()
        if process.returncode >= 0:
            self.code = process.returncode
        else:  # it may have come to its end just before the kill
            ending = state.attempts[-1].state if len(state.attempts) > earlier else None
            self.code = EXIT_CODES[ending] if ending else None
        return state

    def kill_before(self, first_held: int, limit_s: float) -> bool:
        """Run an attempt, and kill it when the evaluations before id `first_held` have ended.

        The evaluations from that id on wait, and never begin. Returns whether the attempt got
        there in time.
        """

        def is_there(state: RunState) -> bool:
            is_holding = rehearsal.is_holding(self._notes)
            return is_holding and all(id >= first_held for id in state.having(Status.RUNNING))

        return is_there(self.attempt(limit_s, is_there, holds_from=first_held))

    def run_again(self, limit_s: float) -> None:
        """Do all the work anew and unbroken. The script sees results in the recorded order."""
        self._workspace.reset()
        (self._notes / "output").unlink()
        self._began = time.monotonic()
        self.attempt(limit_s, lambda _: False, reruns=True)

    def _start(self, how: Rehearsal) -> Helper:
        rehearsal.begin_attempt(self._notes)
        from_top = self._options.from_top or how.scatters or how.reruns
        options = self._options._replace(rehearsal=how, from_top=from_top)
        command = python_running(__name__, json.dumps([*self._request, options]))
        folder = str(self._workspace.folder)
        # A kill must not take lines with it that the script has printed.
        environment = os.environ | {"PWD": folder, "PYTHONUNBUFFERED": "1"}
        with (self._notes / "output").open("ab") as out, (self._notes / "errors").open("wb") as err:
            return Helper(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )

    def ended(self) -> dict[int, EndedEvaluation]:
        """The evaluations that have a result or an error, by id.

        Those that were stopped early are left out, since such a stop depends on the other
        evaluations.
        """
        if not self._run.exists():
            return {}
        found = {}
        for row in rows(inspect_run(self._run)):
            if row.submitted:
                call = row.submitted.function, row.submitted.bound, row.submitted.fingerprint
                if isinstance(row.outcome, Errored):
                    found[row.id] = EndedEvaluation(call, None, row.outcome.message)
                elif isinstance(row.outcome, Finished) and not row.outcome.stopped:
                    note = rehearsal.read_note(self._notes, row.id)
                    found[row.id] = EndedEvaluation(call, note, None)
        return found

    def outcome(self) -> Outcome:
        took_s = time.monotonic() - self._began
        return outcome.collect(self._output(), self._files(), self.code == 0, took_s)

    def output_lines(self) -> list[lines.Line]:
        return lines.parse(self._output())

    def file_stamps(self) -> dict[str, Stamp | None]:
        """The stamps of the files that the run has written so far."""
        return {name: Stamp.at(path) for name, path in self._files().items()}

    def saves(self) -> dict[str, Stamp | None]:
        """What the run has saved: its files, and its attached processes' checkpoint parts."""
        parts = self._run.root.glob("checkpoints/*.part")
        return self.file_stamps() | dict.fromkeys(map(str, parts))

    def timing(self) -> Timing:
        state, journal = summary.load(self._run)
        observed = (record for _, record in journal.scan() if isinstance(record, Observed))
        observations = [(record.submitted, record.kind, record.value) for record in observed]
        return Timing(observations, bool(state.counts()["early_stopped"]))

    def checkpoints(self) -> int:
        """How many checkpoints of its own work the script has made."""
        return rehearsal.count_checkpoints(self._notes)

    def checkpoint_outlines(self) -> dict[int, bytes]:
        return rehearsal.read_checkpoint_notes(self._notes)

    def has_handler(self) -> bool:
        """Whether a stop signal would give the script or program the chance to save."""
        return self._is_program or rehearsal.has_handler(self._notes)

    def warnings(self) -> list[str]:
        return self._state().warnings

    def advice(self) -> str | None:
        """What would record the script's work, if nothing does."""
        return ADVICE.read(self._state().facts)

    def failure(self) -> str:
        """Why the last attempt failed, with the end of what the script wrote to standard error."""
        errors = []
        if self.code != EXIT_CODES[State.DIVERGED]:
            errors = (self._notes / "errors").read_text(errors="replace").splitlines()
        detail = inspect_run(self._run).detail if self._run.exists() else ""
        return "\n".join([*errors[-_SHOWN_LINES:], detail]).strip()

    def _output(self) -> str:
        return (self._notes / "output").read_text(errors="replace")

    def _files(self) -> dict[str, Path]:
        found = self._workspace.changed_files()
        if self._is_program:  # it may work in the folder that the run gives it
            for path in self._run.root.glob("evaluations/**/*"):
                if path.is_file():
                    found[str(path.relative_to(self._run.root))] = path
        return found

    def _state(self) -> RunState:
        return summary.load(self._run).state


def exit_on_stop_signals() -> None:
    """Turn SIGTERM and SIGHUP into `SystemExit`, so that the command still cleans up."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))


def end_attempt(helper: Helper) -> None:
    """Kill an attempt with all its processes, and wait for its supervisor to end."""
    if helper.process.poll() is None:  # the keeper would do this too, but only a moment later
        _kill_attempt(helper.process.pid)
    helper.kill()
    helper.process.wait()


def _kill_attempt(supervisor: int) -> None:
    # All processes get SIGSTOP first. Else a worker that is being forked just now would outlive its
    # keeper, and wait for ever at an evaluation that may not begin.
    signals.send(supervisor, signal.SIGSTOP)
    processes.signal_tree(supervisor, signal.SIGSTOP, with_root=False)
    # The supervisor must die first. The script's death orphans their process group, so the kernel
    # would wake the supervisor with SIGHUP, and the kill would become an orderly stop.
    processes.kill_tree(supervisor)


def _wait(process: "subprocess.Popen[bytes]", seconds: float) -> None:
    waiting.await_exit(process, max(0.0, seconds))


class SilentView:
    """A view that shows nothing. `check` reads what it needs from the run."""

    def relay(self, output: bytes) -> None:
        pass

    def say(self, text: str) -> None:
        pass

    def show(self, progress: Progress) -> None:
        pass


def main() -> None:
    """Be the supervisor of one rehearsal, in the process that `ScratchRun` starts."""
    directory, args, given, stored_options = json.loads(sys.argv[1])
    options = codec.rebuild(Options, stored_options)
    begin = starting.start if "script" in given else starting.run_program
    try:
        sys.exit(begin(directory, args, given, options, SilentView))
    except HpcrunError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
