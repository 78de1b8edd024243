"""Tracebacks as users should see them."""

import os
import traceback

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep


def users_traceback(error: BaseException) -> str:
    """The traceback without hpcrun's own frames, unless `HPCRUN_DEBUG` is set."""
    top = traceback.TracebackException.from_exception(error)
    chain = [] if os.environ.get("HPCRUN_DEBUG") else [top]
    for link in chain:  # which grows
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_OURS)]
        chain += filter(None, (link.__cause__, link.__context__))
    return "".join(top.format())


def one_line(error: BaseException) -> str:
    try:
        text = " ".join(str(error).split())
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text[:500]}" if text else type(error).__name__
