"""The claim on a run: who may write its journal.

A claim is a file linked to the next attempt number, and is never reused. The newest one holds the
run until there is evidence that its owner is gone. A takeover that proves wrong is still safe: see
`journal`.
"""

import contextlib
import json
import os
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

import psutil

from hpcrun.model.errors import RunHeld, StorageError
from hpcrun.model.units import format_duration, seconds_in_environment
from hpcrun.store import files
from hpcrun.store.layout import RunDirectory
from hpcrun.system import machine, process_table

BEAT_S = 1.0

# Whether the batch job with this id and restart count still runs; None if the scheduler cannot say.
JobAlive = Callable[[str, int], bool | None]


class JobQueue(Protocol):
    """The scheduler's queue."""

    def is_running(self, id: str, restarts: int) -> bool | None: ...

    def is_suspended(self, id: str) -> bool: ...


class ClaimOwner(NamedTuple):
    """What a claim's file holds: the process that made it."""

    attempt: int
    host: str = "an unknown host"
    machine: str = ""
    pid: int = 0
    born: float = 0.0  # in seconds from boot; with the pid, this tells it from a later process
    job: str | None = None
    restarts: int = 0
    leads_jobs: bool = False  # it has `--join`

    @classmethod
    def read(cls, path: Path) -> "ClaimOwner":
        fields = json.loads(files.read(path))
        return cls(*fields[: len(cls._fields)])  # a later release may add some

    def __str__(self) -> str:
        job = f", job {self.job}" if self.job else ""
        return f"attempt {self.attempt} (process {self.pid} on {self.host}{job})"


class Claim:
    """An attempt's hold on its run, which a thread keeps by a heartbeat until `release`.

    Each beat brings a lease: a time before which nobody who watches the heartbeat can have taken
    the attempt for dead.
    """

    def __init__(self, run: RunDirectory, attempt: int, contents: bytes, took_s: float) -> None:
        self.run = run
        self.attempt = attempt
        self._sharers: list[Callable[[float], None]] = []
        self._lease_s = lease_s()
        self._lease_ends = time.monotonic() + self._lease_s
        self.run_id = run.identity()
        self.took_s = took_s  # the time to write the claim, which shows how slow the file system is
        self._contents = contents
        self._beats = 0
        self._failure: Exception | None = None  # why the heartbeat has ended
        self._news = threading.Condition()  # notified of a new lease, or of the failure
        self._released = threading.Event()
        with contextlib.suppress(StorageError):  # the thread tries again
            self._beat()
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)
        self._heart.start()

    def share_lease(self, renew: Callable[[float], None]) -> None:
        """Call `renew` with the lease's end: now, and in the heartbeat's thread at each change."""
        with self._news:
            self._sharers.append(renew)
            renew(self._lease_ends)

    def await_lease(self) -> None:
        """Return when the run is sure to be ours, which is mostly at once. Raises like `check`."""
        if self._failure or time.monotonic() > self._lease_ends:
            with self._news:
                self._news.wait_for(lambda: self._failure or time.monotonic() < self._lease_ends)
            if self._failure:
                raise self._failure

    def check(self) -> None:
        """Raise if another attempt has taken over, or if the run is no longer at its path."""
        if not self.is_there():
            raise self.run.gone()
        if files.exists(self.run.claim(self.attempt + 1)):
            raise RunHeld(
                f"Attempt {self.attempt + 1} has taken over {self.run}, "
                "so this one changes nothing."
            )

    def is_there(self) -> bool:
        """Whether the directory at the run's path is still the one that was claimed."""
        path = self.run.claim(self.attempt)
        try:
            # A new run at the same path has both another claim of this number and another id.
            return files.read(path) == self._contents or self.run.identity() == self.run_id
        except FileNotFoundError:
            return False

    def release(self, storage_failed: bool = False) -> None:
        """Stop the heartbeat, and mark the claim as released, or as ended by a failed write."""
        self._released.set()
        self._heart.join()
        # A rename needs no space, so it can report the full disk that the journal cannot.
        with contextlib.suppress(OSError, StorageError):
            mark = _mark(self.run, self.attempt, "failed" if storage_failed else "released")
            if self.is_there():  # else that heartbeat is another run's
                _mark(self.run, self.attempt, "beat").rename(mark)

    def _keep_beating(self) -> None:
        """Beat and renew the lease until the release, or a failure that `await_lease` raises."""
        try:
            beaten_at = self._lease_ends - self._lease_s
            while not self._released.wait(min(BEAT_S, self._lease_s / 5)):
                self.check()
                # The lease counts from the beat before that check. A beat that came just too late
                # for a rival to see it must not count before the rival's claim can show.
                self._renew(beaten_at + self._lease_s)
                began = time.monotonic()
                try:
                    self._beat()
                    beaten_at = began
                except StorageError:
                    if began > self._lease_ends:
                        raise
        except Exception as error:
            with self._news:
                self._failure = error
                self._news.notify_all()

    def _renew(self, until: float) -> None:
        with self._news:
            for renew in self._sharers:
                renew(until)
            self._lease_ends = until
            self._news.notify_all()

    def _beat(self) -> None:
        self._beats += 1
        path = _mark(self.run, self.attempt, "beat")
        # The beat is written in place and has a fixed size, so that it works on a full disk. The
        # file is opened anew each time, since NFS sends the data when it is closed.
        with files.writing(path):
            fd = os.open(path, os.O_WRONLY | os.O_CREAT, files.FILE_MODE)
            with open(fd, "wb") as file:
                file.write(b"%012d %012d\n" % (self._beats, time.time()))


