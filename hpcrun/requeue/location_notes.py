"""Notes of where a job has left a run, so that the next job can tell if the run is gone.

A run on a node's own disk vanishes with its tickets and its count of attempts, and each job would
begin it anew for ever. A restart count does not show this, since a job can be requeued before
hpcrun has started in it. So the notes lie outside the run, in the user's home. Where that cannot
be written, or is not shared between nodes, there are none.

Each note has an address: something by which the next job knows itself, such as its id or the tag
of the ticket that asked for it.
"""

import contextlib
import itertools
import json
import os
import socket
import time
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from hpcrun.model.errors import HpcrunError
from hpcrun.requeue.job_files import make_folder_in_home, path_in_home
from hpcrun.store import files
from hpcrun.store.layout import RunDirectory

_FOLDER = "left-runs"
# Older notes are deleted, since a job that was killed or cancelled never deletes its own.
_KEPT_S = 90 * 86400
_PRUNED_AT_ONCE = 100  # how many notes are checked for their age at each write
_FOR_A_NEW_JOB = -1  # as a restart count, this is earlier than any job's first start
_NoHome = RuntimeError  # what `Path.home` raises for a user who has none


class LocationNote(NamedTuple):
    """Where a run was left. It is stored as JSON, by position."""

    path: str
    host: str
    has_mirror: bool
    # The restart count of the job that wrote the note, if a later start of that job is to read it.
    restarts: int

    @property
    def run(self) -> RunDirectory:
        return RunDirectory(Path(self.path))


def address_of_restart(job_id: str) -> str:
    """Where a later start of the same job will look for the note."""
    return f"a restart of job {job_id}"


def address_of_submitted(command: str, job_number: str) -> str:
    """Where a job that `--requeue-with` has submitted will look for the note.

    The command is part of the address, since two clusters that share a home give out the same
    job numbers.
    """
    return f"job {job_number} from {command}"


def write(
    address: str, run: RunDirectory, has_mirror: bool, restarts: int = _FOR_A_NEW_JOB
) -> None:
    """Leave a note, if the user's home can be written."""
    note = LocationNote(str(run.root), socket.gethostname(), has_mirror, restarts)
    with contextlib.suppress(OSError, _NoHome, HpcrunError):
        path = _path(address, run)
        make_folder_in_home(path.parent)
        files.replace(path, json.dumps(note).encode())
        _delete_old_notes(path.parent)


def delete(addresses: Iterable[str], run: RunDirectory) -> None:
    with contextlib.suppress(_NoHome):
        for address in addresses:
            files.discard(_path(address, run))


def find(addresses: Iterable[str]) -> list[LocationNote]:
    """The readable notes with these addresses, whichever runs they are about."""
    notes = []
    with contextlib.suppress(OSError, _NoHome):
        for address in addresses:
            for path in path_in_home(_FOLDER).glob(f"{_digest(address)}-*"):
                with contextlib.suppress(OSError, ValueError, TypeError):
                    notes.append(_read(path))
    return notes


def _read(path: Path) -> LocationNote:
    stored = json.loads(path.read_bytes())
    known = stored[: len(LocationNote._fields)]  # a later release may add fields
    return LocationNote(*known)


def _path(address: str, run: RunDirectory) -> Path:
    return path_in_home(_FOLDER) / f"{_digest(address)}-{_digest(str(run.root))}"


def _digest(text: str) -> str:
    return sha256(os.fsencode(text)).hexdigest()[:20]


def _delete_old_notes(folder: Path) -> None:
    with os.scandir(folder) as entries:
        for entry in itertools.islice(entries, _PRUNED_AT_ONCE):
            if entry.stat().st_mtime < time.time() - _KEPT_S:
                files.discard(Path(entry.path))
