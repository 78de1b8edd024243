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
from hpcrun.system.time_budget import TimeBudget

_SYNC_S = 0.5
# While the attempt runs, a new summary is written only once the journal has grown by this much.
_SUMMARY_BYTES = 1 << 20
_SUMMARY_SHARE = 0.02  # the share of the time that writing summaries may take


class RunWriter:
    """Takes the attempt's records. `record` only folds and buffers, and `flush` writes."""

    def __init__(self, claim: Claim, loaded: summary.LoadedRun) -> None:
        self.claim = claim
        self.run = claim.run
        self.state, self.reader = loaded
        self.damage = loaded.damage
        self.listeners: list[Callable[[Record], None]] = []
        self.pinned: set[Stored] = set()  # checkpoints that an upload still needs
        self.journal = JournalWriter(self.run, claim.attempt, self.reader.end)
        self.state.apply(self.journal.header, position(claim.attempt, 0))
        self._synced_at = self._flushed_at = time.monotonic()
        self._summary_budget = TimeBudget(_SUMMARY_SHARE)
        self._summarised = self.journal.end

    def record(self, record: Record) -> None:
        self.state.apply(record, self.journal.append(record))
        for listener in self.listeners:
            listener(record)

    def records_from(self, start: int) -> Iterator[Record]:
        self.journal.flush()
        return (record for _, record in JournalReader(self.run).scan(start))

    def flush(self) -> None:
        """Write the buffered records, once the claim is sure to hold, and sync them now and then.

        Call it before anyone hears of what was recorded.
        """
        now = time.monotonic()
        if now - self._flushed_at > BEAT_S:
            # We have been suspended, and the heartbeat's thread may wake after us.
            self.claim.check()
        self.claim.await_lease()
        self.journal.flush()
        if now - self._synced_at > _SYNC_S:
            self.sync()
            new_bytes = self.journal.end - self._summarised
            if new_bytes > _SUMMARY_BYTES and self._summary_budget.is_due():
                self.summarise()
        self._flushed_at = time.monotonic()

    def sync(self) -> None:
        """Make the records durable, and then delete the checkpoints that they have replaced."""
        self.journal.sync()
        self._synced_at = time.monotonic()
        # Old checkpoints go only now, since a crash must not leave a journal that names them.
        if self.state.garbage:
            self.claim.check()
            for stored in set(self.state.garbage) - self.pinned:
                for path in values.relative_paths(stored):
                    files.discard(self.run.root / path)
            self.state.garbage = [stored for stored in self.state.garbage if stored in self.pinned]

    def summarise(self) -> None:
        began = time.monotonic()
        self.sync()
        self.claim.check()
        with contextlib.suppress(StorageError):  # it only saves time
            summary.write(self.run, self.state, self.journal.header.token, self.journal.end)
        self._summarised = self.journal.end
        self._summary_budget.spend(time.monotonic() - began)

    def tidy(self) -> None:
        """Before any work: empty restarted evaluations' folders, and drop what crashes left."""
        self.sync()
        # If this attempt has stalled since its claim, the files that it does not know may be those
        # of its successor.
        self.claim.check()
        for id, begun in self.state.begun.items():
            if not begun.stale_folder:
                continue
            folder = self.run.evaluation(self.state.folder(id))
            if folder.exists():
                with files.writing(folder):
                    shutil.rmtree(folder)
        if not self.damage:
            self._delete_unnamed_checkpoints()

    def _delete_unnamed_checkpoints(self) -> None:
        """Delete the checkpoints that no record names.

        Only those of attempts whose journal is whole: a lost record may have named an only copy.
        """
        state = self.state
        known = state.stored_checkpoints() + state.set_aside()
        named = {self.run.root / path for one in known for path in values.relative_paths(one)}
        damaged = {attempt for attempt, _ in state.repaired}
        whole = {attempt.number for attempt in state.attempts} - damaged
        prefixes = (files.TEMPORARY, *(f"{attempt:06}-" for attempt in whole))
        for path in (self.run.root / "checkpoints").iterdir():
            if path not in named and path.name.startswith(prefixes):
                files.discard(path)
                shutil.rmtree(path, ignore_errors=True)  # a trainer's files on their way

    def clean_up(self) -> None:
        """Write the last summary, and delete this attempt's shipped functions and empty logs.

        Call it at the end, with the journal synced. Nothing depends on it, so it never fails.
        """
        self.pinned = set()
        with contextlib.suppress(OSError, StorageError):
            self.summarise()
            for piece in values.pieces_left_by(self.run, self.claim.attempt):
                files.discard(piece)
            for log in (self.run.root / "logs").glob(f"{self.claim.attempt:06}-*"):
                if not log.stat().st_size:
                    files.discard(log)
