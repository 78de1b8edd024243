"""`--adopt` gives what plain Python does, also where it cannot record the work."""

import sys

import pytest

SHARING = """
    import multiprocessing, numpy
    from multiprocessing import shared_memory
    from concurrent.futures import ProcessPoolExecutor
    from joblib import Parallel, delayed
    def put(shared, n):
        shared[n] = n + 1
    def attach(name, n):
        block = shared_memory.SharedMemory(name)
        put(block.buf, n)
    inherited = multiprocessing.Array("i", 3)
    def put_inherited(n):
        put(inherited, n)
    if __name__ == "__main__":
        with multiprocessing.Manager() as manager, multiprocessing.Pool(2) as pool:
            {work}
            print("RESULT", [int(n) for n in shared[:3]], pool.map(abs, [-1]))
"""
MANAGED = "shared = manager.list([0] * 3); "
MAPPED = "shared = numpy.memmap('out', mode='w+', shape=3); "


@pytest.mark.parametrize(
    ("work", "what"),
    [
        (MANAGED + "pool.starmap(put, [(shared, n) for n in range(3)])", "an object of a Manager"),
        (
            MANAGED + "list(ProcessPoolExecutor(1).map(put, [shared] * 3, range(3)))",
            "an object of a Manager",
        ),
        ("shared = inherited; list(pool.imap(put_inherited, iter(range(3))))", "shared memory"),
        (
            "block = shared_memory.SharedMemory(create=True, size=3); shared = block.buf; "
            "[pool.apply(attach, (block.name, n)) for n in range(3)]; block.unlink()",
            "shared memory",
        ),
        (MAPPED + "Parallel(2)(delayed(put)(shared, n) for n in range(3))", "shared memory"),
    ],
)
def test_tasks_that_share_state_run_on_the_real_thing_and_the_others_are_recorded(lab, work, what):
    lab.script(SHARING.format(work=work))
    assert lab.start("--adopt").ends(0).result == "[1, 2, 3] [1]"
    assert lab.counts() == {"finished": 1}
    (warning,) = lab.status()["warnings"]
    assert (what in warning, "is not recorded" in warning) == (True, True)


def test_hpcruns_own_pool_refuses_them(lab):
    lab.script("""
        import multiprocessing
        done = multiprocessing.Value("i")
        def work(n):
            done.value += 1
        hpcrun.Pool().map(work, [1])
    """)
    assert "use shared memory (done)" in lab.start().ends(1).err


@pytest.mark.parametrize(
    ("work", "why"),
    [
        (
            "thread = threading.Thread(target=lambda: found.extend(pool.map(abs, [-1, -2])))\n"
            "thread.start(); thread.join()",
            "on another thread",
        ),
        (
            "inputs = queue.Queue(); inputs.put(-1)\n"
            "for n in pool.imap(abs, iter(inputs.get, -3)): found.append(n); inputs.put(-n - 1)",
            "holds a queue",
        ),
        (
            "executor = ProcessPoolExecutor(1)\n"
            "async def main(): return [await asyncio.wrap_future(executor.submit(abs, -n)) for n in (1, 2)]\n"
            "found = asyncio.run(main())",
            "under asyncio",
        ),
        ("found = hpcrun.recorded(lambda: pool.map(abs, [-1, -2]))()", None),
    ],
    ids=["thread", "fed input", "asyncio", "recorded call"],
)
def test_so_does_work_that_comes_in_no_fixed_order(lab, work, why):
    lab.script(
        "import asyncio, multiprocessing, queue, threading\n"
        "from concurrent.futures import ProcessPoolExecutor\n"
        f"found, pool = [], multiprocessing.Pool(2)\n{work}\nprint('RESULT', found)"
    )
    first = lab.start("--adopt").ends(0)
    assert (first.result, "Exception ignored" in first.err) == ("[1, 2]", False)
    warnings = [text for text in lab.status()["warnings"] if "is not recorded" in text]
    assert [why in text for text in warnings] == [True] * bool(why)
    assert lab.resume().ends(0).result == "[1, 2]"


