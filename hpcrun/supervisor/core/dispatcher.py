"""Gives evaluations to workers, and follows each try to its end."""

import math
from collections import Counter
from signal import Signals

from hpcrun.ipc import batches
from hpcrun.ipc import messages as m
from hpcrun.ipc.wire import Item
from hpcrun.model.settings import Settings
from hpcrun.model.units import format_duration, format_size
from hpcrun.planning.planner import Pace
from hpcrun.supervisor.core.cluster import Cluster, Place, WorkingJob
from hpcrun.supervisor.core.evaluations import Evaluations
from hpcrun.supervisor.core.instructions import Instruct, ReadWorker, ToScript, ToWorker
from hpcrun.supervisor.core.phases import InFlight, Phase, Program
from hpcrun.supervisor.core.slots import Slots, WorkerSlot
from hpcrun.system.signals import describe_exit

_TRACEBACK_S = 0.2  # the time that a timed-out worker gets to say where it hung
_LOADING_S = 600.0  # the time allowed for a fresh worker's imports, outside its time-out
# A program gets at least this long after its stop signal, unless the cut comes sooner.
_LEAST_TIME_TO_SAVE_S = 30.0
_MOST_LOSSES = 3  # an evaluation that has lost so many workers counts as their cause
_SAME_LOSS_S = 5.0  # losses this close together count as one


