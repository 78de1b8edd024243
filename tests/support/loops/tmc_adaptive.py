"""TMC-Shapley, submit/wait(FIRST_COMPLETED); truncation depends on results so far."""

from concurrent.futures import FIRST_COMPLETED, wait

import hpcrun
import numpy as np
from witness import witness

X = np.random.normal(size=(12, 2))
y = X @ [1.0, -2.0] + np.random.normal(0, 0.5, 12)


def marginals(order, mean_so_far=None):
    out, before = np.zeros(12), -np.mean(y**2)
    for k in range(1, 13):
        A, b = X[order[:k]], y[order[:k]]
        now = -np.mean((X @ np.linalg.solve(A.T @ A + np.eye(2), A.T @ b) - y) ** 2)
        out[order[k - 1]], before = now - before, now
        if mean_so_far is not None and now > mean_so_far.sum() - np.mean(y**2):
            break
    witness(order.tolist(), 0.04)
    return out


values, n = np.zeros(12), 0
with hpcrun.Executor() as ex:
    pending = set()
    while n < 100:
        while len(pending) < 4:
            pending.add(
                ex.submit(marginals, np.random.permutation(12), values.copy() if n > 10 else None)
            )
        done, pending = wait(pending, return_when=FIRST_COMPLETED)
        for f in done:
            n += 1
            values += (f.result() - values) / n
print("RESULT", repr((n, values.tolist())))