FED = """
    import concurrent.futures, queue, threading
    def task(n):
        if n == 4:
            hold()
        note(n)
        return n
    {before}
    with concurrent.futures.ProcessPoolExecutor(2) as pool:
        total = 0
        for n in range(6):
            future = pool.submit(task, n)
            {wait}
            total += future.result()
    print("RESULT", total)
"""
BY_QUEUE = "future.add_done_callback(done.put); future = done.get()"
OTHER_THREAD = "; threading.Thread(target=threading.Event().wait, daemon=True).start()"


@pytest.mark.parametrize(
    ("before", "wait"),
    [
        ("done = queue.Queue()", BY_QUEUE),
        ("done = queue.SimpleQueue()", BY_QUEUE),
        ("done = queue.Queue()" + OTHER_THREAD, BY_QUEUE),
        (
            "",
            "done = threading.Event(); future.add_done_callback(lambda _: done.set()); "
            "[None for _ in iter(lambda: done.wait(0.01), True)]",
        ),
        ("", "(reader := threading.Thread(target=future.result)).start(); reader.join()"),
    ],
    ids=["queue", "simple queue", "beside a thread", "event with a time-out", "thread"],
)
def test_futures_settle_while_the_script_waits_for_what_they_feed(lab, before, wait):
    lab.script(FED.format(before=before, wait=wait))
    lab.raise_flag()
    lab.interrupt(lab.start("--adopt", "--grace", "1s"))
    lab.drop_flag()
    assert lab.resume().ends(0).result == "15"
    assert (set(lab.notes().values()), lab.status()["warnings"]) == ({1}, [])


def test_a_pool_does_not_go_over_large_globals_that_its_tasks_never_read(lab):
    lab.script("""
        import multiprocessing
        DATA = [(n,) for n in range(5000)]
        def reads(_):
            return len(DATA)
        from hpcrun.diagnostics import snapshots
        original = snapshots.fingerprint_token
        snapshots.fingerprint_token = lambda value, under: note(value is DATA) or original(value, under)
        with multiprocessing.Pool(1) as pool:
            pool.map(abs, [1])
            note("then")
            DATA = DATA[1:]
            pool.map(reads, [1])
    """)
    assert "DATA has changed since the pool was made" in lab.start("--adopt").ends(0).err
    assert "True" not in lab.lines()[: lab.lines().index("then")]


def test_multiprocess_is_adopted_but_not_in_a_run_that_began_without_it(lab):
    lab.script("""
        import multiprocess
        with multiprocess.Pool(2) as pool:
            try:
                pool.apply_async(time.sleep, [0.3]).get(0)
            except multiprocess.TimeoutError:
                print("RESULT", pool.map(lambda n: -n, [1, 2]))
    """)
    assert lab.start("--adopt-only", "multiprocessing", run="new").ends(0).result == "[-1, -2]"
    assert sum(lab.counts("new").values()) == 3
    lab.start_under_rules(2).ends(0)
    assert lab.resume("--adopt").ends(0).result == "[-1, -2]"
    assert lab.counts() == {}


HYDRA = """
    import hydra
    from hydra.core.hydra_config import HydraConfig
    @hydra.main(version_base=None)
    def main(cfg):
        if cfg.rate == 3:
            hold()
        note(cfg.rate)
        open(HydraConfig.get().runtime.output_dir + "/model", "w").write(str(cfg.rate))
        return cfg.rate / 2
    main()
"""


@pytest.mark.slow
def test_hydras_multirun_goes_on_in_its_one_folder(lab):
    pytest.importorskip("hydra")
    lab.script(HYDRA)
    lab.raise_flag()
    lab.interrupt(
        lab.start("--adopt", "--grace", "1s", "--", "--multirun", "+rate=1,2,3", "+kind=a")
    )
    lab.drop_flag()
    lab.resume().ends(0)
    assert (set(lab.notes().values()), lab.status()["warnings"]) == ({1}, [])
    (folder,) = lab.path.glob("multirun/*/*")
    assert [path.read_text() for path in sorted(folder.glob("*/model"))] == ["1", "2", "3"]
    last = lab.results()[-1]
    assert (last["candidate"], last["result"]) == ({"rate": 3, "kind": "a"}, 1.5)


