"""`--join`: lead the run if no attempt holds it, and else lend this job's workers to the leader."""

import os
import time
from dataclasses import replace

from hpcrun.ipc.joining import Leave, idle_s
from hpcrun.model.endings import Reason, State
from hpcrun.model.errors import EXIT_CODES, HpcrunError, RunHeld
from hpcrun.model.settings import Settings
from hpcrun.model.state import RunState
from hpcrun.model.units import format_duration
from hpcrun.operations import attempt_settings, join_terms, setup
from hpcrun.operations.holder import HolderWatch
from hpcrun.operations.request import AttemptRequest
from hpcrun.requeue import in_job, many_jobs, policy
from hpcrun.requeue.job_files import JobFiles
from hpcrun.requeue.jobs import Jobs
from hpcrun.store import claim, files, summary
from hpcrun.store.joining import JoiningFiles, Terms
from hpcrun.supervisor.driver.backend_setup import engine_request
from hpcrun.supervisor.driver.lending import LendingDriver
from hpcrun.views import sentences

_OFFERS_S = 1.5  # how long a job waits for the others' offers to lead
_TURN_S = 5.0  # how much longer it waits for each offer that is better than its own
_MOST_FAILED_CONNECTIONS = 3  # in a row, to one leader


class JoiningJob:
    """One job of a run that many work on. It leads at most once, and ends with that attempt."""

    def __init__(self, request: AttemptRequest) -> None:
        self._request = request
        self._run = request.run
        self._say = request.view.say
        self._context = request.identify()
        self._began = time.time() - request.loop.now()
        self._driver = LendingDriver(request.loop, self._run, request.options, self._context.job)
        self._has_had_leader = False
        self._settings: Settings | None = None  # those of the last leader that has accepted it
        self._holder = HolderWatch(self._run)

    def carry_out(self) -> int:
        """Lend to each leader in turn, until this job leads or ends. Returns the exit code."""
        request = self._request
        setup.check_directory(self._run, request.options)
        join_terms.check_can_join(attempt_settings.merge(None, request.given), request.options)
        if self._is_known():
            self._context = replace(self._context, is_expected=True)
        while True:
            if leader := self._holder.alive():
                if not self._work_for(leader):
                    return self._leave()
                continue
            state = summary.load(self._run).state if self._run.exists() else RunState()
            if ending := self._ending_that_binds_this_job(state):
                self._give_up_if_at_limit(state)
                return self._leave_ended_run(state, ending)
            if self._has_had_leader and self._is_ending():
                return self._leave()
            if self._has_had_leader and not self._wins_the_lead():
                continue
            try:
                held = request.take_claim(state.settings, self._context)
            except RunHeld:
                self._driver.wait()
                continue
            return self._lead(held)

    def _is_known(self) -> bool:
        """Whether the run has already noted this job as one of its jobs with workers."""
        job = self._context.job
        job_files = JobFiles(self._run)
        # Jobs without workers do not count, since it is a person who submits those.
        known = job_files.joining_jobs() - job_files.jobs_without_workers()
        return bool(job and known & {job.id, self._context.origin.tag})

    def _note_job(self) -> None:
        if job := self._context.job:
            has_workers = self._request.options.workers != 0
            JobFiles(self._run).add_joining_job(job.id, has_workers)

    def _lead(self, held: claim.Claim) -> int:
        """Make an attempt as the leader, and then requeue or cancel jobs as its ending requires."""
        request = self._request
        job = self._context.job
        is_late = self._has_had_leader and self._is_past_half_time()
        context = replace(self._context, takes_over=self._has_had_leader, is_late=is_late)
        if self._has_had_leader:
            request.begin_time_now()
        self._note_job()
        try:
            state = request.see_through(held, context)
        finally:
            files.discard(JoiningFiles(self._run, held.attempt).credentials)
        if state is None:
            many_jobs.cancel_waiting(self._run, self._say)
            return EXIT_CODES[State.FAILED]
        last = state.attempts[-1]
        assert last.state and state.settings
        if self._ending_of_run(state) is not None:
            self._give_up_if_at_limit(state)
            in_job.forget_restart(self._run, job)
            many_jobs.cancel_waiting(self._run, self._say)
        elif policy.ending_calls_for_requeue(last.state, last.reason):
            self._requeue(state.settings)
        return EXIT_CODES[last.state]

    def _work_for(self, leader: claim.ClaimOwner) -> bool:
        """Lend this job's workers to the leader, until the leader is gone or this job must end.

        Returns whether this job stays with the run.
        """
        if not leader.leads_jobs:
            raise RunHeld(
                f"{self._run} is in use by {leader}, which was started without --join. End it with "
                f"`hpcrun stop {self._run}`, and resume it with --join."
            )
        self._request.loop.catch_signals()
        self._has_had_leader = True
        driver = self._driver
        joining_files = JoiningFiles(self._run, leader.attempt)
        while not (terms := joining_files.terms()):
            driver.wait()
            if self._is_ending() or self._holder.alive() != leader:
                return not self._is_ending()
        settings = self._accept(terms, joining_files)
        options = self._request.options
        part = "waits to take over" if options.workers == 0 else "lends it its workers"
        self._say(f"{self._run} is led by {leader}. This job {part}.")
        request = engine_request(self._run, settings, options, leader.attempt)
        failed_connections = 0
        while failed_connections < _MOST_FAILED_CONNECTIONS:
            began = time.monotonic()
            driver.lend(leader.attempt, request, idle_s(), lambda: self._holder.alive() == leader)
            if self._is_ending():
                return False
            if self._holder.alive() != leader:
                return True
            failed_connections = 0 if driver.has_heard_leader else failed_connections + 1
            if not driver.has_heard_leader and time.monotonic() > began + idle_s():
                break
        log = self._run.log(leader.attempt, "dask-*")
        raise HpcrunError(
            f"This job cannot reach the leader on {leader.host}. See {log}. If the nodes share "
            "another network than their names lead to, set HPCRUN_INTERFACE in all jobs."
        )

    def _accept(self, terms: Terms, joining_files: JoiningFiles) -> Settings:
        """Check that this job can work on the leader's terms, and return the leader's settings.

        With its first leader, the job also records itself in the run.
        """
        request = self._request
        settings = join_terms.refuse_if_different(self._run, terms, request.given)
        is_first_leader = self._settings is None
        self._settings = settings
        setup.check_room_to_lend(settings, request.options)
        job = self._context.job
        status = self._driver.lender.job_status
        if job and status and is_first_leader:
            self._note_job()
            # The job of a leader with no workers is not worth submitting again. The run saves the
            # submission of the first job with workers in its place.
            stands_in = not terms.has_workers and request.options.workers != 0
            may_save = stands_in and joining_files.is_first_to("saves-its-job")
            status.warning_lead_s = in_job.record_submission(
                self._run, self._context, settings, self._say, may_save
            )
        return settings

    def _is_past_half_time(self) -> bool:
        return self._request.loop.now() > self._driver.lender.stop.deadline.limit / 2

    def _is_ending(self) -> bool:
        return self._driver.lender.is_ending(self._request.loop.now())

    def _wins_the_lead(self) -> bool:
        """Offer to lead, and wait for this job's turn. Jobs with more time left go first.

        Returns False if another job has taken over meanwhile, or this one is ending. If several
        jobs go on to try for the claim, only one gets it.
        """
        last = claim.last_owner(self._run)
        joining_files = JoiningFiles(self._run, last.attempt if last else 0)
        key = os.urandom(8).hex()
        left_s = self._driver.left_s
        joining_files.offer_to_lead(key, left_s)
        began = time.monotonic()
        while claim.last_owner(self._run) == last and not self._is_ending():
            rank = joining_files.better_offers(key, left_s)
            my_turn_at = began + _OFFERS_S + rank * _TURN_S
            if time.monotonic() > my_turn_at:
                return True
            self._driver.wait()
        return False

    def _ending_that_binds_this_job(self, state: RunState) -> str | None:
        """The state in which the run has ended, if this job must therefore end too.

        Returns None if the run has not ended, or a person has asked for this job since it did.
        """
        context = self._context
        if self._run.stop_marker.exists() and (context.is_expected or self._has_had_leader):
            return State.SUSPENDED
        if not state.attempts or (context.ticket and not self._has_had_leader):
            return None
        last = state.attempts[-1]
        submitted = context.origin.submitted
        asked_at = submitted + 1 if submitted else self._began  # Slurm rounds down to seconds
        is_from_before_the_end = (
            self._has_had_leader or context.is_expected or asked_at < last.epoch + last.seconds
        )
        return self._ending_of_run(state) if is_from_before_the_end else None

    def _ending_of_run(self, state: RunState) -> str | None:
        """The state in which the run stays until a person acts. None if a job should go on."""
        last = state.attempts[-1]
        if claim.storage_failed(self._run):
            return State.FAILED
        if not last.was_interrupted:
            return last.state
        if self._run.stop_marker.exists() or last.reason in (Reason.USER, Reason.SKIPPED):
            return State.SUSPENDED
        return State.SUSPENDED if Jobs(self._run).reason_to_give_up(state) else None

    def _give_up_if_at_limit(self, state: RunState) -> None:
        """Give the run up if it has reached a limit on requeueing, such as `--max-stalls`.

        Any job may be the first to see that, since the last leader may have been killed.
        """
        last = state.attempts[-1] if state.attempts else None
        if last is None or not last.was_interrupted:
            return
        jobs = Jobs(self._run)
        why = jobs.reason_to_give_up(state)
        if not why or jobs.left_alone or self._run.stop_marker.exists():
            return
        if JoiningFiles(self._run, last.number).is_first_to("gives-up"):
            jobs.give_up(why, state.settings and state.settings.on_end, self._say)
            many_jobs.cancel_waiting(self._run, self._say)

    def _leave_ended_run(self, state: RunState, ending: str) -> int:
        in_job.forget_restart(self._run, self._context.job)
        how = sentences.verdict(ending, None)
        step = sentences.next_step(self._run, state, ending)
        self._say(f"{self._run} {how}, so this job ends. {step}")
        return EXIT_CODES[ending]

    def _leave(self) -> int:
        """End this job, while the run goes on."""
        lender = self._driver.lender
        job = lender.job_status
        # After a signal, wait a moment for the scheduler to say why the job is ending.
        give_up_at = time.monotonic() + min(3.0, lender.stop.deadline.margin_s / 4)
        while job and lender.is_signalled and time.monotonic() < give_up_at:
            if not job.questions and job.ask_at > self._request.loop.now():
                break  # the scheduler has said what the signal meant
            self._driver.wait()
        if lender.leave is Leave.IDLE:
            in_job.forget_restart(self._run, self._context.job)
            self._say(f"This job has had nothing to do for {format_duration(idle_s())}, and ends.")
            return EXIT_CODES[State.SUSPENDED]
        if lender.leave is Leave.UNFIT and not self._is_past_half_time():
            # The job is not requeued, since it would fare no better the next time.
            in_job.forget_restart(self._run, self._context.job)
            self._say(
                "The evaluations that wait need more time or room than this job has. It ends."
            )
            return EXIT_CODES[State.SUSPENDED]
        reason = lender.reason
        self._say(f"This job leaves {self._run}: {sentences.REASONS[reason]}.")
        if policy.ending_calls_for_requeue(State.SUSPENDED, reason):
            self._requeue(self._settings or Settings())
        return EXIT_CODES[State.SUSPENDED]

    def _requeue(self, settings: Settings) -> None:
        job = self._context.job
        if job and self._request.options.requeue and not self._run.stop_marker.exists():
            many_jobs.requeue(self._run, job, settings, self._say)
