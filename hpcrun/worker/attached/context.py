"""An attached process's side of its talk with the supervisor."""

import contextlib
import functools
import os
import threading
import time
from pathlib import Path
from typing import Any, NoReturn

from hpcrun.identity.fingerprint import fingerprint
from hpcrun.identity.randomness import Scope
from hpcrun.ipc import attaching as a
from hpcrun.ipc import messages as m
from hpcrun.ipc.channel import Channel
from hpcrun.model.endings import State
from hpcrun.model.errors import EXIT_CODES, Damaged, EarlyStop, HpcrunError, StorageError
from hpcrun.model.facts import OWN_WORK_LEFT_S
from hpcrun.model.metrics import Metrics, StepCounter
from hpcrun.model.records import ScriptReported, Stored
from hpcrun.model.units import plural
from hpcrun.pickling import bytecode, pickles
from hpcrun.pickling.rules import Rules
from hpcrun.store import parts, trainer_files, values
from hpcrun.store.layout import RunDirectory
from hpcrun.system import processes
from hpcrun.system.process_state import process_state
from hpcrun.worker import evaluation, script_log
from hpcrun.worker.attached import defaults, identity, lifetime
from hpcrun.worker.connection import SupervisorConnection
from hpcrun.worker.context import Context
from hpcrun.worker.open_files import OpenFiles
from hpcrun.worker.supervised import Found, SupervisedContext

_SOUND = "sound"  # a rank's vote that its part of a checkpoint is undamaged


