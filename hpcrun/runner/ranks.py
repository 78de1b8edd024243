"""`--script-ranks`: the script's process launches the script on each node, as `torchrun` would."""

import os
import signal
import subprocess
import sys
import time

from hpcrun import schedulers
from hpcrun.ipc.messages import AttemptConfig
from hpcrun.model.errors import HpcrunError
from hpcrun.model.units import plural
from hpcrun.system import helpers, ports, process_table, processes, waiting
from hpcrun.system.signals import STOP_SIGNALS
from hpcrun.worker import launchers

_LAST_WORDS_S = 3.0  # once a rank has failed, the others get this long to say what they have seen


def check_spread(ranks: int) -> None:
    """Refuse a number of ranks that cannot be spread evenly over the job's nodes."""
    nodes = schedulers.find_launcher().nodes()
    if ranks % nodes and ranks > 1:
        raise HpcrunError(
            f"--script-ranks {ranks} cannot be spread evenly over this job's "
            f"{plural(nodes, 'node')}. Give a multiple of {nodes}."
        )


def launch(config: AttemptConfig) -> None:
    """Start the ranks and wait for them all. If any fails, end as the first to fail did."""
    launcher = schedulers.find_launcher()
    size = config.settings.script_ranks
    nodes = launcher.nodes() if size > 1 else 1
    command = helpers.python_running(__name__, size, nodes)  # this runs `main`, below
    environment = dict(os.environ)
    if nodes > 1:
        command, environment = launcher.launch_on_each_node(command)
    with ports.reserved() as port:
        environment |= launchers.variables_of_ranks(size, port, 0 if nodes > 1 else None)
        environment["TORCHELASTIC_RUN_ID"] = str(port)  # by which libraries know such a launch
        code = _wait(helpers.start(command, own_session=False, env=environment))
    if code < 0 or code > 128:  # a rank was killed, which is a crash and no error of the script's
        os.kill(os.getpid(), signal.SIGKILL)
    if code:
        raise SystemExit(code)


def _wait(launch: "subprocess.Popen[bytes]") -> int:
    """Wait for the launch to end, and return its exit code. Pass stop signals on meanwhile.

    Ranks that use no checkpoints of ours need the stop signal, to save by their own means.
    """

    def pass_on(number: int, frame: object) -> None:
        launchers.send_stop(process_table.descendants(os.getpid()), (), signal.Signals(number))

    for number in STOP_SIGNALS - {signal.SIGINT}:
        signal.signal(number, pass_on)
    return launch.wait()


def main() -> None:
    """On each node: start its ranks, and end them all if one fails."""
    size, nodes = map(int, sys.argv[1:3])
    _, node = schedulers.find_launcher().this_node() if nodes > 1 else (None, 0)
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # this process must last while its ranks stop
    ranks_here = size // nodes
    running = set()
    for local in range(ranks_here):
        numbers = {
            "RANK": node * ranks_here + local,
            "LOCAL_RANK": local,
            "GROUP_RANK": node,
            "LOCAL_WORLD_SIZE": ranks_here,
        }
        environment = os.environ | {name: str(number) for name, number in numbers.items()}
        command = helpers.python_running("hpcrun.runner.rank")
        running.add(helpers.start(command, own_session=False, env=environment))
    failure = 0
    while running and not failure:
        waiting.await_any_child()
        ended = {rank for rank in running if rank.poll() is not None}
        running -= ended
        failure = next((rank.returncode for rank in ended if rank.returncode), 0)
    give_up_at = time.monotonic() + _LAST_WORDS_S
    for rank in running:
        waiting.await_exit(rank, max(0.0, give_up_at - time.monotonic()))
        processes.kill_tree(rank.pid)
    if failure >= 128 + signal.NSIG:
        failure = 1  # `sys.exit(-1)` gives 255, which `launch` would take for a death by a signal
    sys.exit(128 - failure if failure < 0 else failure)  # as a shell reports a death by a signal
