"""`start` and `resume`: check the request, claim the run, and make one attempt."""

import gc
import os
import shlex
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

from hpcrun.cluster import slurm
from hpcrun.model import records as r
from hpcrun.model.errors import EXIT_CODES, HpcrunError, StorageError
from hpcrun.model.messages import Briefing
from hpcrun.model.settings import Options, Settings
from hpcrun.model.signals import WARNINGS
from hpcrun.model.state import RunState
from hpcrun.model.view import View
from hpcrun.operations import in_job, setup, wording
from hpcrun.operations.jobs import run_hook
from hpcrun.operations.reconciling import reconcile
from hpcrun.policy import resume as policy
from hpcrun.store import claim, sources, summary
from hpcrun.store.layout import RunDirectory
from hpcrun.store.remote import normalise
from hpcrun.supervisor.attempt import Attempt
from hpcrun.supervisor.launch import Launch
from hpcrun.supervisor.ledger import Ledger
from hpcrun.supervisor.loop import Loop

Check = Callable[[Settings | None, Options], None]


def start(directory: str, script: str, args: list[str], given: dict[str, Any], options: Options, view: View) -> int:
    """`given` holds the settings that the user named. Returns the exit code."""
    return _start(directory, given | {"script": script_path(script), "args": args, "sweep": False}, options, view)


def sweep(
    directory: str,
    params: str | None,
    grid: list[str],
    argv: list[str],
    given: dict[str, Any],
    options: Options,
    view: View,
) -> int:
    if bool(params) == bool(grid):
        raise HpcrunError("A sweep takes its rows from either --params FILE or --grid NAME=A,B,C. Give one of them.")
    what = {"script": script_path(params) if params else "", "grid": grid, "args": argv, "sweep": True}
    return _start(directory, given | what, options, view)


def _start(directory: str, given: dict[str, Any], options: Options, view: View) -> int:
    run, new = RunDirectory.at(directory), Settings(**given)

    def check(old: Settings | None, options: Options) -> None:
        if old and options.resume is None:
            raise HpcrunError(
                f"{run} already holds a run. Go on with it by adding --resume AUTO, or choose another --dir."
            )
        if old and (old.sweep, wording.command(old)) != (new.sweep, wording.command(new)):
            change = shlex.join([*(() if new.sweep else ("--script", os.path.relpath(new.script))), "--", *new.args])
            meant = f", or if the change is meant: hpcrun resume {run} {change}" if old.sweep == new.sweep else "."
            was, now = wording.command(old), wording.command(new)
            raise HpcrunError(f"{run} is a run of `{was}`, not of `{now}`. Choose another --dir{meant}")

    return Request(run, given | {"cwd": os.getcwd()}, options, view, check, may_begin=True).carry_out()


def resume(
    directory: str, script: str | None, args: list[str] | None, given: dict[str, Any], options: Options, view: View
) -> int:
    run = RunDirectory.at(directory)
    if script is not None:
        given = given | {"script": script_path(script), "cwd": os.getcwd()}
    if args is not None:
        given = given | {"args": args}

    def check(old: Settings | None, options: Options) -> None:
        if old is None:
            raise HpcrunError(f"{run} holds no attempt to resume. Begin with: hpcrun start SCRIPT --dir {run}")

    return Request(run, given, options, view, check, may_begin=False).carry_out()


def script_path(script: str) -> str:
    if not os.path.isfile(script) or not os.access(script, os.R_OK):
        raise HpcrunError(f"{script} is not a file that can be read. Check the path, and try again.")
    return os.path.abspath(script)


