"""Unchanged scripts under --adopt: pools, joblib and scikit-learn."""

import os
import signal
import sys

import pytest

# `note` must not be all that a task does: a kill is to find some in flight.
WORK = """
    def work(n):
        note("task", n)
        time.sleep(0.02)
        return n * n
"""
SEARCH = """
    import numpy
    from sklearn.datasets import make_classification
    from sklearn.experimental import enable_halving_search_cv
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import *
    from sklearn.model_selection import HalvingGridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    class Noting(StandardScaler):
        def fit(self, X, y=None):
            if str(os.getpid()) != os.environ["SCRIPT"]:
                note("task")
                time.sleep(0.02)
            return super().fit(X)
    os.environ["SCRIPT"] = str(os.getpid())
    X, y = make_classification(600, random_state=0)
    model, grid = make_pipeline(Noting(), LogisticRegression()), {"logisticregression__C": numpy.logspace(-3, 1, 4)}
    searches = [
        GridSearchCV(model, grid, n_jobs=-1, cv=3),
        RandomizedSearchCV(model, grid, n_iter=3, n_jobs=2, random_state=0, cv=3),
        HalvingGridSearchCV(model, grid, n_jobs=2, random_state=0, cv=3),
    ]
    found = [(one.fit(X, y).best_params_, one.cv_results_["mean_test_score"].tolist()) for one in searches]
    print("RESULT", found, cross_validate(model, X, y, n_jobs=2)["test_score"].tolist())
"""
SCRIPTS = {
    "imap_unordered": WORK
    + """
    import multiprocessing
    def prepare(offset):
        global OFFSET
        OFFSET = offset
    def shifted(n):
        return work(n) + OFFSET
    with multiprocessing.get_context("fork").Pool(2, prepare, (5,)) as pool:
        print("RESULT", sorted(pool.imap_unordered(shifted, iter(range(40)), chunksize=4)))
    """,
    "process_map": WORK
    + """
    from tqdm.contrib.concurrent import process_map
    print("RESULT", process_map(work, range(40), max_workers=2))
    """,
    "joblib": WORK
    + """
    import itertools, warnings
    from joblib import Parallel, delayed
    warnings.simplefilter("ignore")
    with Parallel(2, batch_size=3) as parallel:
        first = parallel(delayed(work)(n) for n in range(20))
    unordered = Parallel(-1, return_as="generator_unordered")(delayed(work)(n) for n in range(20, 40))
    endless = Parallel(2, return_as="generator")(delayed(abs)(n) for n in itertools.count())
    print("RESULT", first, sorted(unordered), list(itertools.islice(endless, 5)))
    """,
    "scikit-learn": SEARCH,
}


def kill_twice_and_finish(lab, *flags, every=10):
    """Returns the last attempt. The two before it had 1 and 3 workers."""
    lab.witness.write_text("")
    for workers in (1, 3):
        wanted = len(lab.lines()) + every
        command = lab.start("--adopt", "--resume", "AUTO", "--workers", workers, *flags)
        command.until(lambda: len(lab.lines()) >= wanted).signal(signal.SIGKILL).ends(-9)  # noqa: B023
        lab.assert_no_process()
    return lab.resume("--workers", 2).ends(0)


@pytest.mark.slow
@pytest.mark.parametrize("name", SCRIPTS)
def test_killed_twice_it_prints_what_plain_python_prints(lab, name):
    lab.script(SCRIPTS[name])
    expected, tasks = lab.shell(sys.executable, "script.py").ends(0).result, len(lab.lines())
    last = kill_twice_and_finish(lab)
    assert (last.result, "Adopted" in last.err, "Warning" in last.err) == (expected, True, False)
    assert tasks <= len(lab.lines()) <= tasks + 1 + 3


@pytest.mark.parametrize(
    "call",
    [
        "multiprocessing.Pool(1).map(meet, range(3))",
        "list(ProcessPoolExecutor(1).map(meet, range(3)))",
        "Parallel(2, pre_dispatch=1)(delayed(meet)(n) for n in range(3))",
    ],
)
def test_the_attempts_workers_decide_how_much_runs_at_once(lab, call):
    lab.script(f"""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        from joblib import Parallel, delayed
        def meet(n):
            note(n)
            while len(open("witness").readlines()) < 3:
                time.sleep(0.01)
        {call}
    """)
    lab.start("--adopt", "--workers", 3).ends(0, timeout_s=60)
    assert lab.counts() == {"finished": 3}


@pytest.mark.slow
def test_threads_and_evaluations_get_the_originals(lab):
    lab.script("""
        import multiprocessing.pool, threading
        from joblib import Parallel, delayed
        def in_a_pool(_=None):
            with multiprocessing.Pool(1) as pool:
                note(type(pool).__module__, pool.map(abs, [-1]))
        multiprocessing.Pool().apply(in_a_pool)
        (thread := threading.Thread(target=in_a_pool)).start(), thread.join()
        assert multiprocessing.pool.ThreadPool(2).apply(os.getpid) == os.getpid()
        for options in ({"n_jobs": 2, "prefer": "threads"}, {"n_jobs": 2, "require": "sharedmem"}, {}):
            assert Parallel(**options)([delayed(os.getpid)()]) == [os.getpid()]
    """)
    assert (
        "Not adopted, and so run again at every resume: joblib's calls with n_jobs=1"
        in lab.start("--adopt").ends(0).err
    )
    assert (lab.lines(), lab.counts()) == (["multiprocessing.pool [1]"] * 2, {"finished": 1})


