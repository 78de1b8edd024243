"""Choosing whether to go on from the directory or from its mirror.

`source` is the word of `--resume` that decides this: AUTO, LOCAL, REMOTE or PROMPT.
"""

import contextlib
import os
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

from hpcrun import schedulers
from hpcrun.mirror import mending
from hpcrun.mirror.download import Download
from hpcrun.mirror.lineage import Relation, relate
from hpcrun.mirror.manifest import Manifest
from hpcrun.mirror.remote import ANSWER_S, Remote, Unreachable, promptly
from hpcrun.model.errors import HpcrunError
from hpcrun.model.text import Say, inert
from hpcrun.model.units import format_counts
from hpcrun.store import claim, files, summary
from hpcrun.store.journal import Stretch
from hpcrun.store.layout import RunDirectory
from hpcrun.store.locations import is_url

_FOLDER_ANSWER_S = 5.0


def reconcile(run: RunDirectory, url: str, source: str | None, may_begin: bool, say: Say) -> None:
    """Decide which copy of the run goes on, and fetch into `run` what it needs of the mirror.

    With no `source`, a new run is wanted. `may_begin` allows a new run if neither copy exists.
    """
    if source == "PROMPT" and not (sys.stdin and sys.stdin.isatty()):
        raise HpcrunError("--resume PROMPT needs a terminal to ask on. Use AUTO, LOCAL or REMOTE.")
    remote = Remote(url)
    if source == "LOCAL":
        with contextlib.suppress(Unreachable):
            promptly(lambda: remote.refuse_if_in_a_run(run), url, _FOLDER_ANSWER_S)
        return
    loaded = summary.load(run)
    history = loaded.journal.history()
    lost = _lost_part(run, loaded)
    if lost and source:
        say(
            f"Files are missing from the run in {run} ({lost}), as after a purge of scratch space. "
            "Asking its mirror."
        )
    can_do_without = source == "AUTO" and bool(history) and not lost
    patience_s = _FOLDER_ANSWER_S if can_do_without and not is_url(url) else ANSWER_S
    must_hold_run = source in ("REMOTE", "PROMPT") or not (history or may_begin)
    will_write = not (history or must_hold_run)
    try:
        manifest = promptly(lambda: _look(remote, run, will_write), url, patience_s)
    except Unreachable as error:
        if not can_do_without:
            otherwise = " To go on with what is left: --resume LOCAL" if lost and history else ""
            raise HpcrunError(
                f"{error} Check the URL and the credentials, and try again.{otherwise}"
            ) from None
        say(f"Warning: {error} Going on from {run}.")
        return
    if manifest is None:
        if must_hold_run:
            otherwise = f", since {run} holds none either"
            if history or may_begin:
                otherwise = ", or use --resume AUTO"
            raise HpcrunError(f"{url} holds no run. Check the URL{otherwise}.")
    elif source is None:
        raise HpcrunError(
            f"{url} already mirrors a run. Go on with it by adding --resume AUTO, or choose "
            "another."
        )
    else:
        _choose(run, Download(remote, manifest, say), source, history, bool(lost), say)


def scratch_copy(download: Download) -> tuple[RunDirectory, "tempfile.TemporaryDirectory[str]"]:
    """A directory with the mirror's journal, which lasts as long as the second value does."""
    scratch = tempfile.TemporaryDirectory(prefix="hpcrun-mirror-", ignore_cleanup_errors=True)
    run = RunDirectory(Path(scratch.name), shown_as=download.remote.url)
    run.create(download.manifest.id)
    download.fetch(run.root, "journal/")
    return run, scratch


def _lost_part(run: RunDirectory, loaded: summary.LoadedRun) -> str | None:
    """The name of something essential that the run has lost: `run.json` or a journal file."""
    segments = [run.segment(damage.attempt) for damage in loaded.damage if damage.what == "missing"]
    return run.lost_part() or next((f"journal/{segment.name}" for segment in segments), None)