DASK = """
    import dask, distributed
    from dask.distributed import Client, as_completed, get_worker, wait
    class Marking(distributed.WorkerPlugin):
        def setup(self, worker):
            worker.mark = 100
    def add(a, b=0):
        if a == 50:
            hold()
        note(a, b)
        return a + b + SHIFT + get_worker().mark
    SHIFT = 0
    if __name__ == "__main__":
        with Client(n_workers=1, host="127.0.0.1", dashboard_address=None) as client:
            client.register_plugin(Marking())
            first = client.map(add, client.scatter([1, 2]), b=1, pure=False)
            found = [client.gather({"sum": client.submit(sum, first), "plain": 0})]
            found.append(client.submit(dict, batch_size=3).result())
            found += [client.submit(abs, 1, key="a").key, client.map(abs, [1], key=["b"])[0].key]
            SHIFT = 1000
            failed = client.submit(abs, client.submit(divmod, 1, 0))
            found += [len(wait([failed, *first]).done), failed.status, type(failed.exception())]
            found.append(client.gather([failed, first[0]], errors="skip"))
            completed = as_completed([client.submit(add, 48)], with_results=True)
            for future, result in completed:
                found.append(result)
                if result < 1151:
                    completed.add(client.submit(add, result - 1099))
            found.append(dask.delayed(abs)(first[1]).compute())
        print("RESULT", found)
"""


@pytest.mark.slow
def test_a_local_dask_client_resumes_to_plain_pythons_answer(lab):
    lab.script(DASK)
    plain = lab.shell(sys.executable, "script.py", env={"WITNESS": "/dev/null"}).ends(0).result
    lab.raise_flag()
    lab.interrupt(lab.start("--adopt", "--grace", "2s"))
    lab.drop_flag()
    assert lab.resume().ends(0).result == plain
    assert set(lab.notes().values()) == {1}
    (warning,) = lab.status()["warnings"]
    assert warning.startswith("compute() runs a whole graph")


@pytest.mark.slow
def test_the_rest_of_dasks_futures_and_the_tasks_after_a_call_on_its_own_workers(lab):
    lab.script("""
        import threading
        from distributed import Client, as_completed, get_worker
        def fail():
            get_worker().log_event("topic", "message")
            raise KeyError
        where = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
        with Client(n_workers=1, processes=False, **where) as client:
            held = client.submit(hold)
            waiting = client.submit(abs, held)
            client.cancel([waiting, held])
            failed, called = client.submit(fail), threading.Event()
            failed.add_done_callback(lambda _: called.set())
            called.wait()
            found = [held.status, waiting.cancelled(), type(failed.exception()), bool(failed.traceback())]
            completed = as_completed(client.map(abs, [-1, -2]))
            found += [completed.count(), [one.type for batch in completed.batches() for one in batch]]
            completed.add(failed)
            completed.clear()
            found += [completed.is_empty(), completed.has_ready(), completed.with_results]
            client.run(os.getpid)
            print("RESULT", found, client.submit(os.getpid).result() == os.getpid())
    """)
    lab.raise_flag()
    found = ["cancelled", True, KeyError, True, 2, [int, int], True, False, False]
    assert lab.start("--adopt").ends(0).result == f"{found} True"
    assert "Client.run" in lab.status()["warnings"][0]


@pytest.mark.slow
def test_closing_a_dask_client_cancels_a_task_whose_argument_has_finished_unseen(lab):
    lab.script("""
        from distributed import Client
        where = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
        with Client(n_workers=1, processes=False, **where) as client:
            dependent = client.submit(abs, client.submit(abs, -1))
            hold()
        print("RESULT", dependent.status)
    """)
    lab.raise_flag()
    command = lab.start("--adopt").until(lambda: lab.notes()["holding"])
    command.until(lambda: lab.counts().get("finished"))
    lab.drop_flag()
    assert command.ends(0).result == "cancelled"


