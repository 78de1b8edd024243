"""Waits for hpcrun's futures together with a thread pool's."""

import signal

import pytest

HEAD = """
    from concurrent.futures import *
    def work(n):
        time.sleep(0.03 * os.urandom(1)[0] / 255)
        return n
    def evaluate(n):
        note(n)
        return work(n)
    threads, processes, seen = ThreadPoolExecutor(4), hpcrun.Executor(), []
    def start(n):
        return processes.submit(evaluate, n) if n % 2 else threads.submit(work, n)
"""
LOOPS = {
    "wait": """
    pending = {start(n) for n in range(6)}
    while pending:
        done, pending = wait(pending, 0.02, FIRST_COMPLETED)
        seen.append(-len(done))
        for future in done:
            seen.append(future.result())
            if future.result() < 54:
                pending.add(start(future.result() + 6))
    """,
    "as_completed": """
    for first in range(0, 60, 6):
        seen += [future.result() for future in as_completed({start(first + n) for n in range(6)})]
    """,
}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_wait_for_both_kinds_replays_as_it_was_seen(lab, loop):
    lab.script(
        HEAD
        + LOOPS[loop]
        + "\n    print('RESULT', sorted(n for n in seen if n > 0) == [*range(1, 60)], seen)"
    )
    lab.start("--workers", 2).until(lambda: len(lab.lines()) > 8).signal(signal.SIGKILL).ends(-9)
    lab.assert_no_process()
    result = lab.resume("--workers", 1).ends(0).result
    ran = lab.lines()
    assert result.startswith("True")
    assert (lab.resume("--workers", 3).ends(0).result, lab.lines()) == (result, ran)


def test_either_kind_ends_the_wait_and_a_yielded_future_is_let_go(lab):
    lab.script("""
        import weakref
        from concurrent.futures import *
        threads, processes, never = ThreadPoolExecutor(), hpcrun.Executor(), Future()
        slow, failing = processes.submit(time.sleep, 600), threads.submit(int, "x")
        assert wait([slow, failing], return_when=FIRST_EXCEPTION) == ({failing}, {slow})
        assert wait([slow, never], 0.05) == (set(), {slow, never})
        quick = processes.submit(abs, 1)
        assert wait([quick, never], return_when=FIRST_COMPLETED) == ({quick}, {never})
        completed = as_completed([processes.submit(abs, 1), slow])
        print("RESULT", weakref.ref(next(completed))())
        processes.shutdown(cancel_running=True)
    """)
    assert lab.start("--workers", 2).ends(0).result == "None"