def owner(run: RunDirectory) -> ClaimOwner | None:
    """Who made the newest claim, unless they released it."""
    attempt = _newest_claim(run)
    if not attempt or any(_mark(run, attempt, mark).exists() for mark in ("released", "failed")):
        return None
    return _owner_of(run, attempt)


def last_owner(run: RunDirectory) -> ClaimOwner | None:
    """Who made the newest claim, released or not."""
    attempt = _newest_claim(run)
    return _owner_of(run, attempt) if attempt else None


def _newest_claim(run: RunDirectory) -> int:
    """The number of the attempt that has the newest claim, or 0."""
    return max(run.numbers("attempts"), default=0)


def _owner_of(run: RunDirectory, attempt: int) -> ClaimOwner:
    try:
        return ClaimOwner.read(run.claim(attempt))
    except (ValueError, TypeError):  # the file is damaged
        return ClaimOwner(attempt)


def storage_failed(run: RunDirectory) -> bool:
    """Whether the newest attempt ended because it could not write."""
    return _mark(run, _newest_claim(run), "failed").exists()


def last_beat(run: RunDirectory, attempt: int) -> int:
    """When the attempt was last alive, by its own clock. 0 if it has released its claim."""
    match _read_beat(run, attempt).split():
        case [_, epoch] if epoch.isdigit():
            return int(epoch)
    return 0


def looks_alive(run: RunDirectory, owner: ClaimOwner, job_alive: JobAlive) -> bool:
    """Whether the owner seems to be alive, as a quick answer for those who only read the run.

    It may compare two hosts' clocks, so no takeover rests on it.
    """
    alive = _evidence(run, owner, job_alive)
    return _beat_within(run, owner, _patience_s()) if alive is None else alive


def refuse_if_held(run: RunDirectory) -> None:
    """Raise if the owner is plainly alive, so that this is what the user hears first."""
    if (current := owner(run)) and _evidence(run, current, lambda *_: None):
        raise _held(run, current)


def has_ended(run: RunDirectory, process: ClaimOwner, job_alive: JobAlive) -> bool:
    """Whether there is evidence that the process has ended. Where nothing shows, it is False."""
    return _evidence(run, process, job_alive) is False


def this_process(attempt: int, job: tuple[str, int] | None) -> ClaimOwner:
    """This process as a `ClaimOwner`. `job` is its batch job's id and restart count."""
    process = psutil.Process()
    host = socket.gethostname()
    me = ClaimOwner(attempt, host, machine.identity(), process.pid, _born(process))
    return me._replace(job=job[0], restarts=job[1]) if job else me


def acquire(
    run: RunDirectory,
    job: tuple[str, int] | None,
    jobs: JobQueue,
    say: Callable[[str], None],
    leads_jobs: bool = False,
) -> Claim:
    """Claim the run, or raise `RunHeld`. `job` is this batch job's id and restart count."""
    _patience_s()  # a bad value is refused before anything is written
    newest = _newest_claim(run)
    current = owner(run)
    if current and _is_alive(run, current, jobs, say):
        raise _held(run, current)
    attempt = max([newest, *run.numbers("journal", ".log")]) + 1
    me = this_process(attempt, job)._replace(leads_jobs=leads_jobs)
    contents = json.dumps(me).encode()
    began = time.monotonic()
    # A rival may have claimed the run, and begun its journal, while we looked at the old owner.
    has_rival = _newest_claim(run) != newest
    if has_rival or not files.create_once(run.claim(attempt), contents):
        raise _held(run, owner(run))
    took_s = time.monotonic() - began
    if current and current.machine == me.machine:
        _kill_workers(current)
    return Claim(run, attempt, contents, took_s)


