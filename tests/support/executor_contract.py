"""What a `concurrent.futures` executor must do. Run as a script, on the executor named by its argument."""

import concurrent.futures as cf
import functools
import os
import sys
import tempfile
import time
from pathlib import Path

import hpcrun
import pytest

Executor = {"hpcrun": hpcrun.Executor, "standard": cf.ProcessPoolExecutor}[sys.argv[1]]


def gate():
    return Path(tempfile.mkdtemp(dir=os.environ["LAB"])) / "open"


def pass_gate(path, value=None):
    path.with_name("reached").touch()
    while not path.exists():
        time.sleep(0.005)
    return value


def pid_after_nap(_):
    time.sleep(0.02)
    return os.getpid()


def check_results_and_arguments(executor):
    assert executor.submit(pow, 2, 5).result() == 32
    assert executor.submit(int, "11", base=2).result() == 3
    assert executor.submit(functools.partial(max, 4), 3).result() == 4
    assert executor.submit(dict).result() == {}
    assert list(executor.map(pow, [2, 3], [3, 2], chunksize=2)) == [8, 9]


def check_exceptions(executor):
    future = executor.submit(divmod, 1, 0)
    assert isinstance(future, cf.Future)
    assert isinstance(future.exception(), ZeroDivisionError)
    with pytest.raises(ZeroDivisionError):
        future.result()
    assert executor.submit(abs, -1).exception() is None


def check_timeouts_and_polling(executor):
    future = executor.submit(pass_gate, path := gate(), "through")
    for call in (
        future.result,
        future.exception,
        lambda timeout: next(cf.as_completed([future], timeout)),
    ):
        with pytest.raises(cf.TimeoutError):
            call(timeout=0.05)
    assert cf.wait([future], timeout=0.05) == (set(), {future})
    while not future.running():
        time.sleep(0.005)
    assert not future.done()
    assert not future.cancel()
    path.touch()
    while not future.done():
        time.sleep(0.005)
    assert (future.result(0), future.running(), future.cancelled()) == ("through", False, False)


def check_wait_and_as_completed(executor):
    slow, quick = executor.submit(pass_gate, path := gate()), executor.submit(abs, 1)
    assert cf.wait([slow, quick, quick], return_when=cf.FIRST_COMPLETED) == ({quick}, {slow})
    bad = executor.submit(divmod, 1, 0)
    assert cf.wait([slow, quick, bad], return_when=cf.FIRST_EXCEPTION) == ({quick, bad}, {slow})
    landing = cf.as_completed([slow, quick])
    assert next(landing) is quick
    path.touch()
    assert list(landing) == [slow]
    assert cf.wait([]) == (set(), set())


def check_callbacks(executor):
    seen = []
    future = executor.submit(abs, -2)
    future.add_done_callback(lambda done: seen.append(done.result()))
    executor.shutdown()
    future.add_done_callback(lambda done: seen.append("late"))
    assert seen == [2, "late"]


def check_cancelling(executor):
    path = gate()
    futures = [executor.submit(pass_gate, path) for _ in range(12)]
    while not futures[0].running():
        time.sleep(0.005)
    assert (futures[-1].cancel(), futures[-1].cancelled(), futures[-1].done()) == (True, True, True)
    with pytest.raises(cf.CancelledError):
        futures[-1].result()
    executor.shutdown(wait=False, cancel_futures=True)
    while not futures[-2].cancelled():
        time.sleep(0.005)
    path.touch()
    assert futures[0].result() is None
    with pytest.raises(RuntimeError):
        executor.submit(abs, 1)


def check_the_other_arguments(_):
    with Executor(
        1,
        None,
        os.chdir,
        ["/"],
        **{"max_tasks_per_child": 2} if sys.version_info >= (3, 11) else {},
    ) as new:
        assert new.submit(os.getcwd).result() == "/"
        assert new.submit(os.getpid).result() != new.submit(
            os.getpid
        ).result() or sys.version_info < (3, 11)


def check_the_limit_on_processes(executor):
    assert len(set(executor.map(pid_after_nap, range(30)))) <= 2
    with pytest.raises(ValueError, match="max_workers"):
        Executor(0)


if __name__ == "__main__":
    checks = [check for name, check in list(globals().items()) if name.startswith("check_")]
    for check in checks:
        with Executor(2) as executor:
            check(executor)
    print("RESULT", len(checks))
