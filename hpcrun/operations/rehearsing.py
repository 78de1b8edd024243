"""One run of `hpcrun check`: real attempts in a scratch directory, each of which ends in a kill."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from hpcrun.ipc.launching import python_running
from hpcrun.model.endings import State
from hpcrun.model.errors import EXIT_CODES, HpcrunError
from hpcrun.model.records import Errored, Finished
from hpcrun.model.settings import Options, Rehearsal
from hpcrun.model.state import RunState
from hpcrun.model.view import Progress
from hpcrun.operations import running
from hpcrun.store import summary
from hpcrun.store.layout import RunDirectory
from hpcrun.views.results import rows
from hpcrun.views.status import standing
from hpcrun.worker.rehearsal import Note, read_checkpoint_notes, read_note

_LOOK_S = 0.05
_SHOWN_LINES = 30


class EndedEvaluation(NamedTuple):
    """An evaluation that has a result, or else an error."""

    call: tuple[str, str, str]  # its function, and the fingerprints of that one's bound data and of its candidate
    note: Note | None
    error: str | None

    @property
    def function(self) -> str:
        return self.call[0]


class ScratchRun:
    """Every one lies at the same path, since a result may hold that of its evaluation's folder."""

    def __init__(self, scratch: Path, args: list[str], given: dict[str, Any], options: Options) -> None:
        self.code: int | None = None  # of the last attempt; None if it was killed
        self._run, self._notes, self._log = RunDirectory.at(scratch / "run"), scratch / "notes", scratch / "log"
        self._request = [str(self._run.root), args, given]
        self._options = options._replace(resume="AUTO")
        for folder in (self._run.root, self._notes):
            shutil.rmtree(folder, ignore_errors=True)
        self._notes.mkdir()

    @property
    def failed(self) -> bool:
        return self.code not in (None, 0)

    def attempt(self, limit_s: float, enough: Callable[[RunState], bool], **how: Any) -> RunState:
        """`enough` is asked only once this attempt has begun. `how` are fields of `Rehearsal`."""
        earlier, end = len(self._state().attempts), time.monotonic() + limit_s
        rehearsal = Rehearsal(str(self._notes), **how)
        options = self._options._replace(rehearsal=rehearsal, from_top=self._options.from_top or rehearsal.scatters)
        command = python_running(__name__, json.dumps([*self._request, options]))
        with self._log.open("wb") as log:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=log)
        try:
            while process.poll() is None and time.monotonic() < end:
                if len((state := self._state()).attempts) > earlier and enough(state):
                    break
                time.sleep(_LOOK_S)
        finally:
            process.kill()
            process.wait()
        state = self._state()
        if process.returncode >= 0:
            self.code = process.returncode
        else:  # it may have come to its end just before the kill
            ending = state.attempts[-1].state if len(state.attempts) > earlier else None
            self.code = EXIT_CODES[ending] if ending else None
        return state

    def ended(self) -> dict[int, EndedEvaluation]:
        """Without those that were stopped early, which depends on what else had finished by then."""
        if not self._run.exists():
            return {}
        found = {}
        for row in rows(standing(self._run)):
            if row.submitted:
                call = row.submitted.function, row.submitted.bound, row.submitted.fingerprint
                if isinstance(row.outcome, Errored):
                    found[row.id] = EndedEvaluation(call, None, row.outcome.message)
                elif isinstance(row.outcome, Finished) and not row.outcome.stopped:
                    found[row.id] = EndedEvaluation(call, read_note(self._notes, row.id), None)
        return found

    def states(self) -> list[bytes]:
        """The outlines of the script's first checkpoints of its own work."""
        return read_checkpoint_notes(self._notes)

    def failure(self) -> str:
        """Why the last attempt failed, with the end of what the script wrote to standard error."""
        lines = [] if self.code == EXIT_CODES[State.DIVERGED] else self._log.read_text(errors="replace").splitlines()
        detail = standing(self._run).detail if self._run.exists() else ""
        return "\n".join([*lines[-_SHOWN_LINES:], detail]).strip()

    def _state(self) -> RunState:
        return summary.load(self._run).state


class _Silent:
    """A view. What an attempt would say is in its journal, where `check` reads it."""

    def relay(self, output: bytes) -> None:
        pass

    def say(self, text: str) -> None:
        pass

    def show(self, progress: Progress) -> None:
        pass


def main() -> None:
    directory, args, given, options = json.loads(sys.argv[1])
    try:
        sys.exit(running.start(directory, args, given, Options(*options), _Silent))
    except HpcrunError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