@pytest.mark.slow
def test_the_futures_that_a_closing_dask_client_cancels_say_so(lab):
    lab.script("""
        from concurrent.futures import CancelledError
        from distributed import Client
        where = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
        with Client(n_workers=1, processes=False, **where) as client:
            endless = client.submit(time.sleep, 1000)
            endless.add_done_callback(lambda future: future.result())
            dependent = client.submit(abs, endless)
        try:
            endless.result(timeout=0)
        except CancelledError:
            print("RESULT", endless.status, dependent.status)
    """)
    assert lab.start("--adopt").ends(0).result == "cancelled cancelled"


@pytest.mark.slow
def test_a_dask_task_that_waits_gets_its_function_as_it_was_at_the_submission(lab):
    lab.script("""
        from distributed import Client
        class Model:
            def add(self, x):
                return x + self.rate
        def step(x):
            return x + rate
        where = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
        with Client(n_workers=1, processes=False, **where) as client:
            first, model, tasks = client.submit(abs, 0), Model(), []
            for rate in (1, 2, 3):
                model.rate = 10 * rate
                tasks += [client.submit(step, first), client.submit(model.add, first)]
            print("RESULT", client.gather(tasks))
    """)
    assert lab.start("--adopt").ends(0).result == "[1, 10, 2, 20, 3, 30]"
    again = lab.resume().ends(0)
    assert (again.result, lab.status()["warnings"]) == ("[1, 10, 2, 20, 3, 30]", [])


def test_what_scripts_read_of_a_pools_insides_and_an_input_that_raises_at_once(lab):
    lab.script("""
        import concurrent.futures, multiprocessing
        with multiprocessing.Pool(2) as pool, concurrent.futures.ProcessPoolExecutor() as executor:
            results = pool.imap(abs, (1 / n for n in [0]))
            try:
                next(results)
            except ZeroDivisionError:
                print("RESULT", pool._state, len(pool._pool), executor._processes)
    """)
    assert lab.start("--adopt").ends(0).result == "RUN 2 {}"


@pytest.mark.slow
def test_a_dask_cluster_that_is_joined_runs_the_tasks_itself(lab):
    lab.script("""
        from distributed import Client, LocalCluster, as_completed
        where = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(n_workers=1, processes=False, **where) as cluster:
            with Client(cluster.scheduler_address) as client:
                print("RESULT", [one.result() for one in as_completed(client.map(abs, [-1]))])
    """)
    assert lab.start("--adopt").ends(0).result == "[1]"
    assert "a cluster that it has not started" in lab.status()["warnings"][0]


@pytest.mark.slow
def test_joblibs_own_workers_get_the_scripts_limit_on_threads(lab):
    lab.script("""
        import multiprocessing, os
        from joblib import Parallel, delayed, parallel_config
        def threads(_):
            return os.environ["OMP_NUM_THREADS"]
        shared = multiprocessing.Manager().list()
        with parallel_config(backend="loky", inner_max_num_threads=7):
            print("RESULT", Parallel(2)([delayed(threads)(shared)]))
    """)
    assert lab.start("--adopt").ends(0).result == "['7']"


@pytest.mark.slow
def test_tasks_that_go_to_joblibs_own_workers_in_mid_call_each_have_a_stream(lab):
    lab.script("""
        import multiprocessing
        from joblib import Parallel, delayed
        def draw(_):
            return random.random()
        shared = multiprocessing.Manager().list()
        parallel = Parallel(2, batch_size=1)
        draws = parallel(delayed(draw)(shared) for _ in range(3))
        draws += parallel(delayed(draw)(one) for one in [None, shared, shared])
        print("RESULT", len(set(draws)), draws)
    """)
    result = lab.unbroken("--adopt")
    assert result.startswith("6 ")
    assert result == lab.unbroken("--adopt")
