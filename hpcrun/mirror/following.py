"""Keeps the mirror close behind the run, from another thread, so that it cannot stall the loop."""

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
_STALLED_S = 120.0
_FOLDER_STALLED_S = 10.0  # the same, for a mirror in a folder
_LAST_TRIES = 2  # the last flush is also given up after this many failed uploads


class Mirroring:
    """Uploads, one at a time, when the journal has grown and half the allowed lag has passed."""

    def __init__(
        self, loop: Loop, writer: RunWriter, url: str, lag_s: float, say: Callable[[str], None]
    ) -> None:
        self.took_s = 0.0  # how long the last successful upload took
        self._loop = loop
        self._writer = writer
        self._lag_s = lag_s
        self._say = say
        self._remote = Remote(url)
        self._uploader = Uploader(writer.run, self._remote, writer.journal.header.token)
        self._earlier = writer.reader.history()
        self._note = MirrorNote.of(writer.run, url)._replace(error=None)
        # The evaluations that have saved or ended a try since the last upload began.
        self._saved_or_ended: set[int] = set()
        self._uploaded = 0  # the position in the journal up to which the mirror has the run
        self._failures = 0
        self._uploading = False
        self._conflict = False  # another copy of the run writes to the mirror, so we do not
        self._due = 0.0
        writer.listeners.append(self._on_record)

    def tick(self) -> None:
        if self._loop.now() >= self._due and self._behind:
            self._writer.sync()
            self._upload()

    def flush(self, time_left_s: Callable[[], float]) -> None:
        """Upload until the mirror has caught up, or warn if it cannot do so in time.

        Only what the journal has already synced is uploaded, so this works on a full disk too.
        """
        self._failures = 0
        patience_s = _STALLED_S if is_url(self._remote.url) else _FOLDER_STALLED_S
        journal = self._writer.journal
        while not self._conflict and (self._uploading or self._uploaded != journal.synced):
            stalled = self._uploading and time.monotonic() - self._remote.answered_at > patience_s
            if stalled or self._failures >= _LAST_TRIES or time_left_s() <= 0:
                self._say(
                    f"Warning: the mirror {self._note.url} is behind this directory. A resume will "
                    "catch it up."
                )
                return
            if not self._uploading:
                self._upload()
            self._loop.wait(min(0.2, time_left_s()))

    @property
    def _behind(self) -> bool:
        if self._uploading or self._conflict:
            return False
        return self._uploaded != self._writer.journal.end

    def _on_record(self, record: r.Record) -> None:
        if isinstance(record, (r.Finished, r.Errored, r.Saved, r.Interrupted)):
            self._saved_or_ended.add(record.id)

    def _upload(self) -> None:
        """Start an upload in the background. The checkpoints' files are kept until it has ended."""
        writer = self._writer
        began = self._loop.now()
        position = writer.journal.synced
        writer.pinned = {*writer.state.stored_checkpoints(), *writer.state.garbage}
        snapshot = self._snapshot(position)
        self._saved_or_ended = set()
        self._uploading = True
        self._remote.answered_at = time.monotonic()

        def done(error: Exception | None) -> None:
            self._uploading = False
            writer.pinned = set()
            self._due = began + self._lag_s / 2  # the other half is for the upload itself
            if error:
                self._failed(error)
            else:
                if self._note.error:
                    self._say("The mirror has caught up.")
                self.took_s = self._loop.now() - began
                self._uploaded = position
                self._note = MirrorNote(self._note.url, snapshot.epoch, *locate(position))
            with contextlib.suppress(StorageError):  # only `status` misses the note
                self._note.write(writer.run)

        self._loop.in_background(lambda: self._uploader.upload(snapshot), done, done)

    def _snapshot(self, position: int) -> Snapshot:
        writer = self._writer
        state = writer.state
        folders: dict[str, str] = {}  # by checkpoint
        for id, begun in state.begun.items():
            folders |= {save.state: state.folder(id) for save in begun.saves}
        _, size = locate(position)
        this_attempt = Stretch(writer.claim.attempt, writer.journal.header.token, size)
        unsaved = [id for id in state.having(Status.RUNNING) if not state.begun[id].saves]
        restarted = [id for id, begun in state.begun.items() if begun.tries_before_reset]
        return Snapshot(
            epoch=time.time(),
            history=[*self._earlier, this_attempt],
            checkpoints={
                path: folders.get(checkpoint)
                for checkpoint in writer.pinned
                for path in values.relative_paths(checkpoint)
            },
            saved_or_ended=set(map(state.folder, self._saved_or_ended)),
            busy=set(map(state.folder, unsaved)),
            set_aside=[path for one in state.set_aside() for path in values.relative_paths(one)],
            restarted=set(map(state.folder, restarted)),
        )

    def _failed(self, error: Exception) -> None:
        self._failures += 1
        self._conflict = isinstance(error, Conflict)
        if self._conflict:
            self._say(
                f"Warning: {error}. This copy is no longer mirrored; resume it with another "
                "--remote."
            )
        elif not self._note.error:
            self._say(f"Warning: {error} The run goes on, and the upload will be tried again.")
        self._note = self._note._replace(error=str(error))
