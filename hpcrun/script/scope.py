"""Which session a call belongs to: the supervised script's, or one that records nothing."""

import os
import sys
import threading

from hpcrun.model.errors import HpcrunError
from hpcrun.pickling.randomness import Scope
from hpcrun.script.history import History
from hpcrun.script.links import InlineLink
from hpcrun.script.needs import Needs
from hpcrun.script.session import Session
from hpcrun.script.stages import Stages
from hpcrun.worker import context

_stages: Stages | None = None
_pid = 0


def supervise(session: Session, randomness: Scope, from_top: bool) -> None:
    global _stages, _pid
    _stages, _pid = Stages(session, randomness, from_top), os.getpid()


def stages() -> Stages:
    global _stages, _pid
    if context.active:
        return _inline()  # a loop inside an evaluation is that evaluation's own work
    if threading.current_thread() is not threading.main_thread():
        raise HpcrunError(
            "hpcrun was called from another thread, where the order of calls could not be replayed. "
            "Make these calls from the main thread, or leave an adopted pool out with --adopt-only."
        )
    if _stages is None or _pid != os.getpid():
        print(
            "hpcrun: running in this process, with nothing recorded. "
            "To be able to stop and resume, use: hpcrun start SCRIPT --dir DIR",
            file=sys.stderr,
        )
        _stages, _pid = _inline(), os.getpid()
    return _stages


def is_script() -> bool:
    """Whether a call from here would be recorded."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    return _pid == os.getpid() and on_main_thread and not context.active and bool(_stages and _stages.randomness)


def session() -> Session:
    return stages().session


def _inline() -> Stages:
    link = InlineLink()
    return Stages(
        Session(link, History(), changes=None, recompute=False, needs=Needs(None, link)), None, from_top=False
    )