def test_what_libraries_size_their_work_by_stays_as_on_the_first_machine(lab):
    lab.script("import joblib; print('RESULT', joblib.effective_n_jobs(-1))")
    assert lab.start("--adopt", env={"LOKY_MAX_CPU_COUNT": "1"}).ends(0).result == "2"
    lab.edit("import joblib;", "import joblib; joblib.parallel.cpu_count.__code__ = (lambda: 64).__code__;")
    assert lab.resume("--workers", 5).ends(0).result == "2"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shared", "what"),
    [
        ("multiprocessing.Manager().Queue()", "an object of a Manager"),
        ("multiprocessing.Manager().Lock()", "an object of a Manager"),
        ("shared_memory.SharedMemory(create=True, size=1)", "shared memory"),
        ("numpy.frombuffer(multiprocessing.RawArray('d', 2))[1:]", "shared memory"),
        ("numpy.memmap('out', mode='w+', shape=1)", "shared memory"),
    ],
)
def test_tasks_that_share_state_are_refused_and_can_be_left_out(lab, shared, what):
    lab.script(f"""
        import multiprocessing, numpy
        from multiprocessing import shared_memory
        with multiprocessing.Pool(1) as pool:
            print("RESULT", pool.map(bool, [[{shared}]]))
    """)
    refused = lab.start("--adopt").ends(1).err
    assert (what in refused, "--adopt-only" in refused) == (True, True)
    assert lab.resume("--adopt-only", "Joblib, optuna").ends(0).result == "[True]"


def test_shared_memory_that_a_task_attaches_to_by_name_is_refused(lab):
    lab.script("""
        import multiprocessing.shared_memory
        multiprocessing.Pool().map(lambda name: multiprocessing.shared_memory.SharedMemory(name), ["block"])
    """)
    assert "use shared memory (in <lambda>)" in lab.start("--adopt").ends(1).err


def test_an_adopted_pool_passes_for_the_original_and_is_never_cut_short_in_silence(lab):
    lab.script("""
        import multiprocessing.pool
        with multiprocessing.Pool() as pool:
            identity = pool.apply(lambda: multiprocessing.current_process()._identity)
            note(isinstance(pool, multiprocessing.pool.Pool), identity)
            items = pool.imap(abs, range(600))
            time.sleep(0.5)  # in which the first part may end
        note(len(list(items)))
    """)
    assert "terminated before" in lab.start("--adopt", "--workers", 1).ends(1).err
    assert lab.lines() == ["True (1,)"]


def test_a_counter_that_workers_inherit_is_refused(lab):
    lab.script("""
        import multiprocessing
        done = multiprocessing.Value("i")
        def work(n):
            done.value += 1
        multiprocessing.Pool().map(work, [1])
    """)
    assert "use shared memory (done)" in lab.start("--adopt").ends(1).err


def test_a_wait_on_a_queue_that_only_callbacks_feed_is_an_error(lab):
    lab.script("""
        import multiprocessing, queue, tqdm
        bar = tqdm.tqdm()  # with a thread of its own
        results, pool = queue.Queue(), multiprocessing.Pool()
        pool.apply_async(abs, [1], callback=results.put)
        results.get()
    """)
    assert "only a callback could give it" in lab.start("--adopt").ends(1).err


@pytest.mark.slow
def test_any_other_wait_for_callbacks_gets_a_message(lab):
    lab.script("""
        import concurrent.futures, queue
        results = queue.SimpleQueue()
        concurrent.futures.ProcessPoolExecutor().submit(abs, 1).add_done_callback(results.put)
        results.get()
    """)
    command = lab.start("--adopt")
    command.until(lambda: "has not let their callbacks run" in command.err).signal(signal.SIGKILL).ends(-9)


@pytest.mark.parametrize(
    ("code", "helps"), [("import multiprocessing as m; m.Pool(1).map(abs, [1])", True), ("", False)]
)
def test_a_run_that_records_nothing_says_so(lab, code, helps):
    lab.script(code)
    said = lab.start().ends(0).err
    assert ("Nothing was recorded" in said, "--adopt" in said) == (True, helps)


@pytest.mark.slow
def test_an_error_in_a_joblib_task_is_the_functions_own_and_can_run_again(lab):
    lab.script("""
        from joblib import Parallel, delayed
        print("RESULT", Parallel(2)(delayed(lambda n: n // (n != 3 or flag("fixed")))(n) for n in range(9)))
    """)
    assert "ZeroDivisionError" in lab.start("--adopt").ends(3).err
    lab.raise_flag("fixed")
    assert lab.resume("--resume", "ERRORED").ends(0).result == str(list(range(9)))


@pytest.mark.slow
@pytest.mark.parametrize("module", ["study.steps.search", "study.steps"])
def test_a_module_runs_with_relative_imports_and_from_the_runs_copy(lab, module):
    (steps := lab.path / "code/study/steps").mkdir(parents=True)
    (steps.parent / "__init__.py").write_text("SCALE = 3")
    (steps.parent / "late.py").write_text("from . import SCALE")
    (steps / ("search.py" if "search" in module else "__main__.py")).write_text(
        "import hpcrun, sys\nfrom .. import SCALE\n"
        "def f(n):\n    from ..late import SCALE\n    return n * SCALE\n"
        "print('RESULT', __name__, hpcrun.map(f, range(int(sys.argv[1]))))"
    )
    assert lab.hpcrun("start", "-m", module, "--dir", "../run", "--", 2, cwd=lab.path / "code").ends(0).result
    os.rename(lab.path / "code", lab.path / "gone")
    assert lab.resume("--backend", "spawn", "--", 3).ends(0).result == "__main__ [0, 3, 6]"


@pytest.mark.parametrize("words", [["-m", "nosuch.thing"], ["-m", "script.py"], [], ["script.py", "-m", "json.tool"]])
def test_a_script_that_is_not_named_rightly_is_refused(lab, words):
    lab.script("")
    assert "-m" in lab.hpcrun("start", *words, "--dir", "run").ends(2).err
