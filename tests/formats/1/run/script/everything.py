"""Touches every part of the disk format. Its first attempt leaves a pause, an error and pending work."""

import dataclasses
import functools
import os
import random
import signal
import uuid
from concurrent.futures import as_completed

import numpy as np

import hpcrun

FIRST = os.environ.get("FIRST_ATTEMPT")
inherited = random.Random(1)


@dataclasses.dataclass
class Point:
    x: float
    tags: frozenset = frozenset("ab")


def measure(candidate, shift):
    point, array, _ = candidate
    return point.x + array.sum() + shift + inherited.random() + random.random() + np.random.rand()


def train(n):
    epoch, path = hpcrun.restore((0, hpcrun.current().directory / "weights"))
    while epoch < 3:
        assert not (FIRST and (n, epoch) == (0, 1))
        with path.open("a") as file:
            print(random.random(), random.Random().random(), file=file)
        hpcrun.report(loss=n)
        if FIRST and (n, epoch) == (2, 1):
            os.kill(int(FIRST), signal.SIGUSR1)
        hpcrun.checkpoint((epoch := epoch + 1, path))
    return path.read_text()


class Search(list):
    asked = 0

    def ask(self):
        self.asked += 1
        return random.random() + sum(self) if self.asked <= 6 else None

    def tell(self, x, y):
        self.append(y)


def local_class():
    class Local:
        pass

    return Local


Local = local_class()
with hpcrun.Executor() as executor:
    total = sum(future.result() for future in as_completed([executor.submit(pow, 2, n) for n in range(3)]))
total += len(hpcrun.map(bytes, [70_000])[0]) + sum(hpcrun.drive(Search, abs, ordered=True, in_flight=2))
step, total, _ = hpcrun.restore((0, float(total), None))
while step < 4:
    candidate = Point(random.random()), np.random.rand(2), (uuid.uuid4(), Local(), {"a": 2**70, "b": b"x"})
    total += hpcrun.map(functools.partial(measure, shift=step), [candidate])[0]
    hpcrun.checkpoint((step := step + 1, total, (Local(), random.random, hpcrun.map)))
print("RESULT", round(total, 9), hpcrun.map(train, [0, 9, 2, 3]))
