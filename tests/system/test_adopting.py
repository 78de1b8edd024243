"""Unchanged scripts under --adopt: pools, joblib and scikit-learn."""

import os
import signal
import sys

import pytest

from support.kills import kill_twice_and_finish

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
    lab.edit(
        "import joblib;",
        "import joblib; joblib.parallel.cpu_count.__code__ = (lambda: 64).__code__;",
    )
    assert lab.resume("--workers", 5).ends(0).result == "2"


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


@pytest.mark.slow
def test_any_other_wait_for_callbacks_gets_a_message(lab):
    lab.script("""
        import concurrent.futures, threading
        (lock := threading.Lock()).acquire()
        concurrent.futures.ProcessPoolExecutor().submit(abs, 1).add_done_callback(lambda _: lock.release())
        lock.acquire()
    """)
    command = lab.start("--adopt")
    command.until(lambda: "has not let their callbacks run" in command.err).signal(
        signal.SIGKILL
    ).ends(-9)


@pytest.mark.slow
def test_joblib_calls_that_overlap_on_one_backend_leave_each_other_alone(lab):
    lab.script("""
        from joblib import Parallel, delayed, parallel_config
        with parallel_config(backend="loky", n_jobs=2):
            outer = Parallel(return_as="generator")(delayed(abs)(n) for n in range(12))
            print("RESULT", [Parallel()([delayed(abs)(-n)])[0] for n in outer])
    """)
    assert lab.start("--adopt").ends(0).result == str(list(range(12)))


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
    assert (
        lab.hpcrun("start", "-m", module, "--dir", "../run", "--", 2, cwd=lab.path / "code")
        .ends(0)
        .result
    )
    os.rename(lab.path / "code", lab.path / "gone")
    assert lab.resume("--backend", "spawn", "--", 3).ends(0).result == "__main__ [0, 3, 6]"


@pytest.mark.parametrize(
    "words", [["-m", "nosuch.thing"], ["-m", "script.py"], [], ["script.py", "-m", "json.tool"]]
)
def test_a_script_that_is_not_named_rightly_is_refused(lab, words):
    lab.script("")
    assert "-m" in lab.hpcrun("start", *words, "--dir", "run").ends(2).err


@pytest.mark.slow
def test_a_plain_folder_does_not_hide_an_installed_package_of_its_name(lab):
    (lab.path / "json").mkdir()
    (lab.path / "input").write_text("[]")
    command = lab.hpcrun("start", "-m", "json.tool", "--dir", "run", "--", "input").ends(0)
    assert command.out.strip() == "[]"


def test_failures_have_the_classes_of_the_real_pools_and_keep_ours(lab):
    lab.script("""
        import concurrent.futures as futures, joblib, multiprocessing.pool, pickle, threading
        from joblib.externals.loky.process_executor import TerminatedWorkerError
        def raised(call):
            try:
                call()
            except Exception as error:
                return error
        with futures.ProcessPoolExecutor() as executor:
            died = executor.submit(os._exit, 1).exception()
            assert isinstance(died, futures.BrokenExecutor) and isinstance(died, hpcrun.EvaluationError)
            assert not isinstance(executor.submit(sys.exit, 1).exception(), futures.BrokenExecutor)
            assert "invalid literal" in executor.submit(int, "x").exception().__cause__.tb
        with multiprocessing.Pool() as pool:
            unsent = raised(lambda: pool.apply(lambda: threading.Lock()))
            assert isinstance(unsent, multiprocessing.pool.MaybeEncodingError)
            assert isinstance(unsent, pickle.PicklingError)
            assert type(raised(lambda: pool.apply(int, "x")).__cause__) is multiprocessing.pool.RemoteTraceback
        assert isinstance(raised(lambda: joblib.Parallel(2)([joblib.delayed(os._exit)(1)])), TerminatedWorkerError)
        print("RESULT", pickle.loads(pickle.dumps(died)))
    """)
    for command in (lambda: lab.start("--adopt"), lab.resume):
        assert command().ends(0).result == "evaluation 0 errored: its process exited with code 1"


def test_what_scripts_ask_of_a_pools_results_and_workers(lab):
    lab.script("""
        import multiprocessing.pool
        def has_parent(_):
            return multiprocessing.parent_process().is_alive()
        with multiprocessing.Pool(2) as pool:
            result = pool.map_async(has_parent, range(3), chunksize=2)
            while result._number_left:
                time.sleep(0.01)
            kinds = [(result, "AsyncResult"), (result, "MapResult"), (pool.imap(abs, []), "IMapIterator")]
            print("RESULT", result.get(), [isinstance(one, getattr(multiprocessing.pool, kind)) for one, kind in kinds])
    """)
    assert (
        lab.start("--adopt").ends(0).result == lab.shell(sys.executable, "script.py").ends(0).result
    )
