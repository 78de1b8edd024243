import signal
import sys

import pytest

from support.lab import ROOT

CONTRACT = ROOT / "tests" / "support" / "pool_contract.py"


@pytest.mark.slow
def test_the_contract_holds_for_both_pools(lab):
    standard = lab.shell(sys.executable, CONTRACT, "standard").ends(0)
    assert (
        lab.start("--workers", 4, "--", "hpcrun", script=CONTRACT).ends(0).result
        == standard.result
        == "13"
    )


@pytest.mark.slow
def test_an_endless_input_is_read_further_for_more_workers_and_replays(lab):
    lab.script("""
        import itertools
        def evaluate(n):
            note(n)
            if n == 0:
                hold()
            return n
        with hpcrun.Pool() as pool:
            print("RESULT", sum(itertools.islice(pool.imap(evaluate, itertools.count()), 500)))
    """)
    lab.raise_flag()
    lab.start("--workers", 2).until(lambda: "400" in lab.lines()).signal(signal.SIGKILL).ends(-9)
    lab.drop_flag()
    assert lab.resume("--workers", 3).ends(0).result == str(sum(range(500)))
    assert (lab.notes()["0"], lab.notes()["300"]) == (2, 1)


@pytest.mark.parametrize("backend", ["local", "spawn"])
def test_an_initializer_runs_in_each_worker_and_a_change_of_its_arguments_is_named(lab, backend):
    lab.script("""
        def prepare(value):
            global TABLE
            TABLE = [value]
        def evaluate(n):
            return TABLE[0] + n
        with hpcrun.Pool(2, prepare, (10 + flag("other"),)) as pool:
            print("RESULT", pool.map(evaluate, range(3)))
    """)
    first = lab.start("--backend", backend).ends(0)
    assert (first.result, "Warning" in first.err) == ("[10, 11, 12]", False)
    lab.raise_flag("other")
    assert "initargs have changed between attempts, from (10,) to (11,)" in lab.resume().ends(0).err


def test_a_pool_works_under_plain_python(lab):
    lab.script(
        "print('RESULT', list(hpcrun.Pool(2, note, ['prepared']).imap_unordered(abs, [-1, -2])))"
    )
    assert (lab.shell(sys.executable, "script.py").ends(0).result, lab.lines()) == (
        "[1, 2]",
        ["prepared"],
    )


def test_an_error_that_ended_the_script_runs_again(lab):
    lab.script("""
        with hpcrun.Pool() as pool:
            print("RESULT", list(pool.imap(lambda n: n // (n != 1 or flag("fixed")), range(4))))
    """)
    lab.start().ends(3)
    lab.raise_flag("fixed")
    assert lab.resume("--resume", "ERRORED").ends(0).result == "[0, 1, 2, 3]"


@pytest.mark.slow
def test_imap_ends_if_its_last_results_come_while_its_input_waits_for_another_pool(lab):
    lab.script("""
        def await_file(name):
            while not os.path.exists(name):
                time.sleep(0.01)
        def evaluate(n):
            if n == 0:
                await_file("all-read")
            return n
        def meet(n):
            open(f"met-{n}", "w").close()
            await_file(f"met-{1 - n}")
        def items():
            yield from range(256)
            open("all-read", "w").close()
            other.map(meet, [0, 1])  # This needs both workers, so all else has ended by then.
        with hpcrun.Pool() as pool, hpcrun.Pool() as other:
            print("RESULT", sum(pool.imap(evaluate, items())))
    """)
    assert lab.start("--workers", 2).ends(0).result == str(sum(range(256)))


FAILING_INPUT = """
    if flag("as released"):
        hpcrun.api.pool.MapIterator._may_hold_error_back = lambda _: False
    def numbers():
        yield from range(3)
        raise KeyError
    with hpcrun.Pool(1) as pool:
        seen = []
        try:
            for n in pool.imap_unordered(abs, numbers()):
                seen.append(n)
        except KeyError:
            seen.append("error")
    print("RESULT", hpcrun.map(list, [seen])[0])
"""


@pytest.mark.slow
@pytest.mark.parametrize(("is_old", "seen"), [(False, [0, 1, 2, "error"]), (True, ["error"])])
def test_an_inputs_error_follows_earlier_results_unless_the_record_has_it_first(lab, is_old, seen):
    lab.script("    import hpcrun.api.pool" + FAILING_INPUT)
    if is_old:
        lab.raise_flag("as released")
    assert lab.start().ends(0).result == str(seen)
    if is_old:
        lab.drop_flag("as released")
    assert lab.resume().ends(0).result == str(seen)
