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