class Dispatcher:
    """Joins `Evaluations` to `Slots`. It reads each job's deadline, and never calls `Attempt`."""

    def __init__(
        self,
        evaluations: Evaluations,
        cluster: Cluster,
        settings: Settings,
        instruct: Instruct,
    ) -> None:
        self.slots = Slots(instruct)
        self._evaluations = evaluations
        self._cluster = cluster
        self._planner = cluster.own.planner  # for what all jobs share
        self._settings = settings
        self._instruct = instruct
        self._log_sizes: Counter[int] = Counter()  # by slot
        self._questions = 0  # how many questions of tries have been passed on to the script
        # Whether the evaluations from before `mix_sizes` have yet to be given a need.
        self._awaits_needs = False

    @property
    def busy(self) -> bool:
        return len(self.slots.idle) < len(self.slots.taken) or bool(self._evaluations.held)

    def is_busy_in(self, job: WorkingJob) -> bool:
        idle = set(self.slots.idle)
        working = (slot for slot in self.slots.taken.values() if slot not in idle)
        return bool(job.attribution.held) or any(slot.place.job is job for slot in working)

    def is_stocked_for(self, seconds: float) -> bool:
        """Whether every worker has enough of a batch left to need no new work for that long."""
        for slot in self.slots.taken.values():
            if not slot.batched:
                return False
            each_s = self._planner.durations[slot.batched[0].kind].recent_s
            if len(slot.batched) * each_s < seconds:
                return False
        return bool(self.slots.taken)

    def set_slots(self, numbers: list[int]) -> None:
        """Take the backend's slots. With `--join` the `Leader` arranges them instead."""
        self.slots.numbers = self._cluster.home.numbers = numbers

    def mix_sizes(self) -> None:
        """Count in cores from here on. A slot is then only a process, with no CPUs of its own."""
        self._evaluations.usual_need = self._settings.need
        self._awaits_needs = True

    def start_work(self, now: float, round_trip_s: float) -> None:
        """Start evaluations for as long as there are free workers, and the planner offers any."""
        planner = self._planner
        if not (planner.has_waiting or self._awaits_needs):
            return
        call = self._evaluations.recorded_call
        if call and call.phase is Phase.WAITING and planner.should_start(call, now):
            stop_in_s = _stop_in_s(self._cluster.own, now)
            self._instruct(ToScript(self._evaluations.order(call, stop_in_s)))
            self._evaluations.delivered += 1
            self.start_in_script(call, now)
        if self._awaits_needs:
            if any(running.evaluation.need is None for running in planner.tries.values()):
                return  # such tries hold CPUs and GPUs that the allocator knows nothing of
            self._awaits_needs = False
            self._evaluations.give_needs()
        for place in self._cluster.places:
            self._fill(place, now, round_trip_s)

    def _fill(self, place: Place, now: float, round_trip_s: float) -> None:
        """Give waiting evaluations to the free slots of one place."""
        planner = place.job.planner
        while planner.has_waiting and self.slots.has_room(place):
            chosen = planner.choose(now, self.slots.full_pools(), place.allocator)
            if chosen is None:
                return
            slot = self.slots.take_free(chosen.pool, place, chosen.need)
            if slot is None:
                return
            self._send_work(slot, self._evaluations.by_id[chosen.id], now, round_trip_s)

    def start_in_script(self, call: InFlight, now: float) -> None:
        self._start(self.slots.take_script(self._cluster.home), call, now)

    def _send_work(
        self, slot: WorkerSlot, first: InFlight, now: float, round_trip_s: float
    ) -> None:
        """Start one evaluation, with a batch of others behind it if they are brief."""
        evaluations = self._evaluations
        first.grant = slot.grant = slot.place.allocator.take(first)
        stop_in_s = _stop_in_s(slot.place.job, now)
        order = evaluations.order(first, stop_in_s)
        self._start(slot, first, now)
        batch = []
        if self._planner.has_waiting and not self._settings.isolate:
            most = min(batches.MOST, slot.tries_left)
            batch = evaluations.batch_after(first, batches.PLANNED_S + round_trip_s, most)
        if not batch:
            self._instruct(ToWorker(slot.number, order))
            return
        slot.batched.extend(batch)
        slot.batch_until = now + batches.LONGEST_S
        orders = [order, *(evaluations.order(other, stop_in_s) for other in batch)]
        self._instruct(ToWorker(slot.number, m.Batch(orders, slot.batch_until)))

    def withdraw(self, evaluation: InFlight, now: float) -> None:
        """Take an evaluation out of the attempt, whatever its phase."""
        if evaluation.phase is Phase.HELD:
            self._evaluations.interrupt(evaluation, now)
        elif evaluation.phase in (Phase.RUNNING, Phase.BATCHED):
            for slot in self.slots.taken.values():
                if slot.running is evaluation or evaluation in slot.batched:
                    self._cut(slot, now)  # a batch cannot be changed, so its worker goes too
                    break
        self._evaluations.drop(evaluation)

    def end_with_worker(
        self, evaluation: InFlight, outcome: m.Returned | m.Paused, now: float
    ) -> None:
        """End a running try with an outcome that its attached processes have come to."""
        slot = next(slot for slot in self.slots.taken.values() if slot.running is evaluation)
        self._kill(slot)
        self._evaluations.end(self._take_running(slot), outcome, now)

    def close_pool(self, pool: int, now: float) -> None:
        for evaluation in [one for one in self._evaluations.by_id.values() if one.pool == pool]:
            self.withdraw(evaluation, now)
        self.slots.close_pool(pool)

    def cut_all(
        self, now: float, let_programs_save: bool = False, of_job: WorkingJob | None = None
    ) -> None:
        """Cut every running try, or those of one job.

        With `let_programs_save`, a try that runs a program is told to save and exit instead.
        """
        for slot in self.slots.taken.values():
            if of_job not in (None, slot.place.job):
                continue
            if slot.running and slot.running.program and let_programs_save:
                self._stop_program(slot, slot.running.program, now)
            elif slot.running:
                self._cut(slot, now)

    def credit_stall(self, seconds: float, now: float) -> None:
        """Leave out of each try's time-out the seconds for which the supervisor could not run.

        The tries either stood still too, or may have been waiting for the supervisor's answer.
        """
        for id, running in self._planner.tries.items():
            self._evaluations.by_id[id].stalled_s += min(seconds, now - running.started)

    def check_clocks(self, now: float) -> None:
        """Act on the holds, batches, time-outs and programs whose time has come."""
        for job in self._cluster.jobs:
            self._evaluations.release_held(job, now)
        self._evaluations.release_delayed(now)
        for slot in self.slots.taken.values():
            if slot.running:
                self._check_try(slot, slot.running, now)

    def _check_try(self, slot: WorkerSlot, evaluation: InFlight, now: float) -> None:
        """Act on one try's overdue batch, its time-out, or the time to stop its program."""
        if slot.batched and now > (slot.batch_until or 0):
            self._instruct(ReadWorker(slot.number))
        # A recorded call has no time-out, since killing it would end the whole script.
        timeout_s = None if slot.number == m.SCRIPT_SLOT else self._settings.timeout_s
        program = evaluation.program
        if timeout_s and now > self._timeout_starts_at(slot, evaluation) + timeout_s + _TRACEBACK_S:
            self._fail(slot, f"it ran for longer than --timeout {format_duration(timeout_s)}", now)
        elif program and now > program.kill_at:
            self._cut(slot, now)
        elif program and not evaluation.attached_savers:
            job = slot.place.job
            pause_at_once = job.pause_at_once and program.has_folder
            if job.planner.should_stop_program(evaluation.id, now, job.margin_s, pause_at_once):
                self._stop_program(slot, program, now)

    def _timeout_starts_at(self, slot: WorkerSlot, evaluation: InFlight) -> float:
        """When `--timeout` starts to count. It leaves out a fresh worker's imports, and stalls."""
        started = self._planner.tries[evaluation.id].started
        loaded_at = slot.loaded_at or started + _LOADING_S
        return max(started, loaded_at) + evaluation.stalled_s

    def on_read_all(self, number: int, as_of: float) -> None:
        """Take back the rest of a batch whose time had passed by `as_of`.

        All that the worker had sent by then has been handled, so it has started no more of the
        batch, and will not.
        """
        slot = self.slots.taken.get(number)
        if slot and as_of > (slot.batch_until or math.inf):
            self._take_back_batch(slot)

    def on_reply(self, reply: m.Reply) -> None:
        """Pass the script's reply on, unless the try that asked has been cut since."""
        for slot in self.slots.taken.values():
            if slot.running and slot.question == reply.number:
                slot.question = None
                self._instruct(ToWorker(slot.number, m.Answer(reply.answer)))

    def on_message(self, number: int, message: Item, now: float) -> None:
        slot = self.slots.taken.get(number)
        if slot is None:
            return
        match message:
            case m.Returned() | m.Raised() if slot.running:
                self._evaluations.end(self._take_running(slot), message, now)
                self._go_on(slot, now, isinstance(message, m.Returned) and message.left_processes)
            case m.Exited():
                self._on_exit(slot, message, now)
            case m.FunctionLoaded():
                slot.loaded_at = now
                slot.host = message.host
            case m.Printed():
                self._log_sizes[number] = message.log_size
            case m.Overdue():
                self._take_back_batch(slot)
            case m.Declined():
                self._on_declined(slot, message, now)
            # With nothing running, the try was cut and its worker spoke before it died.
            case _ if slot.running:
                self._on_message_of_try(slot, slot.running, message, now)

    def _on_message_of_try(
        self, slot: WorkerSlot, evaluation: InFlight, message: Item, now: float
    ) -> None:
        margin_s = slot.place.job.margin_s
        match message:
            case m.Paused():
                if message.folder_changed and message.saving_s is not None:
                    # A program can pause at any time, so it is worth starting if a save fits twice.
                    save_s = max(message.saving_s, margin_s)
                    self._planner.paces[evaluation.kind] = Pace(save_s, save_s)
                if message.left_processes:
                    self._await_end(slot)
                self._evaluations.end(self._take_running(slot), message, now)
                self._go_on(slot, now, message.left_processes)
            case m.Save():
                self._evaluations.save(evaluation, message, now)
                self._answer_whether_to_pause(slot, evaluation, message.took_s, now)
            case m.ShouldStop():
                self._answer_whether_to_pause(slot, evaluation, margin_s, now)
            case m.Ask():
                self._questions += 1
                slot.question = self._questions
                asked = m.Asked(evaluation.id, slot.question, message.question, message.is_recorded)
                self._instruct(ToScript(asked))
            case m.Echo():
                slot.question = None  # the process that asked the last question is gone
                self._instruct(ToWorker(slot.number, message))
            case m.AskMetrics():
                self._tell(slot, m.Answer(self._evaluations.attached_metrics(evaluation)))
            case m.Report(is_printed=True) if evaluation.has_attached_reporter:
                if message.waits:
                    self._tell(slot, m.Answer(None))
            case m.Report():
                reason_to_stop = self._evaluations.report(evaluation, message, now)
                if message.waits:
                    self._tell(slot, m.Answer(reason_to_stop))
            case m.RunsProgram():
                # A try may run several programs, and once it has been told to stop, it stays so.
                kill_at = evaluation.program.kill_at if evaluation.program else math.inf
                evaluation.program = Program(message.has_folder, kill_at)
            case m.Used():
                evaluation.cpu_s = message.cpu_s
                evaluation.peak_bytes = max(message.peak_bytes, evaluation.peak_bytes or 0)
            case m.MemorySample(size=size):
                evaluation.peak_bytes = max(size, evaluation.peak_bytes or 0)
                limit = self._settings.memory_limit
                if limit and size > limit:
                    why = f"it used {format_size(size)}, over --memory-limit {format_size(limit)}"
                    self._fail(slot, why, now, lacked_memory=True)

    def _on_declined(self, slot: WorkerSlot, declined: m.Declined, now: float) -> None:
        """The worker will not start the rest of its batch, so those evaluations wait again."""
        self._take_back_batch(slot)
        slot.batch_until = None
        if declined.late and not slot.killed:
            if slot.running:  # `_go_on` has recorded a start that the worker never made
                self._evaluations.unstart(self._take_running(slot), now)
                slot.tries_left += 1
            self.slots.idle.append(slot)

    def _on_exit(self, slot: WorkerSlot, exited: m.Exited, now: float) -> None:
        self._take_back_batch(slot)
        if slot.running and exited.lost:
            self._on_loss(self._take_running(slot), exited.code, now)
        elif slot.running:
            was_killed = exited.code == -Signals.SIGKILL
            self._on_death(self._take_running(slot), describe_exit(exited.code), now, was_killed)
        self._give_back(slot)  # only now is all that the worker started gone
        for evaluation in slot.awaited_by:
            self._evaluations.on_workers_end(evaluation)
        self.slots.on_exit(slot)

    def _on_loss(self, evaluation: InFlight, code: int, now: float) -> None:
        """Handle a worker that has gone for reasons that need not be its evaluation's."""
        # The slots of a dead node drop out one by one, and the evaluation may get several in turn.
        job = evaluation.place.job.number
        if code or now > evaluation.lost_at + _SAME_LOSS_S:
            evaluation.jobs_of_losses += (job,)
            evaluation.lost_at = now
        # Only the losses in this job count: one in another may have been that job's end.
        losses = evaluation.jobs_of_losses.count(job)
        if losses < _MOST_LOSSES:
            self._evaluations.interrupt(evaluation, now)
        else:
            how = describe_exit(code) if code else "was lost"
            self._on_death(evaluation, f"{how}, {losses} times over", now)

    def _on_death(
        self, evaluation: InFlight, how: str, now: float, lacked_memory: bool = False
    ) -> None:
        """End a try with an error that says how its worker died."""
        raised = m.Raised(
            f"its process {how}", "", None, m.Evidence.WORKER_DIED, lacked_memory=lacked_memory
        )
        self._evaluations.end(evaluation, raised, now)

    def _start(self, slot: WorkerSlot, evaluation: InFlight, now: float) -> None:
        slot.running = evaluation
        slot.question = None
        slot.tries_left -= 1
        log_offset = self._log_sizes[slot.number]
        self._evaluations.start(evaluation, now, slot.place, slot.number, log_offset)

    def _go_on(self, slot: WorkerSlot, now: float, left_processes: bool = False) -> None:
        """Decide what the worker does next, now that its try has ended by itself."""
        # CUDA reads its list of devices once, so a worker that has had GPUs cannot be given others.
        holds_gpus = slot.grant is not None and slot.grant.need.gpus > 0
        if slot.number == m.SCRIPT_SLOT:
            self.slots.release_script()
        elif left_processes or self._settings.isolate or not slot.tries_left or holds_gpus:
            self._kill(slot)
        elif slot.grant:
            self._give_back(slot)
            self.slots.idle.append(slot)
        elif slot.batched:
            self._start(slot, slot.batched.popleft(), now)
            if not slot.batched:
                slot.batch_until = None
        # If `batch_until` is still set, the batch was taken back, and the worker's
        # `Declined(late=True)` is on its way. The worker is not idle until that arrives, or the
        # message would be taken to decline its new work.
        elif slot.batch_until is None:
            self.slots.idle.append(slot)

    def _give_back(self, slot: WorkerSlot) -> None:
        """Return the slot's CPUs and GPUs to the allocator."""
        if slot.grant:
            slot.place.allocator.give_back(slot.grant)
            slot.grant = None

    def _answer_whether_to_pause(
        self, slot: WorkerSlot, evaluation: InFlight, save_s: float, now: float
    ) -> None:
        job = slot.place.job
        pause = job.planner.should_pause(evaluation.id, now, save_s, job.pause_at_once)
        self._tell(slot, m.Answer(pause))

    def _tell(self, slot: WorkerSlot, message: Item) -> None:
        is_script = slot.number == m.SCRIPT_SLOT
        self._instruct(ToScript(message) if is_script else ToWorker(slot.number, message))

    def _stop_program(self, slot: WorkerSlot, program: Program, now: float) -> None:
        """Tell a try's program to save and exit, once, and set the time at which it is killed."""
        job = slot.place.job
        job.has_stopped_a_program = True
        if program.kill_at == math.inf:
            program.kill_at = now + max(_LEAST_TIME_TO_SAVE_S, 10 * job.margin_s)
            if self._settings.stop_command and job.cut_at < math.inf:
                program.kill_at = job.cut_at  # a stop command acts only at the end of a step
            cut_at = min(program.kill_at, job.cut_at)
            self._tell(slot, m.StopProgram(cut_in_s=cut_at - now))

    def _cut(self, slot: WorkerSlot, now: float) -> None:
        self._kill(slot)
        self._evaluations.interrupt(self._take_running(slot), now)

    def _fail(self, slot: WorkerSlot, why: str, now: float, lacked_memory: bool = False) -> None:
        """Kill a try that has passed its limit of time or memory, and end it with an error."""
        self._kill(slot)
        # A try in a lender that has vanished seems to hang. With this evidence the error is held
        # until the lender has answered. Only the attempt's own job has the number 0.
        evidence = m.Evidence.WORKER_DIED if slot.place.job.number else None
        raised = m.Raised(why, "", None, evidence, lacked_memory=lacked_memory)
        self._evaluations.end(self._take_running(slot), raised, now)

    def _kill(self, slot: WorkerSlot) -> None:
        self._await_end(slot)
        self._take_back_batch(slot)
        self.slots.kill(slot)

    def _await_end(self, slot: WorkerSlot) -> None:
        """With `--join`, keep the worker's evaluations from starting again until it has exited.

        Otherwise another job could start them before the kill has reached this worker.
        """
        if self._cluster.takes_jobs and slot.number != m.SCRIPT_SLOT:
            slot.awaited_by += filter(None, [slot.running, *slot.batched])
            for evaluation in slot.awaited_by:
                evaluation.awaits_workers_end = True

    def _take_back_batch(self, slot: WorkerSlot) -> None:
        while slot.batched:
            self._evaluations.wait_again(slot.batched.popleft())

    def _take_running(self, slot: WorkerSlot) -> InFlight:
        """Take the running evaluation out of its slot, and note the host on which it ran."""
        evaluation = slot.running
        assert evaluation
        evaluation.host = slot.place.allocator.host_of(slot.grant) or slot.host
        slot.running = None
        return evaluation


def _stop_in_s(job: WorkingJob, now: float) -> float | None:
    """The time until a program in this job would be told to stop. None if there is no limit."""
    cut_at = job.planner.cut_at
    return None if cut_at == math.inf else cut_at - job.margin_s - now
