"""Brief evaluations travel in batches, which must change nothing but the speed."""

import pytest


def test_a_crash_or_an_error_in_a_batch_affects_only_itself(lab):
    lab.script("""
        def evaluate(n):
            note(n)
            if n % 400 == 399:
                os._exit(1)
            return 1 // (n % 400 != 200)
        results = hpcrun.map(evaluate, range(2000), on_error=lambda error: error.candidate)
        print("RESULT", [n for n in results if n != 1])
    """)
    assert lab.start().ends(0).result == str([n for n in range(2000) if n % 400 in (200, 399)])
    assert len(lab.lines()) == len(lab.notes()) == 2000


@pytest.mark.parametrize("backend", ["local", pytest.param("dask", marks=pytest.mark.slow)])
def test_a_slow_one_holds_up_nothing_behind_it(lab, backend):
    lab.script("hpcrun.map(lambda n: hold() if n == 1000 else note(n), range(2000))")
    lab.raise_flag()
    command = lab.start("--backend", backend, "--workers", 2).until(
        lambda: len(lab.lines()) == 2000, "all the others"
    )
    lab.drop_flag()
    command.ends(0)
    assert len(lab.lines()) == len(lab.notes()) == 2000


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["local", "dask"])
def test_a_worker_that_stalls_between_two_evaluations_loses_none_and_mixes_none_up(lab, backend):
    lab.script("""
        def evaluate(n):
            from hpcrun.ipc.channel import Channel
            if n % 500 == 499:  # the batch's time passes just after this outcome leaves, or just before as well
                flush = Channel.flush
                def stalling(self):
                    Channel.flush = flush
                    time.sleep(0.2 * (n % 1000 == 499))
                    flush(self)
                    time.sleep(0.2)
                Channel.flush = stalling
            return n * hpcrun.current().tries
        print("RESULT", hpcrun.map(evaluate, range(4000)) == list(range(4000)))
    """)
    command = lab.start("--backend", backend, "--workers", 2).ends(0, timeout_s=90)
    assert command.result == "True"
    assert lab.status()["attempts"][0]["cut"] == 0
