"""Kills of a run under --adopt."""

import signal


def kill_twice_and_finish(lab, *flags, every=10):
    """Returns the last attempt. The two before it had 1 and 3 workers."""
    lab.witness.write_text("")
    for workers in (1, 3):
        wanted = len(lab.lines()) + every
        command = lab.start("--adopt", "--resume", "AUTO", "--workers", workers, *flags)
        command.until(lambda: len(lab.lines()) >= wanted).signal(signal.SIGKILL).ends(-9)
        lab.assert_no_process()
    return lab.resume("--workers", 2).ends(0)
