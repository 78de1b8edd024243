"""Which runtime a call belongs to: the supervised script's, or one that records nothing."""

import os
import sys
import threading
from typing import TYPE_CHECKING

from hpcrun.identity.randomness import Scope
from hpcrun.ipc.messages import Warn
from hpcrun.model.errors import HpcrunError
from hpcrun.script.checkpoints.stages import Stages
from hpcrun.script.runtime import Runtime
from hpcrun.system.process_state import process_state

if TYPE_CHECKING:
    from hpcrun.script.recorded.calls import RecordedCalls


def supervise(runtime: Runtime, randomness: Scope, from_top: bool) -> None:
    """Make `runtime` the one that this process's calls belong to, so that they are recorded."""
    process_state.stages = Stages(runtime, randomness, from_top)
    process_state.stages_pid = os.getpid()


def stages() -> Stages:
    """The `Stages`, and with it the runtime, that a call from here belongs to.

    Inside an evaluation and under plain Python it is one that records nothing. Outside an
    evaluation, a call from any thread but the main one is refused.
    """
    if process_state.evaluation:
        return _inline()  # a map or a pool inside an evaluation is that evaluation's own work
    if threading.current_thread() is not threading.main_thread():
        raise HpcrunError(
            "hpcrun was called from another thread, where the order of calls could not be "
            "replayed. Make these calls from the main thread, or leave an adopted pool out with "
            "--adopt-only."
        )
    if process_state.stages is None or process_state.stages_pid != os.getpid():
        print(
            "hpcrun: running in this process, with nothing recorded. "
            "To be able to stop and resume, use: hpcrun start SCRIPT --dir DIR",
            file=sys.stderr,
        )
        process_state.stages = _inline()
        process_state.stages_pid = os.getpid()
    return process_state.stages


def is_script() -> bool:
    """Whether a call from here would be recorded."""
    stages = process_state.stages
    if stages is None or stages.randomness is None or process_state.evaluation:
        return False
    is_main_thread = threading.current_thread() is threading.main_thread()
    return is_main_thread and process_state.stages_pid == os.getpid()


def runtime() -> Runtime:
    return stages().runtime


def recorded_calls() -> "RecordedCalls":
    """The script's `RecordedCalls`, made at first use. Call this only if `is_script()` is true."""
    if process_state.recorded_calls is None:
        from hpcrun.script.recorded.calls import RecordedCalls  # few attempts need it

        script = stages()
        config = script.runtime.config
        assert script.randomness and config
        process_state.recorded_calls = RecordedCalls(script.runtime, script.randomness, config)
    return process_state.recorded_calls


def warn_from_any_thread(text: str) -> None:
    """Give a warning that `status` keeps, if this is the supervised script's process."""
    if process_state.stages:
        process_state.stages.runtime.link.interject(Warn(text))


def say_why_not_recorded(if_on_other_thread: str) -> None:
    """Tell the user why a call is not recorded: it is on another thread, or under plain Python.

    This is for a call that is neither the script's nor an evaluation's, and goes on all the same.
    `if_on_other_thread` is the warning for the first case.
    """
    if threading.current_thread() is not threading.main_thread():
        warn_from_any_thread(if_on_other_thread)
    elif process_state.run_root is None:
        stages()  # this says once that nothing is recorded


def _inline() -> Stages:
    return Stages(Runtime.inline(), None, from_top=False)
