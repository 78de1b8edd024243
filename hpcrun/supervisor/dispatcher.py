"""Moves evaluations from the script to workers, and watches them while they run."""

import math
import socket
import time
from collections import Counter
from collections.abc import Callable

from hpcrun.backends.base import Backend, Hear
from hpcrun.ipc import messages as m
from hpcrun.ipc.signals import describe_exit
from hpcrun.ipc.wire import Item
from hpcrun.model import records as r
from hpcrun.model.errors import StorageError
from hpcrun.model.settings import Settings
from hpcrun.model.units import format_duration, format_size
from hpcrun.planning.drain import Pace, Planner
from hpcrun.store.run_writer import RunWriter
from hpcrun.supervisor.outcomes import Client, Outcomes
from hpcrun.supervisor.roster import Roster, Work, WorkerSlot

_TRACEBACK_S = 0.2  # for a worker that has timed out to say where it hung
_LOADING_S = 600.0  # for a fresh worker's imports, which are not its evaluation's time
_BATCH_S = 0.05  # after this long a worker starts no more of a batch
_SAVING_S = 30.0  # the least that a program gets after its stop signal, time allowing
_MOST_LOSSES = 3
_SAME_LOSS_S = 5.0


class Dispatcher:
    def __init__(
        self,
        client: Client,
        writer: RunWriter,
        planner: Planner,
        settings: Settings,
        skipped: frozenset[int],
        make_backend: Callable[[Hear], Backend],
    ) -> None:
        self.backend = make_backend(self._hear)
        self.skipped: set[int] = set()  # submitted, and left for a later attempt
        self._client, self._writer, self._state = client, writer, writer.state
        self._planner, self._settings, self._to_skip = planner, settings, skipped
        self._roster = Roster(self.backend)
        self._outcomes = Outcomes(client, writer, settings, self._enqueue)
        self._log_sizes: Counter[int] = Counter()

    @property
    def busy(self) -> bool:
        return len(self._roster.idle) < len(self._roster.workers) or bool(self._outcomes.held)

    def is_stocked_for(self, seconds: float) -> bool:
        """Whether every worker has enough of a batch left to do without us for that long."""
        durations = self._planner.durations
        for worker in self._roster.workers.values():
            if not worker.queued or len(worker.queued) * durations[worker.queued[0].kind].recent_s < seconds:
                return False
        return bool(self._roster.workers)

    def open_pool(self, message: m.OpenPool, nursery: Callable[[], socket.socket]) -> None:
        self._roster.open_pool(message.pool, message.limit)
        self.backend.open_pool(message, nursery)

    def close_pool(self, pool: int) -> None:
        for work in [work for work in self._outcomes.open.values() if work.pool == pool]:
            self._abort(work)
        self._roster.close_pool(pool)

    def submit(self, message: m.Submit) -> None:
        record = r.Submitted(*message.submitted)
        if message.new:
            self._writer.record(record)
        elif record.id in self._to_skip:
            self.skipped.add(record.id)
            return
        work = Work(record.id, record.function, record.cost, record.preview, message.pool)
        work.function, work.spread, work.candidate = message.function, message.spread, record.candidate
        work.holds_copy = message.holds_copy
        self._outcomes.open[work.id] = work
        self._enqueue(work)

    def cancel(self, ids: list[int], running: bool) -> list[int]:
        cancelled = []
        for id in ids:
            work = self._outcomes.open.get(id)
            if id in self.skipped or (work and (running or self._planner.withdraw(work))):
                self.skipped.discard(id)
                if work:
                    self._abort(work)
                self._writer.record(r.Cancelled(id, self._outcomes.time()))
                cancelled.append(id)
        return cancelled

    def cut_all(self, let_programs_save: bool = False) -> None:
        for worker in self._roster.workers.values():
            if worker.work and let_programs_save and worker.program is not None:
                self._stop_program(worker)
            elif worker.work:
                self._outcomes.interrupt(self._kill(worker))

    def start_work(self) -> None:
        planner, roster, now = self._planner, self._roster, self._client.now()
        while (
            planner.has_waiting
            and roster.has_room
            and isinstance(work := planner.choose(now, roster.full_pools()), Work)
        ):
            if (worker := roster.hire(work.pool)) is None:
                return
            self._start(worker, work, now)
            first = self._order(work, self._state.begun[work.id].tries)
            if not self._settings.isolate and (batch := planner.batch_after(work, self.backend.round_trip_s)):
                worker.queued.extend(task for task in batch if isinstance(task, Work))
                worker.batch_until = time.monotonic() + _BATCH_S
                rest = [self._order(task, 1) for task in worker.queued]
                self.backend.send(worker.slot, m.Batch([first, *rest], worker.batch_until))
            else:
                self.backend.send(worker.slot, first)

    def check_clocks(self) -> None:
        self._outcomes.release_held()
        now, timeout_s = self._client.now(), self._settings.timeout_s or math.inf
        for worker in list(self._roster.workers.values()):
            # One slow evaluation must not hold up its batch. The worker will not start the rest now.
            if worker.queued and time.monotonic() > (worker.batch_until or 0) and self.backend.hear_out(worker.slot):
                self._take_back_batch(worker)
            if not worker.work:
                continue
            started = self._planner.tries[worker.work.id].started
            if now > max(started, worker.loaded_at or started + _LOADING_S) + timeout_s + _TRACEBACK_S:
                self._fail(worker, f"it ran for longer than --timeout {format_duration(timeout_s)}")
            elif now > worker.stop_by:
                self._outcomes.interrupt(self._kill(worker))
            elif worker.program is not None and self._planner.should_stop_program(
                worker.work.id, now, self._client.margin_s(), self._client.hurry and worker.program
            ):
                self._stop_program(worker)

    def _enqueue(self, work: Work) -> None:
        if begun := self._state.begun.get(work.id):
            work.banked_s, work.at_least_s, work.begun = begun.banked_s, begun.at_least_s, True
        self._planner.add(work)

    def _start(self, worker: WorkerSlot, work: Work, now: float) -> None:
        worker.take(work)
        self._planner.start(work, now)
        self._writer.record(r.Started(work.id, r.stamp(now), worker.slot, self._log_sizes[worker.slot]))

    def _order(self, work: Work, tries: int) -> m.Evaluate:
        saves, metrics = [], None
        if work.begun:
            begun = self._state.begun[work.id]
            saves = [(save.stage, save.number, save.state) for save in begun.saves]
            metrics = None if begun.failed_last else begun.metrics
        folder = self._state.folder(work.id)
        return m.Evaluate(
            work.id, work.function, work.spread, work.holds_copy, work.candidate, tries, folder, saves, metrics
        )

    def _hear(self, slot: int, message: Item) -> None:
        if (worker := self._roster.workers.get(slot)) is None:
            return
        match message:
            case m.Returned() if worker.work:
                self._finish(worker, message)
            case m.Exited():
                self._bury(worker, message)
            case m.Loaded():
                worker.loaded_at = self._client.now()
            case m.Printed():
                self._log_sizes[slot] = message.log_size
            case m.Declined():
                self._take_back_batch(worker)
                worker.batch_until = None
                if message.late and not worker.dying:
                    if worker.work:  # which we took to have started
                        self._outcomes.interrupt(self._land(worker))
                    self._roster.idle.append(worker)
            case m.Notice():
                self._client.say(message.text)
            case m.Warn():
                self._client.warn(message.text)
            case m.StorageFailed():
                raise StorageError(message.text)
            case _ if worker.work:  # else it was cut, and spoke before it died
                self._hear_of_try(worker, worker.work, message)

    def _hear_of_try(self, worker: WorkerSlot, work: Work, message: Item) -> None:
        match message:
            case m.Raised():
                self._outcomes.end(worker, self._land(worker), message)
                self._move_on(worker)
            case m.Paused():
                self._pause(self._land(worker), message)
                self._move_on(worker)
            case m.Save():
                self._outcomes.save(work, message)
                self._offer_pause(worker, work, message.took_s)
            case m.ShouldStop():
                self._offer_pause(worker, work, self._client.margin_s())
            case m.Report():
                verdict = self._outcomes.report(worker, work.id, message)
                if message.waits:
                    self.backend.send(worker.slot, m.Answer(verdict))
            case m.RunsProgram():
                worker.program = message.has_folder
            case m.Used(cpu_s, size):
                worker.cpu_s, worker.peak_bytes = cpu_s, max(size, worker.peak_bytes or 0)
            case m.Holds(_, size):
                worker.peak_bytes = max(size, worker.peak_bytes or 0)
                if size > (limit := self._settings.memory_limit or math.inf):
                    self._fail(worker, f"it used {format_size(size)}, over --memory-limit {format_size(limit)}")

    def _offer_pause(self, worker: WorkerSlot, work: Work, save_s: float) -> None:
        pause = self._planner.should_pause(work.id, self._client.now(), save_s, self._client.hurry)
        self.backend.send(worker.slot, m.Answer(pause))

    def _stop_program(self, worker: WorkerSlot) -> None:
        self._planner.closed = True  # the end is too near for anything new
        if worker.stop_by == math.inf:
            worker.stop_by = self._client.now() + max(_SAVING_S, 10 * self._client.margin_s())
            self.backend.send(worker.slot, m.Stop())

    def _finish(self, worker: WorkerSlot, returned: m.Returned) -> None:
        self._outcomes.end(worker, self._land(worker, True, returned.stopped is not None), returned)
        if returned.left_processes:
            self._dismiss(worker)
        else:
            self._move_on(worker)

    def _pause(self, work: Work, paused: m.Paused) -> None:
        if paused.folder_changed and paused.saving_s is not None:
            save_s = max(paused.saving_s, self._client.margin_s())
            self._planner.paces[work.kind] = Pace(save_s, save_s)  # worth starting for as long as a save takes
        self._outcomes.interrupt(work, paused)

    def _move_on(self, worker: WorkerSlot) -> None:
        if self._settings.isolate:
            self._dismiss(worker)
        elif worker.queued:
            self._start(worker, worker.queued.popleft(), self._client.now())
            if not worker.queued:
                worker.batch_until = None
        elif not worker.batch_until:  # else its batch was taken back, and it is about to say that it knows
            self._roster.idle.append(worker)

    def _land(self, worker: WorkerSlot, finished: bool = False, stopped_early: bool = False) -> Work:
        work, worker.work = worker.work, None
        assert work
        self._planner.end(work.id, self._client.now(), finished, stopped_early)
        return work

    def _take_back_batch(self, worker: WorkerSlot) -> None:
        while worker.queued:
            if (work := worker.queued.popleft()).id in self._outcomes.open:
                self._enqueue(work)

    def _kill(self, worker: WorkerSlot) -> Work:
        self._dismiss(worker)
        return self._land(worker)

    def _dismiss(self, worker: WorkerSlot) -> None:
        self._take_back_batch(worker)
        self._roster.kill(worker)

    def _fail(self, worker: WorkerSlot, why: str) -> None:
        self._outcomes.end(worker, self._kill(worker), m.Raised(why, "", None, may_be_signal=False))

    def _abort(self, work: Work) -> None:
        del self._outcomes.open[work.id]
        if not self._planner.withdraw(work):
            for worker in self._roster.workers.values():
                if worker.work and (worker.work is work or work in worker.queued):
                    self._outcomes.interrupt(self._kill(worker))

    def _bury(self, worker: WorkerSlot, exited: m.Exited) -> None:
        self._take_back_batch(worker)
        if worker.work:
            work = self._land(worker)
            # The seats of a dead node drop out one by one, and it may be handed to several of them in turn.
            if exited.lost and (exited.code or self._client.now() > work.lost_at + _SAME_LOSS_S):
                work.losses, work.lost_at = work.losses + 1, self._client.now()
            if exited.lost and work.losses < _MOST_LOSSES:
                self._outcomes.interrupt(work)
            else:
                how = "was lost" if exited.lost and not exited.code else describe_exit(exited.code)
                why = f"its process {how}" + f", {work.losses} times over" * exited.lost
                self._outcomes.end(worker, work, m.Raised(why, "", None, may_be_signal=True))
        log = self._writer.run.log(self._writer.claim.attempt, worker.slot)
        self._log_sizes[worker.slot] = log.stat().st_size if log.exists() else 0
        self._roster.bury(worker)
