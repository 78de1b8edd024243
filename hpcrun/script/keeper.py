"""The process that the supervisor starts. It forks the script, then only waits.

When the script ends or the supervisor dies, even by SIGKILL, it kills everything that is left below it.
"""

import os
import socket
import sys

from hpcrun.ipc import handlers, lifeline, processes
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.messages import Exited, Forked
from hpcrun.script import launch


def main() -> None:
    own_line, line = (Channel(socket.socket(fileno=int(fd))) for fd in sys.argv[1:])
    processes.leave_signals_to_supervisor()
    handlers.accept_requests()
    processes.adopt_orphans()
    script = os.fork()
    if script == 0:
        processes.die_with_parent()
        own_line.close()
        launch.run(line)  # returns, so that the interpreter ends as it would without us
        return
    line.close()
    os.setpgid(0, 0)  # to outlive a SIGKILL for the whole group; the script stays, to keep the terminal
    own_line.send(Forked(script))
    own_line.flush()
    own_line.send(Exited(0, lifeline.keep(script, own_line.socket.fileno())))
    own_line.flush()
    os._exit(0)
