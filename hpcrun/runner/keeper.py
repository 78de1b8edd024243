"""The process that the supervisor starts. It forks the script, then only waits.

When the script ends or the supervisor dies, even by SIGKILL, it kills everything that is left below
it.
"""

import os
import socket
import sys

from hpcrun.ipc.channel import Channel
from hpcrun.ipc.messages import Exited, Forked
from hpcrun.runner import main_module
from hpcrun.system import handlers, lifeline, processes


def main() -> None:
    own_channel, scripts_channel = (Channel(socket.socket(fileno=int(fd))) for fd in sys.argv[1:])
    handlers.leave_signals_to_supervisor()
    handlers.outlive_limit_signals()
    handlers.accept_requests()
    processes.become_subreaper()
    script = os.fork()
    if script == 0:
        processes.die_with_parent()
        handlers.escape_limit_signals()
        own_channel.close()
        main_module.run(scripts_channel)
        return  # so that the interpreter ends as it would without us
    scripts_channel.close()
    # The keeper leaves the process group, since it must outlive a SIGKILL for the whole group. The
    # script stays in the group, and so has the terminal.
    os.setpgid(0, 0)
    own_channel.send(Forked(script))
    own_channel.flush()
    own_channel.send(Exited(0, lifeline.keep(script, own_channel.socket.fileno())))
    own_channel.flush()
    os._exit(0)
