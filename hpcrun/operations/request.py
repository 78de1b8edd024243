"""A request for one attempt: find the run, claim it, and see the attempt through."""

import gc
import os
import socket
import time
from collections.abc import Callable
from typing import Any

from hpcrun import schedulers
from hpcrun.debug import log
from hpcrun.ipc.loop import Loop
from hpcrun.ipc.messages import AttemptConfig
from hpcrun.model import records as r
from hpcrun.model.endings import Reason, State
from hpcrun.model.errors import EXIT_CODES, StorageError
from hpcrun.model.settings import Options, Settings
from hpcrun.model.state import RunState
from hpcrun.model.view import View
from hpcrun.operations import attempt_settings, setup
from hpcrun.planning import resume as policy
from hpcrun.requeue import in_job
from hpcrun.requeue.job_files import JobFiles
from hpcrun.requeue.on_end import run_on_end
from hpcrun.schedulers import others
from hpcrun.store import claim, joining, sources, summary
from hpcrun.store.layout import RunDirectory
from hpcrun.store.locations import normalise
from hpcrun.store.run_writer import RunWriter
from hpcrun.supervisor.core.stop_state import StopState
from hpcrun.supervisor.driver.inputs import DriverInputs
from hpcrun.supervisor.driver.interpreter import Interpreter
from hpcrun.supervisor.driver.main_loop import Driver
from hpcrun.supervisor.driver.script_process import ScriptProcess
from hpcrun.supervisor.driver.watchdog import Watchdog
from hpcrun.views import sentences

_LEAST_WALLTIME_S = 0.001  # 0 would mean no limit


