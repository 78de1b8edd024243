"""The command's entry, for `hpcrun` and for `python -m hpcrun`."""

import gc
import os
import signal
import sys


def main() -> None:
    gc.set_threshold(50_000)  # imports and waiting evaluations are many objects, and no garbage
    _open_closed_streams()
    # Until click runs, Ctrl-C would end in a traceback of whatever is being imported.
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    if on_ctrl_c is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from hpcrun.cli.main import main as commands

    signal.signal(signal.SIGINT, on_ctrl_c)
    commands(prog_name="hpcrun")


def _open_closed_streams() -> None:
    """Else the next file to be opened, such as the journal, would get all that is printed."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode)  # noqa: SIM115 - for good, and on the lowest free number
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)


if __name__ == "__main__":
    main()