class AttachedContext(SupervisedContext):
    """The context of an attached process, which may be one of several ranks.

    It is like an evaluation's own, but it saves only where all ranks do, and only rank 0 reports.
    """

    def __init__(self, channel: Channel, welcome: a.Welcome, rank: identity.Rank) -> None:
        config = welcome.config
        settings = config.settings
        run = RunDirectory.at(config.root)
        open_files = OpenFiles(run.bookkeeping, [channel.socket.fileno()])
        writer = f"group{welcome.group}-rank{rank.number}"
        self._link = SupervisorConnection(channel, config, run, writer, open_files)
        order = m.Evaluate.first_try(welcome.evaluation or 0, folder="")
        scope = process_state.randomness or Scope(writer, settings.rules)
        super().__init__(order, self._link, scope, interrupts_itself=False)
        self.config = config
        self.rank = rank
        self.group = welcome.group
        self.is_of_script = welcome.evaluation is None
        self.lease: a.Position = []  # before this position, it need not ask whether to save
        self.era = 0  # counts its stages and `checkpoint` calls; each position begins with it
        self._welcome = welcome
        self._step_counter = StepCounter()
        self._position: a.Position = []  # where it last asked, and so where it saves if told to
        self._save_s = 0.0
        self._restores_generators = True
        self._working_folder = os.getcwd()
        self._variables = identity.own_variables()
        self._defaults: dict[int, bytes] = {}  # by stage, the outline of its first default
        process_state.run_root = run.root
        process_state.run_id = config.nonce
        process_state.run_began = config.run_began
        process_state.rules = Rules(settings.rules, tuple(settings.ignore))
        if self.is_of_script:
            script_log.keep(run.log(config.attempt, f"script-{writer}"))
        # A child that kept the socket open would hide this process's death from the supervisor.
        os.register_at_fork(after_in_child=channel.close)
        lifetime.die_with(channel.socket)
        lifetime.at_exit(self._leave)

    def open_stage(self, is_loop: bool = False) -> int:
        if not self.stages_opened:
            self._name = identity.name(self.config, self._working_folder)
            self._arguments = f"{self._name} {identity.other_arguments()}"
            lifetime.outlive_stop_signals(lambda: bool(self._link.ask(a.IsStopping())))
        self.era += 1
        return super().open_stage(is_loop)

    def read_checkpoint(self, stage: int, default: Any) -> Found | None:
        is_restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0"
        saves = self._link.request(a.OpenStage(stage, self._name, is_restart))
        assert isinstance(saves, a.Saves)
        found = next(filter(None, map(self._read_together, saves.checkpoints)), None)
        if found:
            self._warn_of_other_arguments(found)
        # Only `--script-ranks` seeds its ranks. Under another launcher, a default may well differ
        # in every attempt.
        if self.settings.script_ranks and self.rank.number == 0:
            self._follow_default(stage, default, found)
        return found

    def _warn_of_other_arguments(self, found: Found) -> None:
        if self.rank.number >= len(parts.parts_of(found.stored)):  # it has read another's part
            return
        variables = found.ours["variables"].items() ^ self._variables.items()
        changes = sorted({f"${name}" for name, _ in variables})
        if found.ours["arguments"] != self._arguments:
            changes.append("its arguments")
        if changes:
            self.warn(
                f"The process {self._name} goes on from a checkpoint that was saved with other "
                f"values of {', '.join(changes)}. If that is of another training, its result is "
                "wrong: give each an argument of its own, and start over."
            )

    def _follow_default(self, stage: int, default: Any, found: Found | None) -> None:
        """Remember the default that the stage first began with, and warn if this one differs."""
        if found and found.ours["default"]:
            self._defaults[stage] = found.ours["default"]
            if warning := defaults.warning(self._defaults[stage], default):
                self.warn(warning)
        else:
            self._defaults[stage] = defaults.outline_of(default)

    def read_pickle(self, stored: Stored) -> list[bytes]:
        """This rank's pickle, in its original blocks, so that ranks can share those again."""
        run = self._link.run
        index = parts.checked_index(run, self._own_part(stored))
        return [values.load(run, block) for block in index.blocks]

    def restore_generators_and_reports(self, ours: dict[str, Any]) -> None:
        if not self._restores_generators:
            ours = ours | {"randomness": {"generators": {}}}
        super().restore_generators_and_reports(ours)
        self._step_counter = StepCounter(*ours["steps"])

    def checkpoint(self, state: Any) -> None:
        Context.checkpoint(self, state)
        self.era += 1
        go = self.ask_at([self.era], [self.era, 0], wants_save=True)
        if go.saves:
            self.save(self.stage, state)
        if go.pauses:
            self.pause()

    def ask_at(self, position: a.Position, until: a.Position, wants_save: bool) -> a.Go:
        """Ask the supervisor whether to save at `position`, and for a lease up to `until`.

        If the answer says so, `save` must follow, and then perhaps `pause`.
        """
        if self.stopped:
            self.pause()
        if identity.rank_by_library() not in (identity.ALONE, self.rank):
            raise HpcrunError(
                "This process called hpcrun before it had become a rank, so the ranks' checkpoints "
                "would not be in step. Call init_process_group first."
            )
        go = self._link.request(a.AtStep(position, until, wants_save, self._save_s))
        assert isinstance(go, a.Go)
        self.lease = go.until
        self._position = position
        return go

    def save(self, stage: int, state: Any, extra: Any = None, folder: Path | None = None) -> Stored:
        """Save this rank's part. The files in `folder` are those of all ranks."""
        began = time.monotonic()
        ours = self._what_we_keep(extra)
        ours |= {"arguments": self._arguments, "steps": self._step_counter.as_saved()}
        ours |= {"default": self._defaults.get(stage), "variables": self._variables}
        self._saves += 1
        run = self._link.run
        path = self._link.writer.checkpoint_path(str(self._saves))
        dump = functools.partial(pickles.dump_checkpoint, state, ours)
        share_block = self._share_block if self.rank.size > 1 else None
        try:
            part = parts.write(run, path, dump, bytecode.THIS_PYTHON, share_block)
            if folder and self.rank.number == 0:
                part = trainer_files.added_to(part, run, folder)
        except StorageError as error:
            raise self._storage_failed(error) from None
        self._link.tell(a.PartSaved(stage, self._position, part))
        self._save_s = time.monotonic() - began
        return part

    def pause(self) -> NoReturn:
        self.stopped = True
        raise lifetime.Paused(EXIT_CODES[State.SUSPENDED])

    def report(self, metrics: Metrics) -> None:
        if self.rank.number != 0:
            return
        if self.is_of_script:
            self._reports += 1
            count = (self._restored_reports or 0) + self._reports
            self._link.tell(ScriptReported(self._step_counter.step_of(metrics, count), metrics))
            return
        try:
            super().report(metrics)
        except EarlyStop:
            self._end_evaluation()

    def note_time_left(self, seconds: float) -> None:
        if self.rank.number == 0 and (self.is_of_script or self.settings.single):
            self._link.tell(OWN_WORK_LEFT_S.record(seconds))

    def _share_block(self, digest: str, reference: Stored) -> Stored:
        """Where a block with this digest is stored: at `reference`, unless a rank had it first."""
        return str(self._link.ask(a.ShareBlock(digest, reference)))

    def _own_part(self, stored: Stored) -> Stored:
        """This rank's part of a checkpoint. If there are more ranks than parts, some share one."""
        of_ranks = parts.parts_of(stored)
        return of_ranks[self.rank.number % len(of_ranks)]

    def _read_together(self, stored: Stored) -> Found | None:
        """Read this rank's part of a checkpoint. All ranks get None if any of them finds damage."""
        run = self._link.run
        index = None
        try:
            index = parts.checked_index(run, self._own_part(stored))
            if self.rank.number == 0:
                values.check(run, " ".join(trainer_files.of(stored).values()))
        except Damaged as error:
            index = None
            self._link.tell(m.Notice(f"{error}, so the ranks go on from an earlier point."))
        except StorageError as error:
            raise self._storage_failed(error) from None
        if not self._link.ask(a.Vote(_SOUND if index else "")):
            return None
        assert index
        state, ours = self._load_part(index)
        found = Found(state, ours, stored)
        if len(parts.parts_of(stored)) != self.rank.size:
            self._check_other_size(found)
        return found

    def _load_part(self, index: parts.Index) -> Any:
        run = self._link.run
        if index.python != bytecode.THIS_PYTHON:
            with parts.open_pickle(run, index) as file:
                if bytecode.would_be_loaded(file.read()):
                    refusal = bytecode.refusal("The checkpoint", index.python)
                    raise HpcrunError(f"{refusal} Resume with Python {index.python}.")
        return pickles.load_checkpoint(parts.open_pickle(run, index))

    def _check_other_size(self, found: Found) -> None:
        """For a checkpoint of another number of ranks: raise unless they all had the same state.

        The present ranks share out the reading of the old parts, and compare fingerprints by a
        vote.
        """
        run = self._link.run
        old = parts.parts_of(found.stored)
        states = {_fingerprint(found.state)}
        for part in old[self.rank.number + self.rank.size :: self.rank.size]:
            states.add(_fingerprint(self._load_part(parts.checked_index(run, part))[0]))
        change = (
            f"The checkpoint was made by {plural(len(old), 'rank')}, and there "
            f"{'are' if self.rank.size > 1 else 'is'} now {self.rank.size}."
        )
        if not self._link.ask(a.Vote(states.pop() if len(states) == 1 else "")):
            refusal = f"{change} Each had a state of its own, so resume with {len(old)}."
            self.warn(refusal)
            raise HpcrunError(refusal)
        self._restores_generators = self.rank.number < len(old)
        self.warn(f"{change} All had one state, so it goes on, but to another answer.")

    def _end_evaluation(self) -> NoReturn:
        """Send the result of an evaluation that a stop rule has ended, and wait to be killed.

        The supervisor kills the try, since no result could come through a launcher.
        """
        result: Any = self.metrics
        if not self._welcome.is_of_program:
            result = self.metrics.get(self.settings.metric or "", self.metrics)
        processes.flush_output()
        returned = evaluation.returned(result, self._link.writer)
        self._link.tell(returned._replace(stopped=self.stop_reason))
        threading.Event().wait()
        raise AssertionError

    def _leave(self, has_failed: bool) -> None:
        """At exit, flush all output, tell the supervisor, and wait for its answer."""
        if self._link.channel.ended:
            return
        self.send_last_report()
        self._link.open_files.flush()
        processes.flush_output()
        reports = (self._restored_reports or 0) + self._reports if self.rank.number == 0 else 0
        self._link.channel.send(a.Leaving(reports, has_failed))
        self._link.channel.flush()
        # PyTorch has its ranks get SIGINT when their launcher is killed.
        with contextlib.suppress(KeyboardInterrupt):
            self._link.channel.receive()


def _fingerprint(state: Any) -> str:
    """The state's fingerprint. It is empty if there is none, which makes the ranks' vote fail."""
    try:
        return fingerprint(state)
    except Exception:  # as for a sharded tensor, which differs among ranks anyway
        return ""
