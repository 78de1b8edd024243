"""Shared by the loops: each evaluation that runs to its end leaves a line in the file named by WITNESS."""

import math
import os
import time

import hpcrun


def witness(tag, pause):
    time.sleep(pause * (0.5 + os.urandom(1)[0] / 255))  # uneven, unrepeatable run times
    with open(os.environ.get("WITNESS", os.devnull), "a") as file:
        file.write(f"{hpcrun.current().id} {tag}\n")


def cost(x, shift=0.3):
    x = [float(value) for value in x]
    witness(x, 0.03)
    return sum((value - shift) ** 2 + 0.1 * math.cos(5 * value) for value in x)
