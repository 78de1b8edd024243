"""`verify`: read every stored byte that the run depends on, and say what is damaged."""

import contextlib
import os
import shutil
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from hpcrun import schedulers
from hpcrun.mirror.remote import Remote
from hpcrun.model.errors import Damaged, HpcrunError
from hpcrun.model.records import Bound, Errored, Finished, Observed, Repaired, Stored, Submitted
from hpcrun.model.state import DONE, RunState
from hpcrun.model.units import plural
from hpcrun.store import claim, files, summary, values
from hpcrun.store.journal import JournalReader
from hpcrun.store.layout import IDENTITY, RunDirectory
from hpcrun.store.locations import is_mirror
from hpcrun.store.run_writer import RunWriter


@dataclass
class _Findings:
    """What is damaged in a run."""

    loaded: summary.LoadedRun
    lines: list[str] = field(default_factory=list)  # what the user is told
    files: set[Path] = field(default_factory=set)  # the files of which a repair keeps copies
    # These are as in `Repaired`.
    lost: list[int] = field(default_factory=list)
    dropped: list[Stored] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)


def verify(directory: str, repair: bool, say: Callable[[str], None]) -> int:
    """Report a run's or a mirror's damage, and repair a run if asked.

    Returns 0 if it is sound, or has been made so.
    """
    if is_mirror(directory):
        return _verify_mirror(directory, say)
    run = RunDirectory.at(directory)
    if repair and not run.exists() and run.numbers("journal", ".log"):
        run.create(os.urandom(16).hex())
        say(f"{run} had lost {IDENTITY}, and has a new one.")
    run.check_not_thinned()
    run.identity()
    found = _examine(run)
    for line in found.lines:
        say(line)
    intact_count = len(found.loaded.state.having(*DONE)) - len(found.lost)
    finished = plural(intact_count, "finished evaluation")
    if not found.lines:
        say(f"{run} is sound, with {finished}.")
    elif not repair:
        settings = found.loaded.state.settings
        if settings and settings.remote:
            say(f"Its mirror may have files that are missing. To fetch them: hpcrun resume {run}")
        say(
            f"{finished} intact. To keep those and write off the rest: hpcrun verify {run} --repair"
        )
        return 1
    else:
        _repair(run, say)
        say(
            f"Repaired, with {finished}. The damaged files are kept in "
            f"{RunDirectory(run.root / 'damaged')}. To evaluate again all that was lost: hpcrun "
            f"resume {run} --from-top"
        )
        if found.missing:
            say(
                "An evaluation that has lost only its candidate or folder keeps its result, and "
                "does not run again."
            )
    return 0


def _verify_mirror(url: str, say: Callable[[str], None]) -> int:
    remote = Remote(url)
    manifest = remote.newest()
    if manifest is None:
        raise HpcrunError(f"{remote.url} holds no run. Check the URL.")
    parts = [part for file in manifest.files.values() for part in file.parts]
    bad = {part.object for part in parts if not remote.has_intact(part)}
    if bad and (newest := remote.newest()):
        bad &= newest.objects()  # a live attempt deletes what it has replaced, which is no damage
    damaged = [
        path
        for path, file in manifest.files.items()
        if any(part.object in bad for part in file.parts)
    ]
    for path in damaged:
        say(f"{path} is damaged in the mirror.")
    if damaged:
        say("To replace it, resume the run with a new --remote.")
        return 1
    say(f"The mirror {remote.url} is sound.")
    return 0


def _examine(run: RunDirectory) -> _Findings:
    """Check the journal, results, evaluations' folders, other stored values and checkpoints."""
    found = _Findings(summary.load(run, use_summary=False))
    state, journal = found.loaded
    for damage in found.loaded.damage:
        found.lines.append(f"{damage.describe(run)}.")
        found.files.add(run.segment(damage.attempt))

    def intact(stored: Stored, what: str) -> bool:
        """Whether the stored value is sound. If not, its damage is added to the findings."""
        try:
            values.check(run, stored)
        except Damaged as error:
            found.lines.append(f"{error}: {what}.")
            found.files.update(run.root / path for path in values.relative_paths(stored))
            return False
        return True

    repairs = [record for _, record in JournalReader(run).scan() if isinstance(record, Repaired)]
    written_off = {name for repair in repairs for name in repair.missing or ()}
    for id in state.having(*DONE):
        outcome: Finished = journal.read(state.outcomes[id])
        folder = state.folder(id)
        if not intact(outcome.result, f"the result of evaluation {id}"):
            found.lost.append(id)
            continue
        should_hold_files = outcome.left_files and folder not in written_off
        if should_hold_files and not files.holds_a_file(run.evaluation(folder)):
            found.lines.append(
                f"{run.evaluation(folder)} is missing or empty: the folder of evaluation {id}."
            )
            found.missing.append(folder)
    for stored, what in _other_values(run, state).items():
        if stored not in written_off and not intact(stored, what):
            found.missing.append(stored)
    # A live attempt deletes old checkpoints as it goes, which is no damage.
    checkpoints = state.stored_checkpoints()
    outdated = {stored for stored in checkpoints if not _has_all_files(run, stored)}
    if outdated:
        outdated -= set(summary.load(run).state.stored_checkpoints())
    for stored in checkpoints:
        if stored not in outdated and not intact(stored, "a checkpoint"):
            found.dropped.append(stored)
    return found


def _has_all_files(run: RunDirectory, stored: Stored) -> bool:
    return all((run.root / path).exists() for path in values.relative_paths(stored))


def _other_values(run: RunDirectory, state: RunState) -> dict[Stored, str]:
    """Each large pickle, other than a result, that the run's history names, with what it is."""
    found: dict[Stored, str] = {}

    def add(field: object, what: str) -> None:
        for stored in values.references_in(field):
            found.setdefault(stored, what)

    def is_current(column: "array[int]", index: int, position: int) -> bool:
        """Whether the record at that position of the journal is still the one that counts."""
        return index < len(column) and column[index] == position

    for position, record in JournalReader(run).scan():
        match record:
            case Submitted() if is_current(state.submissions, record.id, position):
                add(record.candidate, f"the candidate of evaluation {record.id}")
            case Errored() if is_current(state.outcomes, record.id, position):
                add(record.exception, f"the exception of evaluation {record.id}")
                add(record.draws, f"the generators after evaluation {record.id}")
            case Finished() if record.draws and is_current(state.outcomes, record.id, position):
                add(record.draws, f"the generators after evaluation {record.id}")
            case Observed() if is_current(state.observations, record.number, position):
                add(record.value, "something that the script has read")
            case Bound():
                add(record.outlines, "the outline of a function's data")
    return found


def _repair(run: RunDirectory, say: Callable[[str], None]) -> None:
    """Record the loss. The journal is not rewritten, since records name each other's positions."""
    held = claim.acquire(run, None, schedulers.find_queue_manager().queue(), say)
    try:
        found = _examine(run)
        copies = run.root / "damaged"
        files.make_folder(copies)
        for path in found.files:
            with files.writing(copies), contextlib.suppress(FileNotFoundError):
                shutil.copy(path, copies / f"{held.attempt:06}-{path.parent.name}-{path.name}")
        places = [[damage.attempt, damage.offset] for damage in found.loaded.damage]
        writer = RunWriter(held, found.loaded)
        writer.record(Repaired(places, found.lost, found.dropped, found.missing))
        writer.sync()
        writer.clean_up()
    finally:
        held.release()
