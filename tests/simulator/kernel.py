"""A virtual clock, and processes that are generators."""

import heapq
import itertools
import math
from collections import deque


class Clock:
    def __init__(self):
        self.now = 0.0
        self._due = []
        self._order = (
            itertools.count()
        )  # what is due at the same time happens in the order that it was planned

    def at(self, time, action):
        if time < math.inf:
            heapq.heappush(self._due, (max(time, self.now), next(self._order), action))

    def after(self, seconds, action):
        self.at(self.now + seconds, action)

    def advance(self):
        self.now, _, action = heapq.heappop(self._due)
        action()


class Process:
    """`live` is a generator that yields the time at which it wants to go on. Mail wakes it sooner."""

    def __init__(self, clock):
        self.clock = clock
        self.alive = True
        self.inbox = deque()
        self._turn = 0
        self._life = self.live()
        clock.after(0, self.wake)

    def wake(self):
        if self.alive:
            self._turn = turn = self._turn + 1
            self.clock.at(next(self._life, math.inf), lambda: turn == self._turn and self.wake())

    def deliver(self, message):
        self.inbox.append(message)
        self.wake()

    def sleep(self, seconds):
        end = self.clock.now + seconds
        while self.clock.now < end:
            yield end

    def receive(self, until=math.inf):
        while not self.inbox and self.clock.now < until:
            yield until
        return self.inbox.popleft() if self.inbox else None
