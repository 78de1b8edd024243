"""`verify`: read every stored byte that the run depends on, and say what is damaged."""

import contextlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from hpcrun import schedulers
from hpcrun.mirror.remote import Remote
from hpcrun.model.errors import Damaged, HpcrunError
from hpcrun.model.records import Finished, Repaired, Stored
from hpcrun.model.state import DONE
from hpcrun.model.units import plural
from hpcrun.store import claim, files, summary, values
from hpcrun.store.layout import RunDirectory
from hpcrun.store.locations import is_mirror
from hpcrun.store.run_writer import RunWriter


@dataclass
class _Findings:
    loaded: summary.Loaded
    lines: list[str] = field(default_factory=list)
    files: set[Path] = field(default_factory=set)
    lost: list[int] = field(default_factory=list)
    dropped: list[Stored] = field(default_factory=list)


def verify(directory: str, repair: bool, say: Callable[[str], None]) -> int:
    """Returns 0 if the run is sound, or has been made so."""
    if is_mirror(directory):
        return _verify_mirror(directory, say)
    run = RunDirectory.at(directory)
    run.identity()
    found = _examine(run)
    for line in found.lines:
        say(line)
    finished = plural(len(found.loaded.state.having(*DONE)) - len(found.lost), "finished evaluation")
    if not found.lines:
        say(f"{run} is sound, with {finished}.")
    elif not repair:
        say(f"{finished} intact. To keep those and write off the rest: hpcrun verify {run} --repair")
        return 1
    else:
        _repair(run, say)
        say(
            f"Repaired, with {finished}. The damaged files are kept in {RunDirectory(run.root / 'damaged')}. "
            f"To evaluate again all that was lost: hpcrun resume {run} --from-top"
        )
    return 0


def _verify_mirror(url: str, say: Callable[[str], None]) -> int:
    remote = Remote(url)
    if (manifest := remote.newest()) is None:
        raise HpcrunError(f"{remote.url} holds no run. Check the URL.")
    damaged = [path for path, file in manifest.files.items() if not all(map(remote.has_intact, file.parts))]
    for path in damaged:
        say(f"{path} is damaged in the mirror.")
    say("To replace it, resume the run with a new --remote." if damaged else f"The mirror {remote.url} is sound.")
    return int(bool(damaged))


def _examine(run: RunDirectory) -> _Findings:
    found = _Findings(summary.load(run, use_summary=False))
    state, journal = found.loaded
    for damage in found.loaded.damage:
        found.lines.append(f"{damage.describe(run)}.")
        found.files.add(run.segment(damage.attempt))

    def intact(stored: Stored, what: str) -> bool:
        try:
            values.load(run, stored)
        except Damaged as error:
            found.lines.append(f"{error}: {what}.")
            found.files.add(values.path_of(run, stored))
            return False
        return True

    for id in state.having(*DONE):
        outcome: Finished = journal.read(state.outcomes[id])
        if not intact(outcome.result, f"the result of evaluation {id}"):
            found.lost.append(id)
    # A live attempt deletes old checkpoints as it goes, which is no damage.
    missing = [stored for stored in state.stored_checkpoints() if not values.path_of(run, stored).exists()]
    outdated = set(missing) - set(summary.load(run).state.stored_checkpoints()) if missing else set()
    found.dropped = [s for s in state.stored_checkpoints() if s not in outdated and not intact(s, "a checkpoint")]
    return found


def _repair(run: RunDirectory, say: Callable[[str], None]) -> None:
    """Records the loss. No byte of the journal is rewritten, since records point at each other by position."""
    held = claim.acquire(run, None, schedulers.find().queue(), say)
    try:
        found = _examine(run)
        files.make_folder(kept := run.root / "damaged")
        for path in found.files:
            with files.writing(kept), contextlib.suppress(FileNotFoundError):
                shutil.copyfile(path, kept / f"{held.attempt:06}-{path.parent.name}-{path.name}")
        places = [[damage.attempt, damage.offset] for damage in found.loaded.damage]
        writer = RunWriter(held, found.loaded)
        writer.record(Repaired(places, found.lost, found.dropped))
        writer.clean_up()
    finally:
        held.release()
