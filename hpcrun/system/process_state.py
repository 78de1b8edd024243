"""The state that belongs to a process as a whole."""

from __future__ import annotations

import threading
from collections.abc import Callable
from signal import Signals
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakValueDictionary

if TYPE_CHECKING:
    from pathlib import Path

    from hpcrun.adopt.adoption import Adoption
    from hpcrun.adopt.optuna.trial import TrialTry
    from hpcrun.api.futures import Future
    from hpcrun.api.submitter import Submitter
    from hpcrun.backends.agent import Agent
    from hpcrun.identity.randomness import Scope
    from hpcrun.model.errors import StorageError
    from hpcrun.model.settings import Rehearsal
    from hpcrun.pickling.hooks import Reductions
    from hpcrun.pickling.rules import Rules
    from hpcrun.programs.run.process_tree import ProcessTree
    from hpcrun.script.checkpoints.stages import Stages
    from hpcrun.script.client.submissions import WorkerPool
    from hpcrun.script.loops.running import RunningLoop
    from hpcrun.script.recorded.calls import RecordedCalls
    from hpcrun.system.file_events import Listener, Listening
    from hpcrun.worker.attached.context import AttachedContext
    from hpcrun.worker.context import Context


class ProcessState:
    """What the user's calls, signal handlers and fork hooks must reach with no argument to say so.

    A fork begins with a copy of its parent's.
    """

    def __init__(self) -> None:
        # The run that this process belongs to.
        self.run_root: Path | None = None
        self.run_id = ""
        self.run_began = 0.0  # in epoch seconds
        self.rules: Rules | None = None
        # This hears of each failed write or read before that is raised. It is set in a process
        # where the user's code could catch the error.
        self.on_storage_failure: Callable[[StorageError], None] = lambda error: None

        # What the user's code is running as.
        self.evaluation: Context | None = None  # None in the script itself
        self.randomness: Scope | None = None
        self.trial: TrialTry | None = None  # under --adopt, the trial that an objective has got
        # The seeds that are hpcrun's and not the user's. None stands for a generator with no seed.
        self.seeds_of_ours: set[int | str | None] = {None}
        # The programs that are running, by their sessions. An evaluation may run several at once,
        # from threads, and each must leave the others' processes alone.
        self.programs: WeakValueDictionary[int, ProcessTree] = WeakValueDictionary()
        self.file_listeners: dict[Listener, Listening] = {}

        # Set once it runs the evaluation of `hpcrun debug`.
        self.debugged: Rehearsal | None = None

        # The worker or script that lets the processes which it starts attach, its slot, and the
        # owner to which those processes will belong (see `worker.offer`).
        self.offering_pid = 0
        self.offered_slot = 0
        self.offered_owner = ""
        # The process that has tried to attach, what came of that, and the evaluation it was in.
        self.attaching_pid = 0
        self.attached: AttachedContext | None = None
        self.evaluation_when_attached: Context | None = None
        self.script_log: Path | None = None  # the file that gets a copy of what this process prints

        # In a worker of Dask or Ray, the agent of each attempt that uses it.
        self.agents: dict[str, Agent] = {}

        # The script's side of an attempt, and the process that it belongs to.
        self.stages: Stages | None = None
        self.stages_pid = 0
        self.recorded_calls: RecordedCalls | None = None  # made at the first one
        self.loops: list[RunningLoop] = []  # those that the script is in, outermost first
        self.adoption: Adoption | None = None

        # The script's unsettled futures, by id. Under plain Python each settles as it is made.
        self.futures: dict[int, Future[Any]] = {}
        self.futures_with_callbacks: dict[int, Future[Any]] = {}
        # Set once something waits for futures that only the main thread can settle, and that have
        # no callbacks of their own: another thread, or a callback of Dask's.
        self.settles_in_waits = False
        # Each foreign future that has been in a wait with ours, and whether it was seen done.
        self.foreign_futures: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()
        # Chores that wait until no message is half sent.
        self.after_settling: list[Callable[[], None]] = []
        self.open_pools: WeakValueDictionary[WorkerPool, Submitter] = WeakValueDictionary()
        self.dropped_pools: list[WorkerPool] = []  # nothing refers to their submitters any more

        # The pickling that is under way.
        self.reductions: Reductions | None = None
        self.unchanged_span: object | None = None  # stands for the present `pieces.unchanged` block

        # Signals. The counts are inherited, so compare each with what it was earlier.
        self.stop_signals = 0  # how many hpcrun's own handler has received
        # How often the user's handlers of stop signals have run, and a callback before each run.
        self.handler_calls = 0
        self.on_handler_call: Callable[[Signals], None] = lambda number: None
        # Whether the user has set a handler of a stop signal, and a callback for each such setting.
        self.has_stop_handler = False
        self.on_handler_set: Callable[[], None] = lambda: None
        # Whether a handler of the user's has been run at the supervisor's request.
        self.has_run_requested_handler = False
        # Whether the fork that is under way is hpcrun's, and the signals that were blocked before.
        self.is_forking_ours = False
        self.mask_before_fork: set[int | Signals] = set()

        # Objects that `hpcrun check` keeps only so that the user's own get other addresses.
        self.address_gaps: list[object] = []

    def this_threads_randomness(self) -> Scope | None:
        """The scope from which this thread's generators get their seeds, if any.

        A thread or a fork of the user's has none, since its calls have no fixed order.
        """
        if threading.current_thread() is not threading.main_thread():
            return None
        return self.randomness


process_state = ProcessState()
