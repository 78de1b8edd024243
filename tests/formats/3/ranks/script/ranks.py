"""Ranks with a shared and an own state. The first attempt fails in the third step."""

import os

import numpy as np

import hpcrun

is_first = int("FIRST_ATTEMPT" in os.environ)
attempts, shared = hpcrun.restore(([], np.zeros(9000, "int64")))
while len(attempts) < 3:
    if is_first and len(attempts) == 2:
        hpcrun.checkpoint((attempts, shared))  # which waits until the one before it is whole
        raise SystemExit(1)
    attempts.append(is_first)
    shared[:] = 1
    hpcrun.checkpoint((attempts, shared))
os.write(1, f"{os.environ['RANK']} {attempts} {shared.sum()}\n".encode())
