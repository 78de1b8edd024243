"""The journal and the state that it folds to, kept in step by the attempt that owns them."""

import contextlib
import shutil
import time
from collections.abc import Callable, Iterator

from hpcrun.model.errors import StorageError
from hpcrun.model.records import Record, Stored
from hpcrun.store import files, summary, values
from hpcrun.store.claim import BEAT_S, Claim
from hpcrun.store.journal import JournalReader, JournalWriter, position

_SYNC_S = 0.5
_SUMMARY_BYTES = 1 << 20


class RunWriter:
    """`record` only folds and buffers. Nothing reaches the disk before `flush`."""

    def __init__(self, claim: Claim, loaded: summary.Loaded) -> None:
        self.claim = claim
        self.run = claim.run
        self.state, self.reader = loaded
        self.damage = loaded.damage
        self.listeners: list[Callable[[Record], None]] = []
        self.pinned: set[Stored] = set()  # checkpoints that an upload still needs
        self.journal = JournalWriter(self.run, claim.attempt, self.reader.end)
        self.state.apply(self.journal.header, position(claim.attempt, 0))
        self._synced_at = self._flushed_at = self._summary_due = time.monotonic()
        self._summarised = self.journal.end

    def record(self, record: Record) -> None:
        self.state.apply(record, self.journal.append(record))
        for listener in self.listeners:
            listener(record)

    def records_from(self, start: int) -> Iterator[Record]:
        self.journal.flush()
        return (record for _, record in JournalReader(self.run).scan(start))

    def flush(self) -> None:
        """Call before anyone hears of what was recorded."""
        now = time.monotonic()
        if now - self._flushed_at > BEAT_S:  # we have been suspended, and the heartbeat's thread may wake after us
            self.claim.check()
        self.claim.await_lease()
        self.journal.flush()
        if now - self._synced_at > _SYNC_S:
            self.sync()
            if now > self._summary_due and self.journal.end - self._summarised > _SUMMARY_BYTES:
                self.summarise()
        self._flushed_at = time.monotonic()

    def sync(self) -> None:
        self.journal.sync()
        self._synced_at = time.monotonic()
        if self.state.garbage:  # only now: a crash must not leave a journal that names deleted files
            self.claim.check()
            for stored in set(self.state.garbage) - self.pinned:
                with contextlib.suppress(OSError):
                    values.path_of(self.run, stored).unlink()
            self.state.garbage = [stored for stored in self.state.garbage if stored in self.pinned]

    def summarise(self) -> None:
        began = time.monotonic()
        self.sync()
        self.claim.check()
        with contextlib.suppress(StorageError):  # it only saves time
            summary.write(self.run, self.state, self.journal.header.token, self.journal.end)
        self._summarised = self.journal.end
        self._summary_due = began + 50 * (time.monotonic() - began)

    def tidy(self) -> None:
        """Before any work: empty the folders of restarted evaluations, and drop what crashes left behind."""
        self.sync()
        self.claim.check()  # if this attempt has stalled since its claim, what it does not know is its successor's
        for id, begun in self.state.begun.items():
            if begun.stale_folder and (folder := self.run.evaluation(self.state.folder(id))).exists():
                with files.writing(folder):
                    shutil.rmtree(folder)
        named = {values.path_of(self.run, stored) for stored in self.state.stored_checkpoints()}
        for path in (self.run.root / "checkpoints").iterdir():
            if path not in named and not self.damage:
                with contextlib.suppress(OSError):
                    path.unlink()

    def clean_up(self) -> None:
        """At the end, time allowing. Nothing depends on it."""
        self.pinned = set()
        self.summarise()
        for piece in values.pieces_left_by(self.run, self.claim.attempt):
            piece.unlink()
        for log in (self.run.root / "logs").glob(f"{self.claim.attempt:06}-*"):
            if not log.stat().st_size:
                log.unlink()
