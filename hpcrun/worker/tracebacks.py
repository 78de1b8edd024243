"""Tracebacks as users should see them."""

import os
import traceback

from hpcrun import debug

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep


def users_traceback(error: BaseException) -> str:
    """The traceback without hpcrun's own frames, unless `HPCRUN_DEBUG` is set."""
    top = traceback.TracebackException.from_exception(error)
    chain = [] if debug.is_on() else [top]
    for link in chain:  # the chain grows as it is followed
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_OURS)]
        chain += filter(None, (link.__cause__, link.__context__))
    return "".join(top.format())


def one_line(error: BaseException) -> str:
    try:
        text = " ".join(str(error).split())
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text[:500]}" if text else type(error).__name__
