"""A request for one attempt: find the run, claim it, and see the attempt through."""

import gc
import socket
import time
from collections.abc import Callable
from typing import Any

from hpcrun import schedulers
from hpcrun.ipc.loop import Loop
from hpcrun.ipc.messages import Briefing
from hpcrun.model import records as r
from hpcrun.model.endings import Reason, State
from hpcrun.model.errors import EXIT_CODES, HpcrunError, StorageError
from hpcrun.model.settings import Options, Settings
from hpcrun.model.state import RunState
from hpcrun.model.view import View
from hpcrun.operations import attempt_settings, setup
from hpcrun.planning import resume as policy
from hpcrun.requeue import in_job
from hpcrun.requeue.jobs import run_hook
from hpcrun.store import claim, sources, summary
from hpcrun.store.layout import RunDirectory
from hpcrun.store.locations import normalise
from hpcrun.store.run_writer import RunWriter
from hpcrun.supervisor.driver import Driver
from hpcrun.supervisor.interpreter import Interpreter
from hpcrun.supervisor.launch import Launch
from hpcrun.supervisor.script_process import ScriptProcess
from hpcrun.supervisor.stopping import Stop
from hpcrun.supervisor.watchdog import Watchdog
from hpcrun.views import sentences


class Request:
    """A request for one attempt. Whatever can refuse it does so before any history is changed."""

    def __init__(
        self,
        run: RunDirectory,
        given: dict[str, Any],
        options: Options,
        view: View,
        check: Callable[[Settings | None, Options], None],
        may_begin: bool,
        interpreter: Interpreter,
    ) -> None:
        """`check` refuses a run with these settings, or one that has none."""
        self.run, self.given, self.options, self.view = run, given, options, view
        self.check, self.may_begin = check, may_begin
        self.loop = Loop()
        self.script = ScriptProcess(self.loop, view, interpreter)
        self._prepared: tuple[Settings | None, setup.Setup] | None = None

    def close(self) -> None:
        self.script.close()

    def carry_out(self, old: Settings | None) -> int:
        """`old` are the settings that the directory had a moment ago."""
        run, say = self.run, self.view.say
        arrival = in_job.arrive(run, self.given.get("requeue_with"))
        if arrival.known and run.stop_marker.exists():
            say(f"{run} was stopped by hpcrun stop, so only a person resumes it: hpcrun resume {run}")
            return EXIT_CODES[State.SUSPENDED]
        how = self._resume_policy(arrival)
        self._find_run(old, how)
        run.create()
        failed = False
        held = claim.acquire(run, arrival.job, schedulers.find().queue(), say)
        self.loop.catch_signals()
        last_words = (
            f"Time is up, and the file system of {run} does not answer. "
            f"What was recorded is safe. Go on with: hpcrun resume {run}"
        )
        watchdog = Watchdog(self.loop, Stop.under(self.options), lambda: say(last_words))
        try:
            state = self._attempt(held, arrival, how, watchdog)
        except StorageError as error:
            failed = True
            watchdog.close()  # `--on-end` may take its time
            self._ended(
                State.FAILED, Reason.STORAGE, f"{error}\nWhat was recorded is safe. Go on with: hpcrun resume {run}"
            )
            return EXIT_CODES[State.FAILED]
        finally:
            held.release(storage_failed=failed)
            watchdog.close()
        last = state.attempts[-1]
        assert last.state
        self._ended(last.state, last.reason, sentences.closing(run, state))
        assert state.settings
        cwd = attempt_settings.working_directory(state.settings)
        in_job.depart(run, arrival.job, state, self.options.requeue, cwd, say)
        gc.freeze()  # the process is about to end, and collecting first would only take time
        return EXIT_CODES[last.state]

    def _resume_policy(self, arrival: in_job.Arrival) -> policy.Resume:
        if arrival.ticket and arrival.ticket.resume:
            self.options = self.options._replace(resume=arrival.ticket.resume, errored=None, unfinished=None)
        elif arrival.known and self.options.resume is None:
            self.options = self.options._replace(resume="AUTO")
        return policy.parse(self.options.resume, self.options.errored, self.options.unfinished)

    def _find_run(self, old: Settings | None, how: policy.Resume) -> None:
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
            claim.refuse_if_held(run)
        if old:
            self.check(old, self.options)
        if old or self.may_begin:
            self._prepare(old)
        url = self.given.get("remote", old and old.remote)
        source = how.source if self.options.resume or not self.may_begin else None
        if url:
            from hpcrun.mirror.reconciling import reconcile

            reconcile(run, url, source, self.may_begin, self.view.say)
        elif source in ("REMOTE", "PROMPT"):
            raise HpcrunError(f"--resume {source} needs a mirror, and {run} names none. Add --remote URL.")
        if not run.exists() and (how.source == "LOCAL" or not self.may_begin):
            run.identity()

    def _attempt(self, held: claim.Claim, arrival: in_job.Arrival, how: policy.Resume, watchdog: Watchdog) -> RunState:
        loaded = summary.load(self.run)
        self.check(loaded.state.settings, self.options)  # again: another attempt may have come and gone
        ready = self._prepare(loaded.state.settings)
        self.given = self.given | {"on_end": ready.settings.on_end}
        if self.script.started_with != (needed := (ready.settings.environment, ready.cwd)):  # as after a fetch
            self.script.close()
            self.script = ScriptProcess(self.loop, self.view, Interpreter(*needed))
        self.run.upgrade(held.run_id)
        writer = RunWriter(held, loaded)
        Driver(self.loop, writer, self.view, self._begin(writer, ready, arrival, how), self.script, watchdog).run()
        return writer.state

    def _prepare(self, old: Settings | None) -> setup.Setup:
        """Anew only if the run has changed, since it reads all of a sweep's table."""
        if self._prepared is None or self._prepared[0] != old:
            self._prepared = old, setup.prepare(self.run, old, self.given, self.options)
        return self._prepared[1]

    def _begin(self, writer: RunWriter, ready: setup.Setup, arrival: in_job.Arrival, how: policy.Resume) -> Launch:
        run, options, say, state, job = self.run, self.options, self.view.say, writer.state, arrival.job
        number, settings, script, workers = writer.claim.attempt, ready.settings, ready.script, len(ready.environments)
        if script and str(script) != settings.script:
            say(f"{settings.script} is gone, so the run's own copy of it is used.")
        recompute = options.on_divergence == "recompute"
        for damage in writer.damage:
            say(f"Warning: {damage.describe(run)}. What it held is evaluated again where needed.")
        changes = list(attempt_settings.changes(state.settings, settings))
        began = r.Began(
            attempt=number,
            epoch=time.time(),
            host=socket.gethostname(),
            workers=workers,
            job=job.id if job else None,
            settings=settings._asdict(),
            ticket=arrival.ticket.number if arrival.ticket else None,
            automatic=arrival.automatic,
        )
        for again in (began, r.Sighted({}), began):  # apart, or one damaged line end could take both
            writer.record(again)
        plan = policy.plan(state, how, recompute)
        say(sentences.opening(run, state, plan))
        for change in changes:
            say(f"Warning: {change}")
        for flag, limit in (("--timeout", settings.timeout_s), ("--memory-limit", settings.memory_limit)):
            if limit == 0:
                say(f"{flag} is 0, which means no limit.")
        if options.requeue and not (job or settings.requeue_with):
            say("Warning: this is not a Slurm job, so --requeue does nothing. Elsewhere, use --requeue-with COMMAND.")
        if self.given.get("requeue_with") and not (job or options.walltime_s):
            say("Warning: hpcrun does not know when this job ends, so it may not get to requeue it. Add --walltime.")
        for record in [*plan.records, *map(r.Noted, changes)]:
            writer.record(record)
        writer.tidy()
        if script and not (run.sources / settings.script_name).exists():
            sources.keep(run, {settings.script_name: script.read_bytes()})
        if not arrival.known:
            run.stop_marker.unlink(missing_ok=True)
        warning_lead_s = in_job.settle_in(run, arrival, say)
        briefing = Briefing(
            root=str(run.root),
            attempt=number,
            script=str(script or ""),
            settings=settings._asdict(),
            nonce=writer.claim.run_id,
            workers=workers,
            recompute=recompute,
            from_top=options.from_top,
            nodes=ready.nodes,
            rehearsal=options.rehearsal,
            run_began=state.attempts[0].epoch,
        )
        return Launch(briefing, settings, options, plan.skipped, job, ready.environments, warning_lead_s)

    def _ended(self, state: str, reason: str | None, text: str) -> None:
        self.view.say(text)
        if state not in (State.SUSPENDED, State.CRASHED):
            run_hook(self.given.get("on_end"), self.run, state, reason, text, self.view.say)
