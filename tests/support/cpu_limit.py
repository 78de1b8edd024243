"""A bound on CPU time, which a busy machine does not upset as it would one on the clock."""

import contextlib
import gc
import signal


class TooSlow(AssertionError):
    pass


@contextlib.contextmanager
def cpu_limit(seconds, what=""):
    """Raises `TooSlow` in the block once it has computed for that long, also in the middle of a match."""

    def interrupt(number, frame):
        raise TooSlow(f"over {seconds} s of CPU time: {what}")

    before = signal.signal(signal.SIGVTALRM, interrupt)
    gc.disable()  # a collection goes over all that earlier tests have imported, which takes long
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        gc.enable()
        signal.signal(signal.SIGVTALRM, before)
