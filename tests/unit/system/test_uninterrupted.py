"""The user's signal handlers wait while hpcrun must not be interrupted."""

import signal

import pytest
from hpcrun.system.uninterrupted import run_handler, uninterrupted


def test_handlers_wait_for_the_outermost_function_and_all_run_even_if_one_raises():
    events = []

    @uninterrupted
    def inner():
        run_handler(signal.SIGALRM, lambda: 1 / 0)
        for _ in range(2):
            run_handler(signal.SIGTERM, lambda: events.append("handled"))

    @uninterrupted
    def outer():
        inner()
        events.append("returned")

    with pytest.raises(ZeroDivisionError):
        outer()
    run_handler(signal.SIGTERM, lambda: events.append("at once"))
    assert events == ["returned", "handled", "at once"]