def _is_alive(
    run: RunDirectory, owner: ClaimOwner, jobs: JobQueue, say: Callable[[str], None]
) -> bool:
    """Whether the owner still holds the run. Without other evidence, this watches its heartbeat."""
    alive = _evidence(run, owner, jobs.is_running)
    if alive is not None:
        return alive
    say(f"{run} is claimed by {owner}. Watching it for up to {format_duration(_patience_s())}.")
    first_beat = _read_beat(run, owner.attempt)
    end = time.monotonic() + _patience_s()
    while time.monotonic() < end:
        time.sleep(BEAT_S / 4)
        beat = _read_beat(run, owner.attempt)
        if beat != first_beat:
            return bool(beat)  # a release takes the heartbeat away
    # An owner that is suspended with all its processes cannot freeze its workers, and they would
    # wake when it does. Only on this machine can they be killed instead.
    if owner.machine == machine.identity() or owner.job is None:
        return False
    return jobs.is_suspended(owner.job)


def _kill_workers(owner: ClaimOwner) -> None:
    """Kill all that the owner has started, if its process is stopped, as by SIGSTOP.

    Call it only once the run is claimed: this can orphan the owner's process group, and the kernel
    then wakes the owner.
    """
    from hpcrun.system import processes  # reading a run has no need to import it

    with contextlib.suppress(psutil.Error):
        process = psutil.Process(owner.pid)
        if process.status() == psutil.STATUS_STOPPED and abs(_born(process) - owner.born) <= 1:
            processes.kill_tree(owner.pid, with_root=False)


def _evidence(run: RunDirectory, owner: ClaimOwner, job_alive: JobAlive) -> bool | None:
    """Whether the owner is alive, by its process or its job. None if neither shows it."""
    if owner.machine != machine.identity():
        # A job can outlive its hpcrun, so only its end proves anything. Not even that counts
        # against a heartbeat, since the id may be that of another cluster's job, or another user's.
        if not owner.job or _beat_within(run, owner, 5 * BEAT_S):
            return None
        has_ended = job_alive(owner.job, owner.restarts) is False
        return False if has_ended else None
    try:
        process = psutil.Process(owner.pid)
        if abs(_born(process) - owner.born) > 1 or process.status() == psutil.STATUS_ZOMBIE:
            return False
        return None if process.status() == psutil.STATUS_STOPPED else True
    except psutil.NoSuchProcess:
        return None if process_table.is_another_users(owner.pid) else False
    except psutil.AccessDenied:
        return None


def _held(run: RunDirectory, owner: ClaimOwner | None) -> RunHeld:
    return RunHeld(
        f"{run} is in use by {owner or 'another attempt'}. "
        f"Watch it with `hpcrun status {run}`, or end it with `hpcrun stop {run}`."
        + (" To work for it, add --join." if owner and owner.leads_jobs else "")
    )


def lease_s() -> float:
    """For how long an attempt works on without a heartbeat: half the time until a takeover."""
    return max(1.0, _patience_s() / 2)


def _patience_s() -> float:
    """For how long a heartbeat must stand still before its run is taken over."""
    return seconds_in_environment("HPCRUN_TAKEOVER_SECONDS", 60)


def _born(process: psutil.Process) -> float:
    """When the process began, in seconds from boot, which setting the clock does not change."""
    return process.create_time() - psutil.boot_time()


def _mark(run: RunDirectory, attempt: int, kind: str) -> Path:
    """The file beside an attempt's claim that has its state: "beat", "released" or "failed"."""
    return run.claim(attempt).with_suffix(f".{kind}")


def _beat_within(run: RunDirectory, owner: ClaimOwner, seconds: float) -> bool:
    return time.time() - last_beat(run, owner.attempt) < seconds


def _read_beat(run: RunDirectory, attempt: int) -> bytes:
    try:
        return files.read(_mark(run, attempt, "beat"))
    except FileNotFoundError:
        return b""
