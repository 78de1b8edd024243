"""TensorBoard. What a resume does again is not written again, so that each step shows once."""

import contextlib
import functools
import hashlib
import os
import struct
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from hpcrun.libraries.base import Library
from hpcrun.libraries.requirements import Requirements
from hpcrun.system import patches
from hpcrun.system.process_state import process_state

_HEADER = struct.Struct("<QI")  # of a record: its length, and that length's checksum
_CHECKSUM_BYTES = 4  # after a record


class _Writer:
    """What hpcrun knows of one `EventFileWriter`: its process, and the events already written."""

    def __init__(self, folder: str) -> None:
        self.pid = os.getpid()  # a fork has lost the writer's thread, and would hang in its flush
        self.earlier = {_digest(event): event.step for event in _events_of_this_run(folder)}

    def purge(self, first: int) -> None:
        """Forget the events from step `first` on, which TensorBoard will no longer show."""
        self.earlier = {digest: step for digest, step in self.earlier.items() if step < first}


class Tensorboard(Library):
    requires = Requirements(names=(":EventFileWriter.add_event", ":EventFileWriter.get_logdir"))

    def __init__(self) -> None:
        self._writers: weakref.WeakKeyDictionary[Any, _Writer] = weakref.WeakKeyDictionary()

    def make_repeatable(self, entropy: Callable[[], int]) -> None:
        original = EventFileWriter.add_event

        @functools.wraps(original)
        def add_event(writer: Any, event: Any) -> None:
            if writer not in self._writers:
                self._writers[writer] = _Writer(writer.get_logdir())
            if event.session_log.status == SessionLog.START:  # as `purge_step` writes it
                self._writers[writer].purge(event.step)
            earlier = self._writers[writer].earlier
            if not (earlier and event.HasField("summary") and _digest(event) in earlier):
                original(writer, event)

        patches.TENSORBOARD_ADD_EVENT.apply(EventFileWriter, add_event)

    def flush(self) -> None:
        for writer, known in list(self._writers.items()):
            if known.pid == os.getpid():
                with contextlib.suppress(OSError):  # it has been closed
                    writer.flush()


def _digest(event: Any) -> bytes:
    """A hash of an event's step and value.

    So only the very same value is left out in a resume. One that differs is news, and is written.
    """
    return hashlib.sha1(b"%d " % event.step + event.summary.SerializeToString()).digest()


def _events_of_this_run(folder: str) -> Iterator[Any]:
    """The events in those of the folder's files that were written since the run began."""
    for path in Path(folder).glob("events.out.tfevents.*"):
        status = path.stat()
        if status.st_mtime < process_state.run_began:
            continue
        with path.open("rb") as file:
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                length, _ = _HEADER.unpack(header)
                data = file.read(min(length, status.st_size))
                if len(file.read(_CHECKSUM_BYTES)) < _CHECKSUM_BYTES:
                    break  # a kill has cut it short
                yield Event.FromString(data)


LIBRARY = Tensorboard()
