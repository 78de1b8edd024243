"""Kernels, C libraries and builds of Python that lack a call."""

import pytest

LARGE_ARRAYS = """
import numpy as np

def spoil(array):
    total = float(array.sum())
    array[:] = 0
    return total

print("RESULT", hpcrun.map(spoil, [np.ones(140_000)] * 3))
"""
NO_C_FUNCTIONS = "import hpcrun.system.libc; hpcrun.system.libc._library = lambda: None\n"
NO_SHARED_MEMORY = "import hpcrun.system.memory_files as files; files._SHARED_MEMORY = 'missing'\n"


@pytest.mark.parametrize(
    "lack", ["vars(os).pop('memfd_create', None)", NO_C_FUNCTIONS + NO_SHARED_MEMORY]
)
def test_each_evaluation_gets_its_own_large_array(lab, lack):
    lab.script(lack + LARGE_ARRAYS)
    assert lab.start("--workers", 1).ends(0).result == str([140_000.0] * 3)


LINUX_3_10 = """
import errno, fcntl

def refusing_packets(fd, command, argument=0, real=fcntl.fcntl):
    if command == fcntl.F_SETFL and argument & os.O_DIRECT:
        raise OSError(errno.EINVAL, "Invalid argument")
    return real(fd, command, argument)

def no_such_call(*args):
    raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.fcntl = refusing_packets
os.pidfd_open = no_such_call
"""
OLD_BUILD = (
    "import fcntl; vars(os).pop('pidfd_open', None); vars(fcntl).pop('F_SETPIPE_SZ', None)\n"
)
SANDBOX = """
def no_packets(flags, real=os.pipe2):
    return real(-1 if flags & os.O_DIRECT else flags)

os.pipe2 = no_packets
"""


@pytest.mark.parametrize("lack", [LINUX_3_10, OLD_BUILD], ids=["Linux 3.10", "an old build"])
def test_a_programs_two_streams_keep_their_order(lab, lack):
    program = "for n in $(seq 50); do echo loss=0; echo loss=$n >&2; done; exec >&- 2>&-; sleep 0.1"
    lab.script(
        lack + f"print('RESULT', hpcrun.map(hpcrun.Command(['sh', '-c', {program!r}]), [{{}}]))"
    )
    assert lab.start().ends(0).result == str([{"loss": 50}])
    logged = lab.hpcrun("logs", "run", 0).ends(0).out.splitlines()[1:]
    assert logged == [line for n in range(1, 51) for line in ("loss=0", f"loss={n}")]


def test_a_programs_output_is_read_whole_without_packet_pipes(lab):
    program = "seq 100000; echo loss=3"
    lab.script(
        SANDBOX + f"print('RESULT', hpcrun.map(hpcrun.Command(['sh', '-c', {program!r}]), [{{}}]))"
    )
    assert lab.start().ends(0).result == str([{"loss": 3}])
