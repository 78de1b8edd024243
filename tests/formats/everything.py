"""Touches every part of the disk format. Its first attempt leaves a pause, an error and pending work."""

import dataclasses
import functools
import math
import os
import random
import signal
import time
import uuid
from concurrent.futures import as_completed

import numpy as np
import pandas as pd

import hpcrun

FIRST = os.environ.get("FIRST_ATTEMPT")
inherited = random.Random(1)
far = [*[None] * 2000, np.random.default_rng()]


@dataclasses.dataclass
class Point:
    x: float
    tags: frozenset = frozenset("ab")


def measure(candidate, shift):
    point, array, _ = candidate
    return point.x + array.sum() + shift["by"] + inherited.random() + random.random() + np.random.rand()


class Vertex:
    def __init__(self, n, others):
        self.n, self.near = n, set(others)
        for other in others:
            other.near.add(self)


def graph():
    vertices = []
    for n in range(4):
        vertices.append(Vertex(n, vertices))
    return vertices[0]


def train_in_loops():
    seen, field = [], np.zeros(2)
    for epoch in hpcrun.loop(range(2), seen=seen, field=field):
        for step in hpcrun.loop(range(3)):
            seen.append(random.random())
            field += step
            if FIRST and (epoch, step) == (1, 1):
                os.kill(int(FIRST), signal.SIGUSR1)
                time.sleep(1)  # for the stop to arrive
    return seen, field.tolist()


def train(n):
    if n == 2:
        return train_in_loops()
    epoch, path = hpcrun.restore((0, hpcrun.current().directory / "weights"))
    while epoch < 3:
        assert not (FIRST and (n, epoch) == (0, 1))
        with path.open("a") as file:
            print(random.random(), random.Random().random(), far[-1].spawn(1)[0].random(), nested(), file=file)
        hpcrun.report(loss=n)
        hpcrun.checkpoint((epoch := epoch + 1, path))
    return path.read_text()


@hpcrun.recorded
def draw(n):
    with open("draws.txt", "a") as file:
        print(n, file=file)
    return (random.random() + np.random.rand() + inherited.random()) / n


def nested():
    return hpcrun.map(lambda _: hpcrun.current().rng.random(), [0])


class Search(list):
    asked = 0

    def ask(self):
        self.asked += 1
        return random.random() + math.fsum(self) if self.asked <= 6 else None

    def tell(self, x, y):
        self.append(y)


def local_class():
    class Local:
        pass

    return Local


Local = local_class()
epoch, weight, _ = hpcrun.restore((0, 0.0, os.getpid()))  # a default that differs in each attempt
while epoch < 3:
    weight += random.random()
    hpcrun.checkpoint((epoch := epoch + 1, weight, None))
with hpcrun.Executor() as executor:
    total = sum(future.result() for future in as_completed([executor.submit(pow, 2, n) for n in range(3)]))
total += len(hpcrun.map(bytes, [70_000])[0]) + math.fsum(hpcrun.drive(Search, abs, ordered=True, in_flight=2))
try:
    total += draw(1) + draw(0)
except ZeroDivisionError:
    total += draw(2)
sums = {"draws": 0.0}
for _ in hpcrun.loop(range(2), sums=sums):
    for _ in hpcrun.loop("ab"):
        sums["draws"] += random.random()
total += sums["draws"]
odd = {"a": 2**70, "b": b"x", "frame": pd.DataFrame({"x": [1.5], "s": ["a"]}), "graph": graph()}
step, total, _ = hpcrun.restore((0, float(total), None))
while step < 4:
    candidate = Point(random.random()), np.random.rand(2), (uuid.uuid4(), Local(), odd)
    total += hpcrun.map(functools.partial(measure, shift={"by": step, "process": os.getpid()}), [candidate])[0]
    hpcrun.checkpoint((step := step + 1, total, (Local(), random.random, hpcrun.map)))
print("RESULT", round(total + weight, 9), hpcrun.map(train, [0, 9, 2, 3]))
