import signal
import sys

import pytest
from hpcrun.store import summary
from hpcrun.store.layout import RunDirectory

from support.lab import ROOT

CONTRACT = ROOT / "tests" / "support" / "executor_contract.py"


@pytest.mark.slow
def test_the_contract_holds_for_both_executors(lab):
    standard = lab.shell(sys.executable, CONTRACT, "standard").ends(0)
    assert (
        lab.start("--workers", 4, "--", "hpcrun", script=CONTRACT).ends(0).result
        == standard.result
        == "8"
    )


@pytest.mark.slow
def test_polls_timeouts_and_cancels_replay_as_they_were_seen(lab):
    lab.script("""
        from concurrent.futures import wait
        def evaluate(n):
            note(n)
            time.sleep(0.05 * os.urandom(1)[0] / 255)
            return n
        seen = []
        with hpcrun.Executor() as executor:
            for round in range(25):
                futures = [executor.submit(evaluate, len(seen) + n) for n in range(4)]
                polls = 0
                while not futures[0].done():
                    polls += 1
                    time.sleep(0.0002)
                done, _ = wait(futures, timeout=0.01)
                seen += [polls, *(f.result() for f in done), *(f.running() or f.cancel() for f in futures)]
        print("RESULT", seen)
    """)
    lab.start().until(lambda: len(lab.lines()) > 10).signal(signal.SIGKILL).ends(-9)
    lab.resume("--workers", 1).until(lambda: len(lab.lines()) > 20).signal(signal.SIGUSR1).ends(75)
    result, ran = lab.resume().ends(0).result, len(lab.lines())
    assert lab.resume("--workers", 5).ends(0).result == result
    assert len(lab.lines()) == ran


def test_each_submission_has_its_function_as_it_is_then(lab):
    lab.script("""
        def double(n):
            return 2 * n
        def counting():
            count = 0
            def plus(n):
                return n + count
            for count in (10, 20):
                yield plus
        with hpcrun.Executor() as executor:
            futures = [executor.submit(function, 1) for function in (double, double, abs, double)]
            futures += [executor.submit(plus, 1) for plus in counting()]
            def double(n):
                return [n, n]
            futures.append(executor.submit(double, 1))
            print("RESULT", [future.result() for future in futures])
    """)
    assert lab.start().ends(0).result == "[2, 2, 1, 2, 11, 21, [1, 1]]"


def test_running_work_can_be_cancelled(lab):
    lab.script("""
        executor = hpcrun.Executor(1)
        futures = [executor.submit(time.sleep, 600) for _ in range(3)]
        while not futures[0].running():
            pass
        executor.shutdown(cancel_running=True)
        print("RESULT", [future.cancelled() for future in futures])
    """)
    assert lab.start().ends(0).result == "[True, True, True]"
    assert lab.counts() == {"cancelled": 3}


@pytest.mark.slow
def test_cancelling_after_a_stop_is_not_history(lab):
    lab.script("""
        def evaluate(n):
            hold()
            return n
        with hpcrun.Executor() as executor:
            print("RESULT", list(executor.map(evaluate, range(6))))
    """)
    lab.raise_flag()
    lab.interrupt(lab.start("--grace", "1s"))
    assert lab.counts() == {"pending": 6}
    lab.drop_flag()
    assert lab.resume().ends(0).result == str(list(range(6)))


def test_an_error_that_ends_the_script_can_run_again(lab):
    lab.script("""
        def evaluate(n):
            assert n != 1 or flag("mended")
            time.sleep(0.1)
            return n
        with hpcrun.Executor(1) as executor:
            print("RESULT", list(executor.map(evaluate, range(6))), executor.submit(abs, -9).result())
    """)
    lab.start().ends(3)
    lab.raise_flag("mended")
    assert lab.resume("--resume", "ERRORED").ends(0).result == "[0, 1, 2, 3, 4, 5] 9"


def test_its_limits_are_refused_or_warned_of(lab):
    lab.script("""
        import threading
        RATE = 1
        def scaled(x):
            return x * RATE
        def refused(call):
            try:
                call()
            except hpcrun.HpcrunError as error:
                print(error)
        hpcrun.restore(0)
        executor = hpcrun.Executor()
        first = executor.submit(scaled, 1)
        refused(lambda: hpcrun.checkpoint(1))
        thread = threading.Thread(target=refused, args=(lambda: executor.submit(abs, 1),))
        thread.start()
        thread.join()
        RATE = 2
        def later(x):
            return -x
        futures = [executor.submit(scaled, 1), executor.submit(later, 1), executor.submit(lambda: 5)]
        print("RESULT", [future.result() for future in futures], hpcrun.map(scaled, [1]))
        executor.submit(note, "awaited at exit")
    """)
    command = lab.start("--workers", 1).ends(0)
    assert command.result == "[1, -1, 5] [2]"
    assert "futures outstanding" in command.out
    assert "another thread" in command.out
    assert "RATE has changed since the executor's first submit" in command.err
    assert lab.lines() == ["awaited at exit"]


