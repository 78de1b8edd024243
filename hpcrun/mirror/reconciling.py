"""The source in `--resume`: settling whether the directory or its mirror is the run to go on with."""

import contextlib
import os
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

from hpcrun import schedulers
from hpcrun.mirror.download import Download
from hpcrun.mirror.lineage import Relation, relate
from hpcrun.mirror.manifest import Manifest
from hpcrun.mirror.remote import ANSWER_S, Remote, Unreachable, promptly
from hpcrun.model.errors import HpcrunError
from hpcrun.model.text import Say
from hpcrun.model.units import format_counts
from hpcrun.store import claim, files, summary
from hpcrun.store.journal import Stretch
from hpcrun.store.layout import RunDirectory
from hpcrun.store.locations import is_url

_FOLDER_ANSWER_S = 5.0


def reconcile(run: RunDirectory, url: str, source: str | None, may_begin: bool, say: Say) -> None:
    """With no `source`, a new run is wanted."""
    if source == "PROMPT" and not (sys.stdin and sys.stdin.isatty()):
        raise HpcrunError("--resume PROMPT needs a terminal to ask on. Use AUTO, LOCAL or REMOTE.")
    remote = Remote(url)
    if source == "LOCAL":
        with contextlib.suppress(Unreachable):
            promptly(lambda: remote.refuse_if_in_a_run(run), url, _FOLDER_ANSWER_S)
        return
    history = summary.load(run).journal.history()
    can_do_without = source == "AUTO" and bool(history)
    patience_s = _FOLDER_ANSWER_S if can_do_without and not is_url(url) else ANSWER_S
    must_hold_run = source in ("REMOTE", "PROMPT") or not (history or may_begin)
    try:
        manifest = promptly(lambda: _look(remote, run, will_write=not (history or must_hold_run)), url, patience_s)
    except Unreachable as error:
        if not can_do_without:
            raise HpcrunError(f"{error} Check the URL and the credentials, and try again.") from None
        say(f"Warning: {error} Going on from {run}.")
        return
    if manifest is None:
        if must_hold_run:
            otherwise = ", or use --resume AUTO" if history or may_begin else f", since {run} holds none either"
            raise HpcrunError(f"{url} holds no run. Check the URL{otherwise}.")
    elif source is None:
        raise HpcrunError(f"{url} already mirrors a run. Go on with it by adding --resume AUTO, or choose another.")
    else:
        _choose(run, Download(remote, manifest, say), source, history, say)


def scratch_copy(download: Download) -> tuple[RunDirectory, "tempfile.TemporaryDirectory[str]"]:
    """A directory with the mirror's journal, which lasts as long as the second value does."""
    scratch = tempfile.TemporaryDirectory(prefix="hpcrun-mirror-")
    run = RunDirectory(Path(scratch.name), shown_as=download.remote.url)
    run.create(download.manifest.id)
    download.fetch(run.root, "journal/")
    return run, scratch


def _look(remote: Remote, run: RunDirectory, will_write: bool) -> Manifest | None:
    remote.refuse_if_in_a_run(run)
    manifest = remote.newest()
    if manifest is None and will_write:
        remote.probe()
    return manifest


def _choose(run: RunDirectory, download: Download, source: str, history: list[Stretch], say: Say) -> None:
    manifest, url = download.manifest, download.remote.url
    if history and run.identity() != manifest.id:
        raise HpcrunError(f"{url} is the mirror of another run than {run}. Choose another --remote, or directory.")
    relation = relate(history, manifest.history)
    if source == "PROMPT" and history and _ask(run, download, relation) == "local":
        return
    if relation is Relation.FORKED:
        if source == "AUTO":
            raise HpcrunError(
                f"{run} and its mirror {url} have each gone on without the other. Take the mirror with --resume "
                "REMOTE, which sets the directory aside, or the directory with --resume LOCAL and a new --remote."
            )
        aside = run.root.with_name(f"{run.root.name}.forked-{time.strftime('%Y%m%d-%H%M%S')}")
        claim.acquire(run, None, schedulers.find().queue(), say).release()
        with files.writing(aside):
            files.replace(run.stop_marker, b"")  # or cron would resume it there
            os.rename(run.root, aside)
        say(f"{run} has forked from its mirror, and is now {RunDirectory(aside)}.")
    elif relation is not Relation.BEHIND:
        run.create()
        # Folders and checkpoints change, so the mirror's are right only for the very same history.
        download.fill_gaps(
            run, ("values/", "checkpoints/", "evaluations/") if relation is Relation.SAME else ("values/",)
        )
        return
    say(f"Fetching the run from {url}.")
    run.create(manifest.id)
    held = claim.acquire(run, None, schedulers.find().queue(), say)
    try:
        if relate(summary.load(run).journal.history(), manifest.history) is Relation.BEHIND:  # still
            run.take_identity(manifest.id)  # one that was only submitted has had an id of its own
            download.into_run(run)
    finally:
        held.release()


def _ask(run: RunDirectory, download: Download, relation: Relation) -> str:
    copy, scratch = scratch_copy(download)
    with scratch:
        for name, which in (("local", run), ("remote", copy)):
            state = summary.load(which).state
            last = f"{datetime.fromtimestamp(state.attempts[-1].epoch):%Y-%m-%d %H:%M}" if state.attempts else "never"
            print(f"{name}: {which}, last started {last}: {format_counts(state.counts())}", file=sys.stderr)
    print(f"The local copy is {relation.value} the remote one. Go on with local or remote? ", end="", file=sys.stderr)
    answer = sys.stdin.readline().strip().lower()
    if not (chosen := [word for word in ("local", "remote") if answer and word.startswith(answer)]):
        raise HpcrunError(f"{answer!r} is neither local nor remote, so nothing was changed.")
    return chosen[0]
