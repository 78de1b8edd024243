"""One call of a trainer, as a stage of the script, of an evaluation or of its ranks."""

import contextlib
import math
import numbers
import os
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hpcrun.api import calls, contexts, looping
from hpcrun.identity.fingerprint import fingerprint
from hpcrun.script import scope
from hpcrun.script.loops.sites import LoopRecord, Site
from hpcrun.store import files, trainer_files
from hpcrun.store.layout import RunDirectory
from hpcrun.system.process_state import process_state

# Has the trainer write its checkpoint into a folder, and gives the state to keep with that.
Save = Callable[[Path], dict[str, Any]]


def begin(name: str, ranks: int, settings: Mapping[str, Any]) -> "Training | None":
    """Open a stage for a trainer's call. None if the call is to run as it does without hpcrun.

    In a script, a later attempt warns if the plain values among `settings` have changed.
    """
    context = contexts.current()
    has_own_stage = context.stage if context else scope.is_script() and scope.stages().has_restored
    if has_own_stage:  # the user's own `restore` saves this work
        return None
    loops = looping.running_loops()
    if loops is None or loops:  # nothing can be saved here, or the user's own loop does it
        return None
    site = looping.new_site()
    if ranks > 1 and not (process_state.attached and process_state.attached.rank.size == ranks):
        site.warn(
            f"{name} starts its own ranks, which hpcrun cannot keep in step. So it saves nothing, "
            f"and starts over at every resume. Add --script-ranks {ranks}."
        )
        return None
    return Training(site, {"trainer": name} | plain_values(settings))


def plain_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: one for name, one in values.items() if type(one) in (bool, int, float, str)}


def fingerprint_of_batch(batch: Any) -> str | None:
    try:
        return fingerprint(batch)
    except Exception:  # some batches cannot be pickled
        return None


def report(metrics: Mapping[str, Any], **counters: int) -> None:
    """Report those of a trainer's metrics that are single numbers, with the `counters`."""
    scalars = {}
    for name, value in metrics.items():
        if isinstance(value, numbers.Real) or getattr(value, "shape", None) == ():
            scalars[name] = float(value)
    if scalars:
        calls.report(**(scalars | counters))


class Training:
    """Says when the trainer saves, and adds the random generators to what it has saved."""

    def __init__(self, site: Site, default: dict[str, Any]) -> None:
        assert process_state.run_root
        self.site = site
        self._run = RunDirectory(process_state.run_root)
        self._restored = site.open(default)
        # What `Save` gave for the checkpoint to go on from, if there is one.
        self.state = self._restored.state if self._restored else None
        self._schedule = site.new_schedule()
        self._has_saved = self._restored is not None
        self._first_step: tuple[int, float] | None = None  # in this attempt, with its time
        self._next_check_at = 0.0
        self._restored_files = self._new_folder(os.urandom(8).hex())

    def restored_files(self) -> Path:
        """A folder with the trainer's own checkpoint, which lasts until the first step."""
        assert self._restored
        trainer_files.link_into(self._restored_files, self._run, self._restored.stored)
        return self._restored_files

    def restore_generators(self) -> None:
        assert self._restored
        self.site.restore_generators_and_reports(self._restored.ours)
        self._schedule.items = self._restored.record["rehearsed_items"]

    def close(self) -> None:
        """Remove the folder of `restored_files`."""
        shutil.rmtree(self._restored_files, ignore_errors=True)

    def at_step(self, step: int, total: float, is_last_chance: bool, save: Save) -> None:
        """Save if a checkpoint is due, and raise `Suspended` if the training is to stop.

        Call this wherever the trainer could go on from. `is_last_chance` marks the last such step.
        A training that has any checkpoint saves there too, since a script that is resumed after the
        training goes on from that step.
        """
        now = time.monotonic()
        if self._first_step is None:
            self._first_step = step, now
            self.close()  # the trainer has read its restored files by now
        if (now < self._next_check_at and not is_last_chance) or not self.site.can_save():
            return
        schedule = self._schedule
        wants_save = schedule.is_save_due(now, math.inf) or (is_last_chance and self._has_saved)
        decision = schedule.decide([step], wants_save, now, math.inf)
        if decision.saves:
            self._note_time_left(step, total, now)
            self._save(step, save)
            schedule.count_save(now, time.monotonic())
        if decision.stops:
            self.site.suspend()
        self._next_check_at = schedule.next_check_at(time.monotonic())

    def _save(self, step: int, save: Save) -> None:
        rank = process_state.attached
        # All ranks write into one folder, whose files rank 0 stores and then removes.
        takes_files = rank is None or rank.rank.number == 0
        name = f"{rank.group}-{rank.era}-{step}" if rank else os.urandom(8).hex()
        folder = self._new_folder(name)
        record: LoopRecord = {
            "address": (),
            "done": step,
            "has_ended": False,
            "items": {},
            "in_place": {},
            "earlier": None,
            "rehearsed_items": self._schedule.items,
        }
        try:
            with files.writing(folder):
                folder.mkdir(files.FOLDER_MODE, exist_ok=True)
                state = save(folder) | {"step": step}
            self._has_saved = True
            self.site.save(state, record, folder)
        finally:
            if takes_files:
                with contextlib.suppress(OSError):
                    shutil.rmtree(folder)

    def _note_time_left(self, step: int, total: float, now: float) -> None:
        assert self._first_step
        first, began = self._first_step
        if first < step <= total < math.inf:
            self.site.note_time_left((now - began) / (step - first) * (total - step))

    def _new_folder(self, name: str) -> Path:
        return self._run.root / "checkpoints" / (files.TEMPORARY + name)
