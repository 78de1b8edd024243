"""Telling a file that an evaluation may have deleted from one that its folder has lost."""

from typing import NamedTuple

from hpcrun.model import records as r
from hpcrun.model.state import RunState, Status
from hpcrun.store.journal import JournalReader
from hpcrun.store.layout import RunDirectory


class FolderUse(NamedTuple):
    """The evaluations' folders that may have changed since some point of the journal, by name."""

    written: set[str]  # a try was running at that point, or has started since
    # Folders emptied for a restart; a copy from that point may still hold the old files.
    emptied: set[str]


def folder_of(path: str) -> str:
    """The name of the evaluation's folder in a path such as `evaluations/3/state`."""
    return path.split("/")[1]


def folder_use(run: RunDirectory, since: int) -> FolderUse:
    """Find the folders that may have changed since the journal's position `since`.

    This reads the whole journal, so call it only once a file is found missing.
    """
    state = RunState()
    emptied: set[str] = set()
    written: set[str] | None = None  # None until the scan reaches `since`

    def running() -> set[str]:
        return {state.folder(id) for id in state.having(Status.RUNNING)}

    for position, record in JournalReader(run).scan():
        if written is None and position >= since:
            written = running()
        state.apply(record, position)
        match record:
            case r.Reopened(restart=True):
                emptied |= {state.folder(id) for id in record.ids}
            case r.Saved() | r.Interrupted() | r.Errored() | r.Finished() if written is None:
                # Each of these records causes an upload of the folder, which replaces the old
                # files.
                emptied.discard(state.folder(record.id))
            case r.Started() if written is not None:
                written.add(state.folder(record.id))
    return FolderUse(running() if written is None else written, emptied)
