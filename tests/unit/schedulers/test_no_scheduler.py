"""A machine that has no scheduler's commands."""

from types import SimpleNamespace

import pytest
from hpcrun import schedulers
from hpcrun.model.errors import HpcrunError
from hpcrun.schedulers.base import SchedulerError
from hpcrun.schedulers.nested import NestedAllocation

BARE = {"PATH": "/nowhere"}


def test_it_does_not_say_that_a_runs_jobs_are_gone():
    queue = schedulers.find_queue_manager(BARE).queue()
    with pytest.raises(SchedulerError, match="not on the PATH"):
        queue.jobs()
    assert (queue.is_running("1", 0), queue.ending_of_forgotten("1")) == (None, None)


def test_a_submission_is_refused_with_what_to_do():
    with pytest.raises(HpcrunError, match="Submit from a machine that has them"):
        schedulers.find_queue_manager(BARE).parse_submission(["job.sbatch"])


def test_a_command_for_each_node_runs_here_as_it_is():
    launcher = schedulers.find_launcher(BARE)
    command, _ = launcher.launch_on_each_node(["worker"])
    assert (launcher.nodes(), command) == (1, ["worker"])


def test_it_is_in_no_job_and_can_do_nothing_to_one():
    launcher = schedulers.find_launcher(BARE)
    manager = schedulers.find_queue_manager(BARE)
    assert (launcher.is_in_job(), launcher.this_node()) == (False, (None, 0))
    assert (launcher.launch_ranks(None), launcher.launch_failure(b"")) == (None, None)
    assert (manager.this_job(), list(manager.signal_obstacles(None))) == (None, [])
    assert not manager.queue().is_suspended("1")
    for request in (lambda: manager.queue().cancel(["1"]), lambda: manager.requeue("1")):
        with pytest.raises(SchedulerError, match="not on the PATH"):
            request()


def test_as_the_outer_of_two_allocations_it_sets_no_end_and_keeps_the_environment(monkeypatch):
    monkeypatch.setenv("KEPT", "1")
    inner = SimpleNamespace(name="inner", planned_end=lambda: 60.0)
    nested = NestedAllocation(inner, schedulers.find_allocation(BARE))
    assert (nested.planned_end(), nested.environment_for_new_job()["KEPT"]) == (60.0, "1")
