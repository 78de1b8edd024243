"""Keeps the mirror close behind the run, from another thread, so that no remote can stall the loop."""

import contextlib
import time
from collections.abc import Callable

from hpcrun.ipc.loop import Loop
from hpcrun.mirror.remote import Remote
from hpcrun.mirror.upload import Conflict, MirrorNote, Snapshot, Uploader
from hpcrun.model import records as r
from hpcrun.model.errors import StorageError
from hpcrun.model.state import Status
from hpcrun.store import values
from hpcrun.store.journal import Stretch, locate
from hpcrun.store.locations import is_url
from hpcrun.store.run_writer import RunWriter

# With no answer for this long, the last flush is given up.
_STALLED_S, _FOLDER_STALLED_S = 120.0, 10.0
_LAST_TRIES = 2


class Mirroring:
    """Starts an upload whenever the journal has grown, half the allowed lag has passed, and none is under way."""

    def __init__(self, loop: Loop, writer: RunWriter, url: str, lag_s: float, say: Callable[[str], None]) -> None:
        self.took_s = 0.0
        self._loop, self._writer, self._lag_s, self._say = loop, writer, lag_s, say
        self._remote = Remote(url)
        self._uploader = Uploader(writer.run, self._remote, writer.journal.header.token)
        self._earlier = writer.reader.history()
        self._note = MirrorNote.of(writer.run, url)._replace(error=None)
        self._settled: set[int] = set()
        self._uploaded = 0  # the position in the journal
        self._failures = 0
        self._uploading = self._conflict = False
        self._due = 0.0
        writer.listeners.append(self._on_record)

    def tick(self) -> None:
        if self._loop.now() >= self._due and self._behind:
            self._writer.sync()
            self._upload()

    def flush(self, time_left_s: Callable[[], float]) -> None:
        """Uploads what the journal has synced, so it works on a full disk too."""
        self._failures, patience_s = 0, _STALLED_S if is_url(self._remote.url) else _FOLDER_STALLED_S
        while not self._conflict and (self._uploading or self._uploaded != self._writer.journal.synced):
            stalled = self._uploading and time.monotonic() - self._remote.answered_at > patience_s
            if stalled or self._failures >= _LAST_TRIES or time_left_s() <= 0:
                self._say(f"Warning: the mirror {self._note.url} is behind this directory. A resume will catch it up.")
                return
            if not self._uploading:
                self._upload()
            self._loop.wait(min(0.2, time_left_s()))

    @property
    def _behind(self) -> bool:
        return not (self._uploading or self._conflict) and self._uploaded != self._writer.journal.end

    def _on_record(self, record: r.Record) -> None:
        if isinstance(record, (r.Finished, r.Errored, r.Saved, r.Interrupted)):
            self._settled.add(record.id)

    def _upload(self) -> None:
        writer, state, began = self._writer, self._writer.state, self._loop.now()
        position = writer.journal.synced
        owners = {save.state: state.folder(id) for id, begun in state.begun.items() for save in begun.saves}
        writer.pinned = {*state.stored_checkpoints(), *state.garbage}
        snapshot = Snapshot(
            time.time(),
            [*self._earlier, Stretch(writer.claim.attempt, writer.journal.header.token, locate(position)[1])],
            {values.relative_path(stored): owners.get(stored) for stored in writer.pinned},
            {state.folder(id) for id in self._settled},
            {state.folder(id) for id in state.having(Status.RUNNING) if not state.begun[id].saves},
        )
        self._settled, self._uploading, self._remote.answered_at = set(), True, time.monotonic()

        def done(error: Exception | None) -> None:
            self._uploading, writer.pinned = False, set()
            self._due = began + self._lag_s / 2  # the other half is for the upload itself
            if error:
                self._failed(error)
            else:
                if self._note.error:
                    self._say("The mirror has caught up.")
                self.took_s, self._uploaded = self._loop.now() - began, position
                self._note = MirrorNote(self._note.url, snapshot.epoch, *locate(position))
            with contextlib.suppress(StorageError):
                self._note.write(writer.run)

        self._loop.in_background(lambda: self._uploader.upload(snapshot), done, done)

    def _failed(self, error: Exception) -> None:
        self._failures += 1
        self._conflict = isinstance(error, Conflict)
        if self._conflict:
            self._say(f"Warning: {error}. This copy is no longer mirrored; resume it with another --remote.")
        elif not self._note.error:
            self._say(f"Warning: {error} The run goes on, and the upload will be tried again.")
        self._note = self._note._replace(error=str(error))