def test_a_global_that_only_shares_its_name_with_an_attribute_may_change(lab):
    lab.script("""
        def draw(n):
            random.seed(n)
            return random.random()
        with hpcrun.Executor() as executor:
            for seed in range(2):
                executor.submit(draw, seed)
    """)
    assert "Warning" not in lab.start().ends(0).err


def test_replay_does_not_sleep_between_polls(lab):
    lab.script("""
        with hpcrun.Executor() as executor:
            future = executor.submit(time.sleep, 0.5)
            while not future.done():
                time.sleep(600 if flag("slow") else 0.01)
    """)
    lab.start().ends(0)
    lab.raise_flag("slow")
    lab.resume().ends(0, timeout_s=60)


@pytest.mark.slow
def test_a_busy_script_with_an_open_executor_is_suspended_at_the_limit(lab):
    lab.script("hpcrun.Executor().submit(abs, 1).result()\ntime.sleep(600)")
    lab.start("--walltime", "3s").ends(75)


def test_asyncio_is_refused(lab):
    lab.script("""
        import asyncio
        async def main():
            await asyncio.get_running_loop().run_in_executor(hpcrun.Executor(), abs, 1)
        asyncio.run(main())
    """)
    assert "asyncio cannot await" in lab.start().ends(1).err


def test_the_replaced_sleep_behaves_as_the_built_in_does(lab):
    lab.script("""
        import copy, pickle
        class Poller:
            sleep = time.sleep
        Poller().sleep(0.01)
        assert pickle.loads(pickle.dumps(time.sleep)) is time.sleep is copy.deepcopy(time.sleep)
        print("RESULT", hpcrun.map(lambda sleep: sleep(0), [Poller().sleep]), time.sleep.__name__)
    """)
    assert lab.start().ends(0).result == "[None] sleep" == lab.resume().ends(0).result


def test_a_program_that_has_just_ended_stays_cancelled(lab):
    lab.script("""
        executor = hpcrun.Executor()
        future = executor.submit(hpcrun.Command(["true"]), {})
        while not future.running() and not future.done():
            pass
        while future._runtime.inbox.ask(hpcrun.ipc.messages.IsRunning(0)):  # until its outcome is being held
            pass
        executor.shutdown(cancel_running=True)
        hpcrun.map(time.sleep, [1])
        print("RESULT", "cancelled" if future.cancelled() else "finished")
    """)
    assert lab.start().ends(0).result == lab.results()[0]["state"]


def test_dropped_executors_end_their_workers_and_cancelled_futures_leave_no_state(lab):
    lab.script("""
        import psutil
        assert [hpcrun.Executor().submit(abs, n).result() for n in range(3)] == [0, 1, 2]
        def with_a_name():
            executor = hpcrun.Executor(1)
            futures = [executor.submit(time.sleep, 0.2 * (n == 0)) for n in range(20)]
            assert all(future.cancel() for future in futures[:0:-1])
            futures[0].result()
        with_a_name()
        while any(child.status() != "zombie" for child in psutil.Process().children()):
            time.sleep(0.01)
    """)
    lab.start().ends(0, timeout_s=60)
    assert summary.load(RunDirectory(lab.path / "run")).state.begun == {}


@pytest.mark.parametrize("method", ["terminate_workers", "kill_workers"])
def test_ending_the_workers_breaks_what_runs_and_cancels_what_waits(lab, method):
    lab.script(f"""
        from concurrent.futures.process import BrokenProcessPool
        def endless(n):
            note(n)
            time.sleep(1000)
        executor = hpcrun.Executor(1)
        running, waiting = [executor.submit(endless, n) for n in range(2)]
        while not os.path.getsize(os.environ["WITNESS"]):
            running.done()
            time.sleep(0.01)
        executor.{method}()
        print("RESULT", isinstance(running.exception(), BrokenProcessPool), waiting.cancelled())
        sys.exit(flag("fail"))
    """)
    lab.raise_flag("fail")
    assert lab.start().ends(1).result == "True True"
    lab.drop_flag("fail")
    assert lab.resume().ends(0).result == "True True"
    assert lab.lines() == ["0"]


@pytest.mark.parametrize("flags", [[], ["--adopt"]])
def test_a_handler_for_runtime_errors_does_not_hide_a_workers_death(lab, flags):
    lab.script("""
        died = hpcrun.Executor().submit(os._exit, 1).exception()
        print("RESULT", isinstance(died, hpcrun.EvaluationError), isinstance(died, RuntimeError))
    """)
    assert lab.start(*flags).ends(0).result == "True False"
