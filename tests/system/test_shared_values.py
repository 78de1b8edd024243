"""A large value that many candidates hold is stored and hashed once, and a change to it is noticed."""

import hpcrun
import pytest

KINDS = {
    "array": "numpy.ones(1_000_000)",
    "by columns": "numpy.ones((1000, 1000), order='F')",
    "table": "pandas.DataFrame(numpy.ones((100_000, 10)))",
    "bytes": "bytes(8_000_000)",
    "list": "[float(n) for n in range(300_000)]",
}


def size_of_values(lab):
    return sum(
        path.stat().st_size
        for folder in ("values", "journal")
        for path in lab.path.glob(f"run/{folder}/*")
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_it_is_stored_once_in_all_attempts(lab, kind):
    lab.script(f"""
        import functools, numpy, pandas
        def evaluate(data, n):
            return len(data) + n
        data, rounds = {KINDS[kind]}, range(int(sys.argv[1]))
        with hpcrun.Executor() as executor:
            for n in rounds:
                assert hpcrun.map(evaluate, [data] * 3, [n] * 3) == [len(data) + n] * 3
                assert executor.submit(functools.partial(evaluate, data), n).result() == len(data) + n
    """)
    lab.start("--", 1).ends(0)
    lab.resume("--", 2).ends(0)
    assert size_of_values(lab) < 9_000_000
    assert len(hpcrun.open_run(lab.path / "run").evaluations()[4].candidate[0]) >= 1000
    lab.hpcrun("verify", "run").ends(0)


@pytest.mark.slow
def test_a_change_is_seen_by_the_next_evaluation_and_by_a_resume(lab):
    lab.script("""
        import numpy
        def spoil(data):
            total, data[:] = data.sum(), -1
            return int(total)
        data, seen = numpy.zeros(1_000_000), []
        data[777] = flag("other")
        with hpcrun.Executor() as executor:
            for n in range(2):
                seen += hpcrun.map(spoil, [data, data])
                data[12345] += 1
                seen.append(executor.submit(spoil, data).result())
        print("RESULT", seen)
    """)
    assert lab.start("--workers", 1).ends(0).result == "[0, 0, 1, 1, 1, 2]"
    lab.raise_flag("other")
    assert "[777]" in lab.resume().ends(4).err
