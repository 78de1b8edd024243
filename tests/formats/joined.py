"""What the kept run of two jobs was made from. Its last evaluations wait while HOLD is set."""

import os
import random
import time

import hpcrun


def work(x):
    while x >= 4 and os.environ.get("HOLD"):
        time.sleep(0.1)
    return x + random.random()


print("RESULT", hpcrun.map(work, range(8)))