class AttemptRequest:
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
        """`check` gets the run's settings, or None if it has none, and raises to refuse the run."""
        self.run = run
        self.given = given  # the settings that the user has named
        self.options = options
        self.view = view
        self.check = check
        self.may_begin = may_begin  # whether a new run may be begun, if there is none
        self.loop = Loop()
        self.script = ScriptProcess(self.loop, view, interpreter)
        self._prepared: setup.Setup | None = None
        self._prepared_for: Settings | None = None  # the run's settings when that was prepared

    def close(self) -> None:
        self.script.close()

    def carry_out(self, old: Settings | None) -> int:
        """Claim the run, make the attempt, and requeue the job if needed. Returns the exit code.

        `old` has the settings that the directory had a moment ago.
        """
        run = self.run
        say = self.view.say
        context = self.identify()
        if context.is_expected and run.stop_marker.exists():
            say(
                f"{run} was stopped by hpcrun stop, so only a person resumes it: hpcrun resume "
                f"{run}"
            )
            return EXIT_CODES[State.SUSPENDED]
        state = self.see_through(self.take_claim(old, context), context)
        if state is None:
            return EXIT_CODES[State.FAILED]
        last = state.attempts[-1]
        assert last.state and state.settings
        cwd = attempt_settings.working_directory(state.settings)
        in_job.requeue_if_needed(run, context.job, state, self.options.requeue, cwd, say)
        gc.freeze()  # the process is about to end, and collecting first would only take time
        return EXIT_CODES[last.state]

    def begin_time_now(self) -> None:
        """Restart the clock as this job takes over, so that its attempt omits the time it lent."""
        passed_s = self.loop.restart_clock()
        if self.options.walltime_s:
            left_s = max(_LEAST_WALLTIME_S, self.options.walltime_s - passed_s)
            self.options = self.options._replace(walltime_s=left_s)

    def identify(self) -> in_job.JobContext:
        return in_job.identify_job(self.run, self.given.get("requeue_with"))

    def take_claim(self, old: Settings | None, context: in_job.JobContext) -> claim.Claim:
        """Find or create the run, and claim it. Raises `RunHeld` if another attempt holds it."""
        run = self.run
        say = self.view.say
        self._find_run(old, self._resolve_resume_options(context))
        in_job.refuse_if_run_is_gone(run, context, self.given.get("requeue_with"), say)
        run.create()
        queue = schedulers.find_queue_manager().queue()
        return claim.acquire(run, context.job, queue, say, leads_jobs=self.options.join)

    def see_through(self, held: claim.Claim, context: in_job.JobContext) -> RunState | None:
        """Make the attempt, and release the claim. Returns None if the run could not be written."""
        run = self.run
        say = self.view.say
        how = self._resolve_resume_options(context)
        failed = False
        self.loop.catch_signals()
        last_words = (
            f"Time is up, and the file system of {run} does not answer. "
            f"What was recorded is safe. Go on with: hpcrun resume {run}"
        )
        watchdog = Watchdog(self.loop, StopState.under(self.options), lambda: say(last_words))
        try:
            state = self._attempt(held, context, how, watchdog)
        except StorageError as error:
            failed = True
            watchdog.close()  # `--on-end` may take its time
            self._ended(
                State.FAILED,
                Reason.STORAGE,
                f"{error}\nWhat was recorded is safe. Go on with: hpcrun resume {run}",
            )
            return None
        finally:
            held.release(storage_failed=failed)
            watchdog.close()
        last = state.attempts[-1]
        assert last.state
        if self.options.join and _has_only_repeated_its_end(state):
            say(sentences.closing(run, state))  # `--on-end` has been run for that end
        else:
            self._ended(last.state, last.reason, sentences.closing(run, state))
        return state

    def _resolve_resume_options(self, context: in_job.JobContext) -> policy.Resume:
        """Decide how this attempt resumes, and update `self.options` to match.

        A ticket's `--resume` overrides the command line. An expected job, or one with `--join`,
        resumes even without `--resume`.
        """
        if context.ticket and context.ticket.resume:
            self.options = self.options._replace(
                resume=context.ticket.resume, errored=None, unfinished=None
            )
        elif (context.is_expected or self.options.join) and self.options.resume is None:
            self.options = self.options._replace(resume="AUTO")
        return policy.parse(self.options.resume, self.options.errored, self.options.unfinished)

    def _find_run(self, old: Settings | None, how: policy.Resume) -> None:
        """Make the checks that need no claim, and fetch the run from its mirror if that is due."""
        run = self.run
        is_thinned = bool(run.lost_part())  # it lacks a file that it needs, as after a purge
        if self.given.get("remote"):
            self.given["remote"] = normalise(self.given["remote"])
        elif (not self.may_begin or how.source == "LOCAL") and not is_thinned:
            run.identity()  # raises if there is no run
        setup.check_directory(run, self.options)
        if run.exists() or is_thinned:
            claim.refuse_if_held(run)
        if old:
            self.check(old, self.options)
        # The script may be gone from everywhere but the mirror. Then it is looked for only after
        # the fetch.
        waits_for_mirror = old and old.remote and not sources.are_kept(run, old)
        if (old or self.may_begin) and not waits_for_mirror:
            self._prepare(old)
        # A source of None tells `reconcile` that a new run is wanted.
        source = how.source if self.options.resume or not self.may_begin else None
        if url := setup.find_mirror(run, old, self.given, source):
            from hpcrun.mirror.reconciling import reconcile

            reconcile(run, url, source, self.may_begin, self.view.say)
        run.check_not_thinned()
        if not run.exists() and (how.source == "LOCAL" or not self.may_begin):
            run.identity()  # raises, to say that there is no run

    def _attempt(
        self, held: claim.Claim, context: in_job.JobContext, how: policy.Resume, watchdog: Watchdog
    ) -> RunState:
        """Run the attempt under the claim, and return the run's state at its end."""
        loaded = summary.load(self.run)
        self.check(loaded.state.settings, self.options)  # another attempt may have come and gone
        ready = self._prepare(loaded.state.settings)
        self.given = self.given | {"on_end": ready.settings.on_end}  # for `_ended`
        needed = ready.settings.environment, ready.cwd
        if self.script.started_with != needed:  # as after a fetch from the mirror
            self.script.close()
            self.script = ScriptProcess(self.loop, self.view, Interpreter(*needed))
        self.run.upgrade(held.run_id)
        queue = schedulers.find_queue_manager().queue()
        joining.await_earlier_lenders(held, queue, claim.lease_s(), self.view.say)
        writer = RunWriter(held, loaded)
        self.run.begin_debug_log(held.attempt)
        log.info("The supervisor has claimed attempt %d.", held.attempt)
        inputs = self._begin(writer, ready, context, how)
        Driver(self.loop, writer, self.view, inputs, self.script, watchdog).run()
        return writer.state

    def _prepare(self, old: Settings | None) -> setup.Setup:
        """The attempt's setup, which is made anew only if the run's settings have changed.

        It is kept because making it reads all of a sweep's table.
        """
        if self._prepared is None or self._prepared_for != old:
            self._prepared = setup.prepare(self.run, old, self.given, self.options)
            self._prepared_for = old
        return self._prepared

    def _begin(
        self, writer: RunWriter, ready: setup.Setup, context: in_job.JobContext, how: policy.Resume
    ) -> DriverInputs:
        """Record the attempt's beginning, tell the user of it, and put the run in order."""
        run = self.run
        options = self.options
        say = self.view.say
        state = writer.state
        job = context.job
        number = writer.claim.attempt
        settings = ready.settings
        script = ready.script
        workers = len(ready.environments)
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
            ticket=context.ticket.number if context.ticket else None,
            automatic=context.automatic,
            other_job=others.job_id(),
            is_late=context.is_late,
            follows_study=True,
        )
        # `Began` is written twice, since no resume is possible without its settings. The empty
        # record keeps the copies apart, so that one damaged line end cannot spoil both.
        writer.record(began)
        writer.record(r.Sighted({}))
        writer.record(began)
        if options.rehearsal and options.rehearsal.debugs is not None:
            plan = policy.plan_to_debug(state, options.rehearsal.debugs)
        else:
            plan = policy.plan(state, how, recompute)
        say(sentences.opening(run, state, plan, options.join))
        for change in changes:
            say(f"Warning: {change}")
        self._point_out_idle_options(settings, is_in_slurm_job=job is not None)
        for record in [*plan.records, *map(r.Noted, changes)]:
            writer.record(record)
        writer.tidy()
        if script and not (run.sources / settings.script_name).exists():
            sources.keep(run, {settings.script_name: script.read_bytes()})
        if not (context.is_expected or context.takes_over) and run.stop_marker.exists():
            run.stop_marker.unlink(missing_ok=True)
        may_save = options.workers != 0  # a job with no workers is not worth submitting again
        if context.ticket and not may_save:  # `hpcrun submit` has saved the submission already
            JobFiles(run).forget_submission()
        warning_lead_s = in_job.record_submission(run, context, settings, say, may_save)
        if options.join:
            from hpcrun.operations import join_terms  # few attempts need it

            terms = join_terms.of_leader(run, settings, script, options)
            joining.JoiningFiles(run, number).invite(terms)
            settings = settings._replace(backend="dask")  # for this attempt alone
        cwd = os.path.abspath(ready.cwd)
        config = AttemptConfig(
            root=str(run.root),
            attempt=number,
            script=str(script or ""),
            # Outputs are named from the working directory, so they follow it if it has moved.
            settings=settings._replace(cwd=cwd),
            nonce=writer.claim.run_id,
            workers=workers,
            recompute=recompute,
            from_top=options.from_top,
            nodes=ready.nodes,
            rehearsal=options.rehearsal,
            run_began=state.attempts[0].epoch,
            cwd=cwd,
            takes_jobs=options.join,
        )
        return DriverInputs(config, options, plan.skipped, job, ready.environments, warning_lead_s)

    def _point_out_idle_options(self, settings: Settings, is_in_slurm_job: bool) -> None:
        """Tell the user of options that will have no effect, or may have none."""
        say = self.view.say
        if settings.timeout_s == 0:
            say("--timeout is 0, which means no limit.")
        if settings.memory_limit == 0:
            say("--memory-limit is 0, which means no limit.")
        if is_in_slurm_job:
            return
        if self.options.requeue and not (settings.requeue_with or self.options.workers == 0):
            say(
                "Warning: this is not a Slurm job, so --requeue does nothing. Under Slurm, add "
                "--sbatch 'OPTIONS'. Elsewhere, use --requeue-with COMMAND."
            )
        if self.given.get("requeue_with") and not (others.job_id() or self.options.walltime_s):
            say(
                "Warning: hpcrun does not know when this job ends, so it may not get to requeue "
                "it. Add --walltime."
            )

    def _ended(self, state: str, reason: str | None, text: str) -> None:
        """Say how the attempt has ended, and run `--on-end` unless it was suspended or crashed."""
        self.view.say(text)
        if state not in (State.SUSPENDED, State.CRASHED):
            run_on_end(self.given.get("on_end"), self.run, state, reason, text, self.view.say)


def _has_only_repeated_its_end(state: RunState) -> bool:
    """Whether the last attempt has replayed a run that had ended, as a late job does."""
    *earlier, last = state.attempts
    is_same_end = bool(earlier) and earlier[-1].state == last.state
    return is_same_end and not (last.progressed or last.errored)
