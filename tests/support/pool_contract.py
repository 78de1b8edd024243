"""What a `multiprocessing.Pool` must do. Run as a script, on the pool named by its argument."""

import functools
import itertools
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import hpcrun
import pytest

Pool = {"hpcrun": hpcrun.Pool, "standard": multiprocessing.Pool}[sys.argv[1]]
OFFSET = 0


class Refused(Exception):
    pass


def picky(n):
    if n == 2:
        raise Refused(n)
    return n


def gate():
    return Path(tempfile.mkdtemp(dir=os.environ["LAB"])) / "open"


def pass_gate(path):
    while path and not path.exists():
        time.sleep(0.005)
    return bool(path)


def set_offset(offset):
    global OFFSET
    OFFSET += offset


def with_offset(n):
    return n + OFFSET


def pid(_):
    return os.getpid()


def check_results_and_arguments(pool):
    assert pool.map(abs, iter([-1, 2, -3])) == pool.map(abs, [-1, 2, -3], chunksize=2) == [1, 2, 3]
    assert pool.map(len, [(1, 2)]) == [2]
    assert pool.starmap(pow, [(2, 3), [3, 2]]) == [8, 9]
    assert pool.map(functools.partial(max, 4), []) == []
    assert pool.apply(int, ("11",), {"base": 2}) == 3
    assert pool.apply(dict) == {}
    assert list(pool.imap(abs, range(-700, 0), 3)) == list(range(700, 0, -1))
    assert sorted(pool.imap_unordered(abs, range(700))) == list(range(700))


def check_the_functions_own_exception(pool):
    with pytest.raises(Refused, match="2"):
        pool.map(picky, range(4))
    result = pool.apply_async(picky, [2])
    result.wait()
    assert (result.ready(), result.successful()) == (True, False)
    items = pool.imap(picky, range(4))
    assert (next(items), next(items)) == (0, 1)
    with pytest.raises(Refused):
        next(items)
    assert list(items) == [3]


def check_an_input_that_raises(pool):
    items = pool.imap(abs, (picky(n) for n in range(4)))
    assert (next(items), next(items)) == (0, 1)
    with pytest.raises(Refused):
        next(items)


def check_timeouts(pool):
    result = pool.apply_async(pass_gate, [path := gate()])
    for call in (result.get, pool.imap(pass_gate, [path]).next):
        with pytest.raises(multiprocessing.TimeoutError):
            call(timeout=0.05)
    with pytest.raises(ValueError, match="not ready"):
        result.successful()
    path.touch()
    assert result.get()


def check_that_unordered_results_overtake(pool):
    items = pool.imap_unordered(pass_gate, [path := gate(), None])
    assert next(items) is False
    path.touch()
    assert list(items) == [True]


def check_callbacks(pool):
    seen = []
    pool.apply_async(abs, [-2], callback=seen.append).wait()
    pool.starmap_async(pow, [(2, 3)], callback=seen.append).wait()
    pool.map_async(
        picky, range(3), callback=seen.append, error_callback=lambda error: seen.append(type(error))
    )
    pool.close()
    pool.join()
    assert seen == [2, [8], Refused]


def check_that_callbacks_run_while_the_script_sleeps(pool):
    seen = []
    pool.apply_async(abs, [-2], callback=seen.append)
    while not seen:
        time.sleep(0.01)


def check_an_endless_input(pool):
    assert list(itertools.islice(pool.imap(abs, itertools.count()), 600)) == list(range(600))


def check_closing(pool):
    items = pool.imap(abs, range(600))
    with pytest.raises(ValueError, match="still running"):
        pool.join()
    pool.close()
    with pytest.raises(ValueError, match="not running"):
        pool.map(abs, [1])
    pool.join()
    assert sum(items) == sum(range(600))


def check_terminating(pool):
    result = pool.apply_async(pass_gate, [gate()])
    pool.terminate()
    pool.join()
    assert not result.ready()


def check_that_workers_have_the_globals_of_its_making(pool):
    set_offset(5)
    assert pool.map(with_offset, [1]) == [1]
    set_offset(-5)


def check_the_initializer(_):
    with Pool(2, set_offset, (10,)) as pool:
        assert pool.map(with_offset, range(20)) == list(range(10, 30))
    assert OFFSET == 0


def check_the_limits(pool):
    assert len(set(pool.map(pid, range(30)))) <= 2
    with Pool(1, maxtasksperchild=3) as pool:
        assert len(set(pool.map(pid, range(12), chunksize=1))) == 4
    for arguments, error in (
        ([0], ValueError),
        ([1, "f"], TypeError),
        ([1, None, (), 0], ValueError),
    ):
        with pytest.raises(error):
            Pool(*arguments)


if __name__ == "__main__":
    checks = [check for name, check in list(globals().items()) if name.startswith("check_")]
    for check in checks:
        with Pool(2) as pool:
            check(pool)
    print("RESULT", len(checks))
