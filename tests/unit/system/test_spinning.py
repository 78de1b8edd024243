"""Polling between close messages: when a process does it, and on which CPU."""

import os
import types

import pytest
from hpcrun.system import spinning, time_budget
from hpcrun.system.spinning import Spinner


class Machine:
    """A clock and CPUs, and a peer whose message comes after `answer_s`."""

    def __init__(self):
        self.now = 500.0
        self.allowed = {4, 5}
        self.cpu = 4
        self.yield_s = 10e-6
        self.yielded_s = 0.0

    def sched_yield(self):
        self.now += self.yield_s
        self.yielded_s += self.yield_s

    def sched_getaffinity(self, _):
        return set(self.allowed)

    def sched_setaffinity(self, _, cpus):
        if not cpus:
            raise OSError("Invalid argument")
        self.allowed = cpus
        if self.cpu not in cpus:
            self.cpu = min(cpus)

    def wait(self, spinner, answer_s, times=2, work_s=0.0):
        for _ in range(times):
            self.now += work_s
            comes_at = self.now + answer_s

            def poll(timeout, comes_at=comes_at):
                if timeout:
                    self.now = max(self.now, comes_at)
                return ["message"] if self.now >= comes_at else []

            assert spinner.wait(poll, 1.0) == ["message"]


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    clock = types.SimpleNamespace(monotonic=lambda: machine.now)
    monkeypatch.setattr(spinning, "time", clock)
    monkeypatch.setattr(time_budget, "time", clock)
    monkeypatch.setattr(spinning, "os", machine)
    monkeypatch.setattr(spinning, "libc", types.SimpleNamespace(call=lambda _: machine.cpu))
    return machine


def test_it_polls_only_after_a_brief_wait(machine):
    spinner = Spinner(wants_first_cpu=True)
    machine.wait(spinner, 0.01, times=100)
    assert machine.yielded_s == 0
    machine.wait(spinner, 0.0001)
    assert machine.yielded_s > 0


@pytest.mark.parametrize(
    ("allowed", "begins_on", "wants_first_cpu", "ends_on"),
    [({4, 5}, 4, False, 5), ({4, 5}, 5, True, 4), ({4}, 4, False, 4), ({4, 5, 6, 7}, 6, True, 6)],
)
def test_where_cpus_are_few_the_supervisor_gets_the_first(
    machine, allowed, begins_on, wants_first_cpu, ends_on
):
    machine.allowed = allowed
    machine.cpu = begins_on
    machine.wait(Spinner(wants_first_cpu), 0.0001)
    assert (machine.cpu, machine.allowed) == (ends_on, allowed)


def test_a_worker_with_long_evaluations_keeps_its_cpu(machine):
    machine.wait(Spinner(wants_first_cpu=False), 0.0001, times=10, work_s=0.002)
    assert machine.yielded_s > 0
    assert machine.cpu == 4


def test_a_thread_that_the_user_has_pinned_meanwhile_stays_pinned(machine):
    spinner = Spinner(wants_first_cpu=False)
    machine.wait(spinner, 0.0001)
    machine.sched_setaffinity(0, {4})
    machine.wait(spinner, 0.0001)
    assert (machine.cpu, machine.allowed) == (4, {4})


def test_on_a_busy_cpu_it_gives_little_time_away(machine):
    machine.yield_s = 0.003
    began = machine.now
    machine.wait(Spinner(wants_first_cpu=True), 0.0002, times=20_000)
    assert 0 < machine.yielded_s < 0.06 * (machine.now - began)


@pytest.mark.parametrize("wants_first_cpu", [False, True])
def test_a_real_thread_keeps_all_its_cpus(wants_first_cpu):
    before = os.sched_getaffinity(0)
    spinner = Spinner(wants_first_cpu)
    for _ in range(100):
        assert spinner.wait(lambda _: [os.sched_getaffinity(0)], 1.0) == [before]
