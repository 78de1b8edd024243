"""The run's `joining` folder, where a leader and the jobs that join it find each other.

Each name begins with the number of the leader's attempt. Nothing here is mirrored.
"""

import contextlib
import json
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from hpcrun.model.errors import HpcrunError
from hpcrun.store import claim, files
from hpcrun.store.layout import RunDirectory

_PRIVATE = 0o600
_LOOK_S = 0.2
_OUR_NAMES = re.compile(r"\d{6}\.(terms|credentials|(lends|offers|first)\.[\w-]+)")


class Terms(NamedTuple):
    """What a job must share with the leader, and whether the leader has workers of its own."""

    settings: dict[str, Any]
    python: str
    hpcrun: str
    code: dict[str, str]  # a digest of the script and of each module beside it, by name
    has_workers: bool


class Credentials(NamedTuple):
    """How to reach the leader's Dask scheduler. They are made anew for each attempt."""

    address: str
    variables: dict[str, str]


class JoiningFiles:
    """The files for the leader of one attempt."""

    def __init__(self, run: RunDirectory, attempt: int) -> None:
        self._run = run
        self._folder = run.joining
        self._prefix = f"{attempt:06}."
        self.credentials = self._path("credentials")

    def invite(self, terms: Terms) -> None:
        """Publish the terms on which other jobs may join."""
        files.make_folder(self._folder)
        files.replace(self._path("terms"), json.dumps(terms).encode())

    def terms(self) -> Terms | None:
        """The leader's terms, or None until it is ready for jobs."""
        try:
            if self.credentials.stat().st_uid != os.geteuid():
                raise HpcrunError(
                    f"{self._run} is led by another user, and only their jobs can join it."
                )
            fields = json.loads(files.read(self._path("terms")))
        except FileNotFoundError:
            return None
        return Terms(*fields[: len(Terms._fields)])  # a later release may add some

    def mark_lender(self, key: str, lender: claim.ClaimOwner) -> None:
        """Leave a file that says that this lender may be running evaluations.

        Call this before the lender's workers start, and `unmark_lender` once they are gone.
        """
        files.replace(self._path(f"lends.{key}"), json.dumps(lender).encode())

    def unmark_lender(self, key: str) -> None:
        files.discard(self._path(f"lends.{key}"))

    def offer_to_lead(self, key: str, left_s: float) -> None:
        """Publish how much time this job has left, so that the one with the most claims first."""
        files.make_folder(self._folder)
        files.replace(self._path(f"offers.{key}"), str(left_s).encode())

    def better_offers(self, key: str, left_s: float) -> int:
        """How many jobs have offered more time than this one. Their keys break a tie."""
        count = 0
        for path in self._folder.glob(f"{self._prefix}offers.*"):
            with contextlib.suppress(FileNotFoundError):  # a new leader has cleared them
                count += (float(files.read(path)), path.suffix[1:]) > (left_s, key)
        return count

    def is_first_to(self, deed: str) -> bool:
        """Whether this job is the one to do `deed`. Of all the jobs that ask, one gets True."""
        files.make_folder(self._folder)
        return files.create_once(self._path(f"first.{deed}"), os.urandom(8).hex().encode())

    def _path(self, name: str) -> Path:
        return self._folder / f"{self._prefix}{name}"


def write_credentials(path: Path, credentials: Credentials) -> None:
    files.replace(path, json.dumps(credentials).encode(), _PRIVATE)


def read_credentials(path: Path) -> Credentials:
    return Credentials(*json.loads(files.read(path)))


def await_earlier_lenders(
    held: claim.Claim, queue: claim.JobQueue, patience_s: float, say: Callable[[str], None]
) -> None:
    """Return when no job runs evaluations for an earlier leader, and clear that leader's files.

    After `patience_s` any such job has ended its workers, having heard nothing for so long.
    """
    run = held.run
    if not run.joining.is_dir():
        return
    began = time.monotonic()
    has_said = False
    while any(_may_still_lend(run, mark, queue) for mark in run.joining.glob("*.lends.*")):
        waited_s = time.monotonic() - began
        if waited_s > patience_s:
            break
        if waited_s > patience_s / 5 and not has_said:
            has_said = True
            say("Waiting until a job of the last leader is sure to have ended its evaluations.")
        time.sleep(_LOOK_S)
    for path in run.joining.iterdir():
        if _OUR_NAMES.fullmatch(path.name):
            files.discard(path)


def _may_still_lend(run: RunDirectory, mark: Path, queue: claim.JobQueue) -> bool:
    try:
        lender = claim.ClaimOwner.read(mark)
    except FileNotFoundError:
        return False
    return not claim.has_ended(run, lender, queue.is_running)
