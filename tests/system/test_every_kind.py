"""Every kind of run, with large values, a kill and a resume.

It is short and needs few libraries, because .ci/platforms runs it again on other Pythons and as another user.
"""

import signal
import sys
import textwrap

import pytest

pytestmark = pytest.mark.slow

# An argument and a result are each over 1 MiB. The first attempt is killed while number 3 is held.
WORK = """
import numpy as np

def large(n):
    return np.full(140_000, float(n))

def evaluate(array):
    n = int(array[0])
    note("began", n)
    if n == 3:
        hold()
    return array + np.random.random() + random.random()

def total(arrays):
    return float(sum(array[-1] for array in arrays))
"""
MAP = """
    state = hpcrun.restore({"n": 0, "results": []})
    while state["n"] < 5:
        state["results"] += hpcrun.map(evaluate, [large(state["n"])])
        state["n"] += 1
        hpcrun.checkpoint(state)
    print("RESULT", total(state["results"]))
"""
DRIVE = """
    class Search:
        def __init__(self):
            self.asked = 0
            self.results = []
        def ask(self):
            self.asked += 1
            return large(self.asked - 1) if self.asked <= 5 else None
        def tell(self, candidate, result):
            self.results.append(result)
    print("RESULT", total(hpcrun.drive(Search, evaluate, in_flight=1).results))
"""
CHECKPOINTS = """
    def train(_=None):
        results = hpcrun.restore([])
        while len(results) < 5:
            results.append(evaluate(large(len(results))))
            hpcrun.checkpoint(results)
        return total(results)
"""
FUTURES = """
    from concurrent.futures import ProcessPoolExecutor
    with ProcessPoolExecutor(2) as executor:
        print("RESULT", total(executor.submit(evaluate, large(n)).result() for n in range(5)))
"""
POOL = """
    import multiprocessing
    with multiprocessing.Pool(2) as pool:
        print("RESULT", total(pool.apply(evaluate, [large(n)]) for n in range(5)))
"""
JOBLIB = """
    from joblib import Parallel, delayed
    groups = [Parallel(n_jobs=2)(delayed(evaluate)(large(n)) for n in group) for group in ([0, 1], [2, 3, 4])]
    print("RESULT", total(groups[0] + groups[1]))
"""
OPTUNA = """
    import optuna
    def objective(trial):
        return trial.suggest_float("x", 0, 1) + evaluate(large(trial.number))[0]
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=1))
    study.optimize(objective, n_trials=5)
    print("RESULT", [trial.value for trial in study.trials])
"""
SCRIPTS = {
    "map": (MAP, []),
    "spawn": (MAP, ["--backend", "spawn"]),
    "drive": (DRIVE, []),
    "an evaluation's checkpoints": (
        CHECKPOINTS + '    print("RESULT", hpcrun.map(train, [0]))',
        [],
    ),
    "own work": (CHECKPOINTS + '    print("RESULT", train())', []),
    "futures": (FUTURES, ["--adopt"]),
    "multiprocessing": (POOL, ["--adopt"]),
    "joblib": (JOBLIB, ["--adopt"]),
    "optuna": (OPTUNA, ["--adopt"]),
}


def kill_when_held(lab, command):
    command.until(lambda: lab.notes()["holding"], "an evaluation held").signal(signal.SIGKILL).ends(
        -9
    )
    lab.assert_no_process()
    lab.drop_flag()


@pytest.mark.parametrize("kind", SCRIPTS)
def test_a_script_that_is_killed_gives_the_same_answer(lab, kind):
    script, flags = SCRIPTS[kind]
    lab.script(WORK + textwrap.dedent(script))
    expected = lab.unbroken("--workers", 1, *flags)
    lab.raise_flag()
    kill_when_held(lab, lab.start("--workers", 2, *flags))
    resumed = lab.resume("--workers", 1).ends(0)
    assert resumed.result == expected
    assert "Traceback" not in resumed.err
    assert (lab.notes()["began 0"], lab.notes()["began 3"]) == (1, 2)
    lab.hpcrun("verify", "run").ends(0)


def test_each_task_in_joblibs_own_workers_has_a_stream_from_the_seed(lab):
    lab.script("""
        import numpy as np
        from joblib import Parallel, delayed
        def draw():
            return [random.random(), np.random.rand(), np.random.default_rng().random()]
        def evaluate(_):
            parallel = Parallel(n_jobs=2, batch_size=int(os.environ["BATCH_SIZE"]))
            calls = [parallel(delayed(draw)() for _ in range(20)) for _ in range(2)]
            return sum(calls[0] + calls[1], [])
        draws = sum(hpcrun.map(evaluate, [0, 1]), [])
        print("RESULT", len(set(draws)), sum(draws))
    """)
    one, three = (
        lab.start("--workers", 1, run=f"run-{size}", env={"BATCH_SIZE": size}).ends(0).result
        for size in "13"
    )
    assert one.startswith("240 ")
    assert one == three


def test_a_sweep_that_is_killed_runs_each_finished_row_once(lab):
    program = """
        n = int(sys.argv[1])
        note("began", n)
        print("x" * 2_000_000)
        if n == 2:
            hold()
        print(f"loss={n * n}")
    """
    lab.script(program, "program.py")
    lab.raise_flag()
    command = ["--", sys.executable, lab.path / "program.py", "{n}"]
    sweep = lab.hpcrun(
        "sweep", "--dir", "run", "--grid", "n=1,2,3", "--metric", "loss", "--workers", 1, *command
    )
    # The outcome of a program is recorded a moment after the next row has begun.
    sweep.until(
        lambda: lab.notes()["holding"] and lab.counts().get("finished"), "the first row's result"
    )
    kill_when_held(lab, sweep)
    lab.resume().ends(0)
    assert [row["metrics"]["loss"] for row in lab.results()] == [1, 4, 9]
    assert (lab.notes()["began 1"], lab.notes()["began 2"]) == (1, 2)
    assert "loss=4" in lab.hpcrun("logs", "run", 1).ends(0).out
    assert "complete" in lab.hpcrun("status", "run").ends(0).out.lower()


def test_a_program_below_a_shell_is_killed_then_stopped_and_then_finishes(lab):
    program = """
        def save(*_):
            note("saved")
            sys.exit(0)
        signal.signal(signal.SIGTERM, save)
        hold()
        print("RESULT done")
    """
    lab.script(program, "program.py")
    lab.raise_flag()
    kill_when_held(
        lab,
        lab.hpcrun("run", "--dir", "run", "--", "sh", "-c", f"{sys.executable} program.py; true"),
    )
    lab.raise_flag()
    lab.interrupt(lab.resume(), holding=2)
    lab.assert_no_process()
    assert lab.notes()["saved"] == 1
    lab.drop_flag()
    assert lab.resume().ends(0).result == "done"


def test_a_loop_may_follow_lambdas_that_a_comprehension_has_made(lab):
    lab.script("""
        constraints = [lambda x: x[i] for i in range(3)]
        rows = []
        for n in hpcrun.loop(range(3), rows=rows):
            rows.append(n)
        print("RESULT", rows)
    """)
    assert lab.start().ends(0).result == "[0, 1, 2]"
