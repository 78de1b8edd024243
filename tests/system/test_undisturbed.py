"""hpcrun looks at the script's objects and variables without changing them."""

import sys

import pytest

COUNTING = """
    import functools, itertools, multiprocessing
    from concurrent.futures import ProcessPoolExecutor
    class Settings:
        def __init__(self):
            self.ids = itertools.count()
        def __getstate__(self):
            return {"next_id": next(self.ids)}
    def score(settings, x=0):
        return settings.next_id
    def reads_the_global(x):
        return type(settings).__name__
    settings, seen = Settings(), []
    bound = functools.partial(score, settings)
    with multiprocessing.Pool(2) as pool:
        seen.append([pool.apply(score, (settings, x)) for x in range(3)])
        seen.append(pool.map(score, [settings] * 11))
        seen.append(pool.map(bound, range(5), chunksize=3))
        seen.append(list(pool.imap(bound, range(5), chunksize=2)))
        seen.append(pool.map(reads_the_global, range(2)))
    with ProcessPoolExecutor(2) as executor:
        seen.append(list(executor.map(score, [settings] * 5, chunksize=2)))
        seen.append(executor.submit(bound, settings).result())
    print("RESULT", seen, next(settings.ids))
"""


@pytest.mark.slow
def test_an_argument_is_pickled_as_often_as_by_the_real_pool_in_a_replay_too(lab):
    lab.script(COUNTING)
    plain = lab.shell(sys.executable, "script.py").ends(0).result
    assert lab.start("--adopt").ends(0).result == plain
    assert lab.resume().ends(0).result == plain


def test_an_object_that_a_generator_changes_and_yields_again_is_pickled_each_time(lab):
    lab.script("""
        class Point:
            def __getstate__(self):
                return dict(vars(self))
        def points(point=Point()):
            for point.x in range(4):
                yield point
        print("RESULT", list(hpcrun.Executor().map(lambda point: point.x, points(), chunksize=4)))
    """)
    assert lab.shell(sys.executable, "script.py").ends(0).result == "[0, 1, 2, 3]"


def test_a_replay_pickles_what_a_key_or_an_ignored_name_leaves_out(lab):
    lab.script("""
        import functools
        calls = []
        class Counted:
            def __reduce__(self):
                calls.append(self)
                return Counted, ()
        hpcrun.map(functools.partial(lambda bound, one: 0, Counted()), [{"log": Counted()}])
        hpcrun.map(len, [(1, Counted())], key=len)
        print("RESULT", len(calls))
    """)
    assert lab.start("--ignore", "log").ends(0).result == "3" == lab.resume().ends(0).result
