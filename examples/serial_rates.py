"""A plain loop over settings. One line is hpcrun's."""

import random
import time

import hpcrun


def simulate(rate):
    time.sleep(0.1)  # stands for real work
    return sum(random.random() < rate for _ in range(1000))


random.seed(1)
rows = []
for rate in hpcrun.loop([n / 40 for n in range(40)], rows=rows):
    rows.append(simulate(rate))
print("RESULT", sum(rows))