def _look(remote: Remote, run: RunDirectory, will_write: bool) -> Manifest | None:
    """The mirror's newest manifest. If it has none and we `will_write`, test that we can."""
    remote.refuse_if_in_a_run(run)
    manifest = remote.newest()
    if manifest is None and will_write:
        remote.probe()
    return manifest


def _choose(
    run: RunDirectory,
    download: Download,
    source: str,
    history: list[Stretch],
    is_thinned: bool,
    say: Say,
) -> None:
    """Choose between the directory and a mirror that holds a run, and leave the choice in `run`."""
    manifest = download.manifest
    url = download.remote.url
    shared = mending.last_shared_attempt(run, history, manifest, url) if history else 0
    if not _may_be_the_same_run(run, history, manifest, shared):
        raise HpcrunError(
            f"{url} is the mirror of another run than {run}. Choose another --remote, or directory."
        )
    if shared:
        run.create(manifest.id)
        run.take_identity(manifest.id)  # `verify --repair` may have given it a new one
        if mending.mend_journal(run, download, shared):
            say(f"Fetched the missing parts of the journal from {url}.")
            history = summary.load(run).journal.history()
    relation = relate(history, manifest.history)
    if source == "PROMPT" and history and _ask(run, download, relation) == "local":
        return
    if relation is Relation.FORKED:
        if source == "AUTO":
            raise HpcrunError(
                f"{run} and its mirror {url} have each gone on without the other. Take the mirror "
                "with --resume REMOTE, which sets the directory aside, or the directory with "
                "--resume LOCAL and a new --remote."
            )
        aside = run.root.with_name(f"{run.root.name}.forked-{time.strftime('%Y%m%d-%H%M%S')}")
        claim.acquire(run, None, schedulers.find_queue_manager().queue(), say).release()
        with files.writing(aside):
            files.replace(run.stop_marker, b"")  # or cron would resume the forked copy
            os.rename(run.root, aside)
        say(f"{run} has forked from its mirror, and is now {RunDirectory(aside)}.")
    elif relation is not Relation.BEHIND:
        run.create()
        mending.mend_files(run, download, is_thinned, say)
        return
    say(f"Fetching the run from {url}.")
    run.create(manifest.id)
    held = claim.acquire(run, None, schedulers.find_queue_manager().queue(), say)
    try:
        journal = summary.load(run).journal  # an attempt may have come before our claim
        if relate(journal.history(), manifest.history) is Relation.BEHIND:
            run.take_identity(manifest.id)  # a run that was only submitted has an id of its own
            download.into_run(run, journal.end)
    finally:
        held.release()


def _may_be_the_same_run(
    run: RunDirectory, history: list[Stretch], manifest: Manifest, shared: int
) -> bool:
    """Whether the directory may be a copy of the mirror's run, or holds no work yet.

    `shared` is the last attempt that both are known to have, or 0.
    """
    if not run.exists():
        return bool(shared) or not history
    if run.identity() == manifest.id:
        return True
    if not history:
        return not run.lost_part()  # with nothing lost, the run has only been submitted
    tokens = {stretch.token for stretch in manifest.history}
    return any(stretch.token in tokens for stretch in history if stretch.token)


def _ask(run: RunDirectory, download: Download, relation: Relation) -> str:
    """Describe both copies on the terminal, and return the user's choice: "local" or "remote"."""
    copy, scratch = scratch_copy(download)
    with scratch:
        for name, which in (("local", run), ("remote", copy)):
            state = summary.load(which).state
            last = "never"
            if state.attempts:
                last = f"{datetime.fromtimestamp(state.attempts[-1].epoch):%Y-%m-%d %H:%M}"
            counts = format_counts(state.counts())
            print(f"{name}: {inert(str(which))}, last started {last}: {counts}", file=sys.stderr)
    print(
        f"The local copy is {relation.value} the remote one. Go on with local or remote? ",
        end="",
        file=sys.stderr,
    )
    answer = sys.stdin.readline().strip().lower()
    for word in ("local", "remote"):
        if answer and word.startswith(answer):
            return word
    raise HpcrunError(f"{answer!r} is neither local nor remote, so nothing was changed.")
