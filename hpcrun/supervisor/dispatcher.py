"""Gives evaluations to workers, and follows each try to its end."""

import math
from collections import Counter

from hpcrun.ipc import batches
from hpcrun.ipc import messages as m
from hpcrun.ipc.signals import describe_exit
from hpcrun.ipc.wire import Item
from hpcrun.model.settings import Settings
from hpcrun.model.units import format_duration, format_size
from hpcrun.planning.allocator import Allocator
from hpcrun.planning.drain import Pace, Planner
from hpcrun.supervisor.evaluations import Evaluations
from hpcrun.supervisor.instructions import Instruct, ReadWorker, ToScript, ToWorker
from hpcrun.supervisor.phases import InFlight, Phase, Program
from hpcrun.supervisor.slots import Slots, WorkerSlot
from hpcrun.supervisor.stopping import Stop

_TRACEBACK_S = 0.2  # for a worker that has timed out to say where it hung
_LOADING_S = 600.0  # for a fresh worker's imports, which are not its evaluation's time
_SAVING_S = 30.0  # the least that a program gets after its stop signal, time allowing
_MOST_LOSSES = 3
_SAME_LOSS_S = 5.0


class Dispatcher:
    """Joins `Evaluations` to `Slots`. It reads the attempt's `Stop`, and never calls the attempt."""

    def __init__(
        self, evaluations: Evaluations, planner: Planner, settings: Settings, stop: Stop, instruct: Instruct
    ) -> None:
        self.slots = Slots(instruct)
        self.has_stopped_a_program = False  # so the end is too near for anything new
        self._evaluations, self._planner, self._settings = evaluations, planner, settings
        self._stop, self._instruct = stop, instruct
        self._log_sizes: Counter[int] = Counter()  # by slot
        self._questions = 0  # passed on to the script
        self._awaits_needs = False  # some evaluations were submitted before sizes were mixed

    @property
    def busy(self) -> bool:
        return len(self.slots.idle) < len(self.slots.taken) or bool(self._evaluations.held)

    def is_stocked_for(self, seconds: float) -> bool:
        """Whether every worker has enough of a batch left to do without us for that long."""
        durations = self._planner.durations
        for slot in self.slots.taken.values():
            if not slot.batched or len(slot.batched) * durations[slot.batched[0].kind].recent_s < seconds:
                return False
        return bool(self.slots.taken)

    def mix_sizes(self, allocator: Allocator, most_at_once: int | None) -> None:
        """From here on a slot is only a process, and it is the allocator that says what fits."""
        self._planner.allocator, self._planner.workers, self._awaits_needs = allocator, allocator.cores, True
        self.slots.numbers = list(range(most_at_once or max(allocator.cores, len(self.slots.numbers))))

    def start_work(self, now: float, round_trip_s: float) -> None:
        planner, slots, evaluations = self._planner, self.slots, self._evaluations
        most = 0 if self._settings.isolate or planner.allocator else batches.MOST
        if self._awaits_needs:
            if any(running.evaluation.need is None for running in planner.tries.values()):
                return  # they hold CPUs and GPUs that the allocator knows nothing of
            self._awaits_needs = False
            evaluations.give_needs()
        while planner.has_waiting and slots.has_room and (chosen := planner.choose(now, slots.full_pools())):
            if (slot := slots.take_free(chosen.pool)) is None:
                return
            first = evaluations.by_id[chosen.id]
            if planner.allocator:
                first.grant = slot.grant = planner.allocator.take(first)
            order = evaluations.order(first)
            self._start(slot, first, now)
            if planner.has_waiting and (
                batch := evaluations.batch_after(first, batches.PLANNED_S + round_trip_s, min(most, slot.tries_left))
            ):
                slot.batched.extend(batch)
                slot.batch_until = now + batches.LONGEST_S
                self._instruct(
                    ToWorker(slot.number, m.Batch([order, *map(evaluations.order, batch)], slot.batch_until))
                )
            else:
                self._instruct(ToWorker(slot.number, order))

    def withdraw(self, evaluation: InFlight, now: float) -> None:
        """Take it out of the attempt, whatever its phase."""
        if evaluation.phase is Phase.HELD:
            self._evaluations.interrupt(evaluation, now)
        elif evaluation.phase in (Phase.RUNNING, Phase.BATCHED):  # a batch cannot be changed, so its worker goes
            holders = (s for s in self.slots.taken.values() if s.running is evaluation or evaluation in s.batched)
            self._cut(next(holders), now)
        self._evaluations.drop(evaluation)

    def close_pool(self, pool: int, now: float) -> None:
        for evaluation in [one for one in self._evaluations.by_id.values() if one.pool == pool]:
            self.withdraw(evaluation, now)
        self.slots.close_pool(pool)

    def cut_all(self, now: float, let_programs_save: bool = False) -> None:
        for slot in self.slots.taken.values():
            if slot.running and slot.running.program and let_programs_save:
                self._stop_program(slot, slot.running.program, now)
            elif slot.running:
                self._cut(slot, now)

    def excuse(self, seconds: float, now: float) -> None:
        """We have just been unable to run for that long. So were the tries, or they may have been waiting for us."""
        for id, running in self._planner.tries.items():
            self._evaluations.by_id[id].excused_s += min(seconds, now - running.started)

    def check_clocks(self, now: float) -> None:
        self._evaluations.release_held(now, self._stop)
        timeout_s = self._settings.timeout_s or math.inf
        for slot in self.slots.taken.values():
            if (evaluation := slot.running) is None:
                continue
            if slot.batched and now > (slot.batch_until or 0):
                self._instruct(ReadWorker(slot.number))
            started, program = self._planner.tries[evaluation.id].started, evaluation.program
            if (
                now
                > max(started, slot.loaded_at or started + _LOADING_S) + evaluation.excused_s + timeout_s + _TRACEBACK_S
            ):
                self._fail(slot, f"it ran for longer than --timeout {format_duration(timeout_s)}", now)
            elif program and now > program.kill_at:
                self._cut(slot, now)
            elif program and self._planner.should_stop_program(
                evaluation.id, now, self._stop.deadline.margin_s, self._stop.pause_at_once and program.has_folder
            ):
                self._stop_program(slot, program, now)

    def on_read_all(self, number: int, as_of: float) -> None:
        """The worker is in a slow evaluation, and will start no more of its batch."""
        if (slot := self.slots.taken.get(number)) and as_of > (slot.batch_until or math.inf):
            self._take_back_batch(slot)

    def on_reply(self, reply: m.Reply) -> None:
        """The try that asked may have been cut since, and its slot given to another."""
        for slot in self.slots.taken.values():
            if slot.running and slot.question == reply.number:
                slot.question = None
                self._instruct(ToWorker(slot.number, m.Answer(reply.answer)))

    def on_message(self, number: int, message: Item, now: float) -> None:
        if (slot := self.slots.taken.get(number)) is None:
            return
        match message:
            case m.Returned() | m.Raised() if slot.running:
                self._evaluations.end(self._take_running(slot), message, now)
                self._go_on(slot, now, isinstance(message, m.Returned) and message.left_processes)
            case m.Exited():
                self._on_exit(slot, message, now)
            case m.Loaded():
                slot.loaded_at = now
            case m.Printed():
                self._log_sizes[number] = message.log_size
            case m.Overdue():
                self._take_back_batch(slot)
            case m.Declined():
                self._on_declined(slot, message, now)
            case _ if slot.running:  # without one, the try was cut and its worker spoke before it died
                self._on_message_of_try(slot, slot.running, message, now)

    def _on_message_of_try(self, slot: WorkerSlot, evaluation: InFlight, message: Item, now: float) -> None:
        margin_s = self._stop.deadline.margin_s
        match message:
            case m.Paused():
                if message.folder_changed and message.saving_s is not None:
                    save_s = max(message.saving_s, margin_s)
                    self._planner.paces[evaluation.kind] = Pace(save_s, save_s)  # worth starting if a save fits twice
                if message.may_be_signal:  # if it is the job's, a try that began now would only be cut
                    self._evaluations.end(self._take_running(slot), message, now)
                else:
                    self._evaluations.interrupt(self._take_running(slot), now, message)
                self._go_on(slot, now, message.left_processes)
            case m.Save():
                self._evaluations.save(evaluation, message, now)
                self._answer_whether_to_pause(slot, evaluation, message.took_s, now)
            case m.ShouldStop():
                self._answer_whether_to_pause(slot, evaluation, margin_s, now)
            case m.Ask():
                slot.question = self._questions = self._questions + 1
                self._instruct(ToScript(m.Asked(evaluation.id, slot.question, message.question, message.is_recorded)))
            case m.Report():
                verdict = self._evaluations.report(evaluation, message, now)
                if message.waits:
                    self._instruct(ToWorker(slot.number, m.Answer(verdict)))
            case m.RunsProgram():  # a try may run several, and one that has been told to stop stays so
                evaluation.program = Program(message.has_folder, (evaluation.program or Program(False)).kill_at)
            case m.Used():
                evaluation.cpu_s = message.cpu_s
                evaluation.peak_bytes = max(message.peak_bytes, evaluation.peak_bytes or 0)
            case m.Holds(size=size):
                evaluation.peak_bytes = max(size, evaluation.peak_bytes or 0)
                if size > (limit := self._settings.memory_limit or math.inf):
                    self._fail(slot, f"it used {format_size(size)}, over --memory-limit {format_size(limit)}", now)

    def _on_declined(self, slot: WorkerSlot, declined: m.Declined, now: float) -> None:
        self._take_back_batch(slot)
        slot.batch_until = None
        if declined.late and not slot.killed:
            if slot.running:  # which we took to have started
                self._evaluations.interrupt(self._take_running(slot), now)
                slot.tries_left += 1
            self.slots.idle.append(slot)

    def _on_exit(self, slot: WorkerSlot, exited: m.Exited, now: float) -> None:
        self._take_back_batch(slot)
        if slot.running:
            evaluation = self._take_running(slot)
            # The seats of a dead node drop out one by one, and it may be handed to several of them in turn.
            if exited.lost and (exited.code or now > evaluation.lost_at + _SAME_LOSS_S):
                evaluation.losses, evaluation.lost_at = evaluation.losses + 1, now
            if exited.lost and evaluation.losses < _MOST_LOSSES:
                self._evaluations.interrupt(evaluation, now)
            else:
                how = "was lost" if exited.lost and not exited.code else describe_exit(exited.code)
                why = f"its process {how}" + f", {evaluation.losses} times over" * exited.lost
                self._evaluations.end(evaluation, m.Raised(why, "", None, may_be_signal=True), now)
        self._give_back(slot)  # only now is all that it started gone
        self.slots.on_exit(slot)

    def _start(self, slot: WorkerSlot, evaluation: InFlight, now: float) -> None:
        slot.running, slot.question = evaluation, None
        slot.tries_left -= 1
        self._evaluations.start(evaluation, now, slot.number, self._log_sizes[slot.number])

    def _go_on(self, slot: WorkerSlot, now: float, left_processes: bool = False) -> None:
        """A try has ended by itself."""
        # CUDA reads its list of devices once, so a worker that may have used its own cannot be given others.
        holds_gpus = slot.grant is not None and slot.grant.need.gpus > 0
        if left_processes or self._settings.isolate or not slot.tries_left or holds_gpus:
            self._kill(slot)
        elif slot.grant:
            self._give_back(slot)
            self.slots.idle.append(slot)
        elif slot.batched:
            self._start(slot, slot.batched.popleft(), now)
            if not slot.batched:
                slot.batch_until = None
        # If we have taken its batch back, the worker's `Declined(late=True)` is on its way. Given new work before
        # that arrives, the message would be taken to decline the new work.
        elif slot.batch_until is None:
            self.slots.idle.append(slot)

    def _give_back(self, slot: WorkerSlot) -> None:
        if slot.grant and self._planner.allocator:
            self._planner.allocator.give_back(slot.grant)
            slot.grant = None

    def _answer_whether_to_pause(self, slot: WorkerSlot, evaluation: InFlight, save_s: float, now: float) -> None:
        pause = self._planner.should_pause(evaluation.id, now, save_s, self._stop.pause_at_once)
        self._instruct(ToWorker(slot.number, m.Answer(pause)))

    def _stop_program(self, slot: WorkerSlot, program: Program, now: float) -> None:
        self.has_stopped_a_program = True
        if program.kill_at == math.inf:
            program.kill_at = now + max(_SAVING_S, 10 * self._stop.deadline.margin_s)
            self._instruct(ToWorker(slot.number, m.Stop()))

    def _cut(self, slot: WorkerSlot, now: float) -> None:
        self._kill(slot)
        self._evaluations.interrupt(self._take_running(slot), now)

    def _fail(self, slot: WorkerSlot, why: str, now: float) -> None:
        self._kill(slot)
        self._evaluations.end(self._take_running(slot), m.Raised(why, "", None, may_be_signal=False), now)

    def _kill(self, slot: WorkerSlot) -> None:
        self._take_back_batch(slot)
        self.slots.kill(slot)

    def _take_back_batch(self, slot: WorkerSlot) -> None:
        while slot.batched:
            self._evaluations.wait_again(slot.batched.popleft())

    @staticmethod
    def _take_running(slot: WorkerSlot) -> InFlight:
        evaluation, slot.running = slot.running, None
        assert evaluation
        return evaluation
