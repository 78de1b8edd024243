"""Bringing back what a directory has lost and its mirror still has, as after a purge.

Only files that are missing are fetched, so nothing that the directory has is touched.
"""

import functools
import os
from pathlib import Path

from hpcrun.mirror.download import Download, gap
from hpcrun.mirror.folder_use import folder_of, folder_use
from hpcrun.mirror.manifest import Manifest
from hpcrun.mirror.upload import MirrorNote
from hpcrun.model.text import Say
from hpcrun.model.units import plural
from hpcrun.store import files, summary, values
from hpcrun.store.journal import JournalReader, Stretch, locate
from hpcrun.store.layout import RunDirectory


def remembered_mirror(run: RunDirectory) -> str | None:
    """The mirror's URL for a run that has lost files, if a file that is left names it."""
    if settings := summary.load(run).state.settings:
        return settings.remote
    note = MirrorNote.read(run)
    return note.url if note else None


def last_shared_attempt(
    run: RunDirectory, history: list[Stretch], manifest: Manifest, url: str
) -> int:
    """The attempt up to which the mirror's journal is known to be the directory's past, or 0."""
    ours = {stretch.attempt: stretch.token for stretch in history if stretch.token}
    in_both = [stretch for stretch in manifest.history if stretch.attempt in ours and stretch.token]
    shared = [stretch.attempt for stretch in in_both if ours[stretch.attempt] == stretch.token]
    if len(shared) == len(in_both) and _goes_on_from(run, manifest):
        # Sizes alone could agree by chance with those of another run of the same script.
        is_its_mirror = (
            bool(shared) or MirrorNote.of(run, url).attempt > 0 or remembered_mirror(run) == url
        )
        return manifest.history[-1].attempt if is_its_mirror else 0
    return max(shared, default=0)


def _goes_on_from(run: RunDirectory, manifest: Manifest) -> bool:
    """Whether the mirror ends where our last upload did, or where one of our attempts began."""
    if not manifest.history:
        return False
    end = locate(manifest.end)
    note = MirrorNote.read(run)
    if note and (note.attempt, note.size) == end:
        return True
    return any((header.previous, header.accepted) == end for header in JournalReader(run).headers)


def mend_journal(run: RunDirectory, download: Download, last_attempt: int) -> bool:
    """Fetch the missing segments up to that attempt's. Returns whether there were any."""
    attempts = [
        stretch.attempt for stretch in download.manifest.history if stretch.attempt <= last_attempt
    ]
    missing = [
        run.segment(attempt) for attempt in attempts if not files.exists(run.segment(attempt))
    ]
    if not missing:
        return False
    files.discard(run.summary)  # it may have been folded without them
    download.add_to(run.root, [f"journal/{segment.name}" for segment in missing])
    for extent in JournalReader(run).extents:
        if extent.limit and run.segment(extent.attempt) in missing:
            _pad(run.segment(extent.attempt), extent.limit)
    return True


def _pad(segment: Path, size: int) -> None:
    """Fill a fetched segment up to `size` bytes, since a mirror that was behind lacks its end.

    The next segment's header says that so many bytes count, and an upload needs all of them.
    """
    file = files.AppendOnly(segment)
    if file.size < size:
        file.write(gap(size - file.size))
        file.sync()
    file.close()


def mend_files(run: RunDirectory, download: Download, is_thinned: bool, say: Say) -> None:
    """Bring back the lost files of a directory whose journal is not behind the mirror's.

    `is_thinned` says that the run has lost its `run.json` or journal files, as after a purge.
    """
    manifest = download.manifest
    missing = _missing(run, manifest)
    if not missing:
        return
    state, journal = summary.load(run)
    wanted = [path for path in missing if path.startswith("values/")]
    named = {path for one in state.stored_checkpoints() for path in values.relative_paths(one)}
    wanted += [path for path in missing if path in named]
    our_attempt, _ = locate(journal.end)
    mirrors_attempt, _ = locate(manifest.end)
    if our_attempt == mirrors_attempt:  # a later attempt may have run an edited script
        wanted += [path for path in missing if path.startswith("script/")]
    in_folders = [path for path in missing if path.startswith("evaluations/")]
    current, outdated = _by_whether_current(run, in_folders, manifest.end, journal.end)
    if fetched := download.add_to(run.root, wanted + current):
        say(
            f"Fetched {plural(len(fetched), 'missing file')} from the mirror, such as {fetched[0]}."
        )
    # An evaluation that has run since the upload may have deleted these itself, so they must not
    # come back to its folder. But after a purge the mirror may have the only copy, and the next
    # upload drops it.
    if outdated and is_thinned:
        aside = run.new_place_aside()
        download.add_to(aside, outdated)
        say(
            f"Warning: {outdated[0]} is missing, but its evaluation has run since the mirror's "
            f"copy was made. Such copies are now in {RunDirectory(aside)}; move back any that are "
            "still needed."
        )


def _missing(run: RunDirectory, manifest: Manifest) -> list[str]:
    """The manifest's files that the run lacks.

    Each folder is listed once, since asking for each file is slow.
    """

    @functools.cache
    def names_in(folder: str) -> set[str]:
        path = run.root / folder
        try:
            return set(files.reading(path, lambda: os.listdir(path)))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return set()

    return [
        path
        for path in sorted(manifest.files)
        if os.path.basename(path) not in names_in(os.path.dirname(path))
    ]


def _by_whether_current(
    run: RunDirectory, paths: list[str], mirror_end: int, journal_end: int
) -> tuple[list[str], list[str]]:
    """Split files of evaluations' folders: those whose mirrored copy is current, and the rest."""
    if not paths:
        return [], []
    use = folder_use(run, since=mirror_end)
    outdated = use.written | use.emptied
    if mirror_end == journal_end:
        # A try that was killed goes on from the mirror's copy, if its own folder has no files left.
        not_restarted = use.written - use.emptied
        with_nothing_left = {
            folder for folder in not_restarted if not files.listing(run.evaluation(folder))
        }
        outdated -= with_nothing_left
    current_paths = [path for path in paths if folder_of(path) not in outdated]
    outdated_paths = [path for path in paths if folder_of(path) in outdated]
    return current_paths, outdated_paths