@dataclass
class Request:
    """A request for one attempt. Whatever can refuse it does so before anything is changed."""

    run: RunDirectory
    given: dict[str, Any]
    options: Options
    view: View
    check: Check
    may_begin: bool

    def carry_out(self) -> int:
        run, say = self.run, self.view.say
        signal.pthread_sigmask(signal.SIG_BLOCK, WARNINGS)  # kept for later: fetching a mirror can take a while
        arrival = in_job.arrive(run)
        if arrival.known and run.stop_marker.exists():
            say(f"{run} was stopped by hpcrun stop, so only a person resumes it: hpcrun resume {run}")
            return EXIT_CODES["suspended"]
        how = self._resume_policy(arrival)
        self._find_run(how)
        run.create()
        loop, failed = Loop(), False
        held = claim.acquire(run, arrival.job, slurm.Queue().alive, say)
        loop.catch_signals()
        try:
            state = self._attempt(loop, held, arrival, how)
        except StorageError as error:
            failed = True
            self._ended("failed", "storage", f"{error}\nWhat was recorded is safe. Go on with: hpcrun resume {run}")
            return EXIT_CODES["failed"]
        finally:
            held.release(storage_failed=failed)
        last = state.attempts[-1]
        assert last.state
        self._ended(last.state, last.reason, wording.closing(run, state))
        if arrival.job:
            in_job.depart(run, arrival.job, state, self.options.requeue, say)
        gc.freeze()  # the process is about to end, and collecting first would only take time
        return EXIT_CODES[last.state]

    def _resume_policy(self, arrival: in_job.Arrival) -> policy.Resume:
        if arrival.ticket and arrival.ticket.resume:
            self.options = replace(self.options, resume=arrival.ticket.resume, errored=None, unfinished=None)
        elif arrival.known and self.options.resume is None:
            self.options = replace(self.options, resume="AUTO")
        return policy.parse(self.options.resume, self.options.errored, self.options.unfinished)

    def _find_run(self, how: policy.Resume) -> None:
        run = self.run
        if self.given.get("remote"):
            self.given["remote"] = normalise(self.given["remote"])
        elif not self.may_begin or how.source == "LOCAL":
            run.identity()
        run.check_unused()
        if not (self.options.trust or run.is_ours()):
            raise HpcrunError(
                f"{run} belongs to another user, or anyone can write to it, and resuming runs the code in its "
                "pickles. If you trust whoever could have written it, add --trust."
            )
        if run.exists():
            run.identity()
            claim.refuse_if_held(run)
        state, journal = summary.load(run)
        if state.settings:
            self.check(state.settings, self.options)
        if state.settings or self.may_begin:
            setup.prepare(run, state.settings, self.given, self.options)
        url = self.given.get("remote", state.settings and state.settings.remote) or None
        source = how.source if self.options.resume or not self.may_begin else None
        reconcile(run, url, source, journal.history(), self.view.say)
        if not run.exists() and (how.source == "LOCAL" or not self.may_begin):
            run.identity()

    def _attempt(self, loop: Loop, held: claim.Claim, arrival: in_job.Arrival, how: policy.Resume) -> RunState:
        loaded = summary.load(self.run)
        self.check(loaded.state.settings, self.options)  # again: another attempt may have come and gone
        ready = setup.prepare(self.run, loaded.state.settings, self.given, self.options)
        self.given = asdict(ready.settings)
        ledger = Ledger(held, loaded)
        launch = self._begin(ledger, ready, arrival, how)
        Attempt(loop, ledger, self.view, launch).run()
        ledger.close()
        return ledger.state

    def _begin(self, ledger: Ledger, ready: setup.Setup, arrival: in_job.Arrival, how: policy.Resume) -> Launch:
        run, options, say, state, job = self.run, self.options, self.view.say, ledger.state, arrival.job
        number, settings, script, workers = ledger.claim.attempt, ready.settings, ready.script, len(ready.environments)
        if script and str(script) != settings.script:
            say(f"{settings.script} is gone, so the run's own copy of it is used.")
        recompute = options.on_divergence == "recompute"
        for damage in ledger.damage:
            say(f"Warning: {damage.describe(run)}. What it held is evaluated again where needed.")
        changes = list(setup.changes(state.settings, settings))
        where = time.time(), socket.gethostname(), workers, job.id if job else None
        ticket = arrival.ticket.number if arrival.ticket else None
        began = r.Began(number, *where, asdict(settings), ticket, arrival.automatic)
        for again in (began, r.Sighted({}), began):  # apart, or one damaged line end could take both
            ledger.record(again)
        plan = policy.plan(state, how, recompute)
        say(wording.opening(run, state, plan))
        for change in changes:
            say(f"Warning: {change}")
        if options.requeue and not job:
            say("Warning: this is not a Slurm job, so --requeue does nothing.")
        for record in [*plan.records, *map(r.Noted, changes)]:
            ledger.record(record)
        ledger.tidy()
        if script and not (run.sources / script.name).exists():
            sources.keep(run, {script.name: script.read_bytes()})
        if not arrival.known:
            run.stop_marker.unlink(missing_ok=True)
        in_job.settle_in(run, arrival, say)
        what = str(script or ""), asdict(settings), run.identity()
        briefing = Briefing(str(run.root), number, *what, workers, recompute, options.from_top)
        return Launch(briefing, settings, options, ready.cwd, plan.skipped, job, ready.environments)

    def _ended(self, state: str, reason: str | None, text: str) -> None:
        self.view.say(text)
        if state not in ("suspended", "crashed"):
            run_hook(self.given.get("on_end"), self.run, state, reason, text, self.view.say)
