"""The thread that looks at the script's stack must leave the script as it is."""

import subprocess
import sys

# Collections are frequent and let the other thread run, as they do with JAX's callback.
RACE = """
import gc, sys, time
from hpcrun.system import sampling

class Finalized:
    def __del__(self):
        time.sleep(0)

def descend(depth):
    return descend(depth - 1) if depth else [[], [], Finalized()]

def leave_finalizers(depth):
    local = Finalized()
    return leave_finalizers(depth - 1) if depth else sum(number for number in range(3))

sampling._FIRST_PAUSE_S, sampling._PAUSE_SHARE = 1e-5, 0
sys.setswitchinterval(1e-5)
gc.callbacks.append(lambda *_: time.sleep(1e-4))
gc.set_threshold(20)
thresholds = gc.get_threshold()
depths = []
sampler = sampling.Sampler(lambda stack: depths.append(len(stack)))
while len(depths) < 1000:
    descend(300)
    leave_finalizers(3)
sampler.stop()
assert gc.get_threshold() == thresholds
"""


def test_a_script_whose_collections_run_python_code_is_not_crashed():
    ended = subprocess.run([sys.executable, "-c", RACE], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")


# Hooks that were registered earlier run later before a fork, and sooner after it in the child.
TWO_FORKS = """
import os, signal, threading
from hpcrun.system import sampling

def fork():
    if not (child := os.fork()):
        os._exit(0)
    print(os.waitpid(child, 0)[1], flush=True)

def let_another_thread_fork():
    if threading.current_thread() is threading.main_thread():
        other = threading.Thread(target=fork)
        other.start()
        other.join()

os.register_at_fork(before=let_another_thread_fork, after_in_child=lambda: signal.alarm(10))
sampler = sampling.Sampler(lambda stack: None)
fork()
sampler.stop()
"""


def test_a_child_does_not_wait_for_the_thread_that_another_fork_has_just_restarted():
    ended = subprocess.run([sys.executable, "-c", TWO_FORKS], capture_output=True, text=True)
    assert ended.stdout.split() == ["0", "0"], ended.stderr
