"""Workers that are not forked from the script: what travels to them, and what is paid only once."""

import pytest

from support.lab import LOOPS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("on_loopback")]
ENGINES = ["dask", "ray"]


WARM = """
    import helper
    import numpy as np
    TABLE, SEEN = np.arange(1e6), []
    def evaluate(n):
        SEEN.append(n)
        TABLE[0] += 1
        return helper.FACTOR * GENERATION, len(SEEN), TABLE[0]
    answer = []
    for GENERATION in (1, 1, 2, 3):
        helper.FACTOR = 10 if GENERATION < 3 else 100
        answer += hpcrun.map(evaluate, [GENERATION])
        note("pieces", sum(entry.stat().st_size for entry in os.scandir("run/checkpoints")) // 8_000_000)
        note("file", max(os.scandir("run/checkpoints"), key=lambda entry: entry.stat().st_size).name)
    print("RESULT", [(int(a), b, int(c)) for a, b, c in answer])
"""


@pytest.mark.parametrize("backend", ["spawn", *ENGINES])
def test_imports_and_large_globals_are_paid_once_and_each_call_sees_the_script_as_it_is(
    lab, backend
):
    lab.script("note('imported')\nprint('from an import')\nFACTOR = 1", "helper.py")
    lab.script(WARM)
    command = lab.start("--backend", backend).ends(0)
    assert command.result == str([(10, 1, 1), (10, 1, 1), (20, 1, 1), (300, 1, 1)])
    assert (lab.notes()["imported"], lab.notes()["pieces 1"], len(lab.notes())) == (
        2,
        4,
        3,
    )  # the script imports too
    assert (command.out.count("from an import"), list(lab.path.glob("run/checkpoints/*"))) == (
        1,
        [],
    )


def test_spare_workers_begin_afresh_and_end_while_the_script_goes_on(lab):
    lab.script("""
        SEEN = []
        def evaluate(n):
            time.sleep(0.05)  # so that the next call's spares are forked meanwhile
            SEEN.append(n)
            return os.getpid(), os.getppid(), len(SEEN)
        rows = [hpcrun.map(evaluate, [n])[0] for n in range(5)]
        while any(os.path.exists(f"/proc/{pid}") for row in rows for pid in row[:2]):
            time.sleep(0.01)
        print("RESULT", [seen for _, _, seen in rows])
    """)
    assert lab.start("--backend", "spawn").ends(0).result == "[1, 1, 1, 1, 1]"


@pytest.mark.parametrize(
    "start",
    [
        "THING = threading.Thread(target=time.sleep, args=(600,), daemon=True); THING.start()",
        "THING = open('x', 'w')",
    ],
)
def test_what_a_fork_would_not_survive_is_imported_by_each_worker(lab, start):
    lab.script(
        f"import threading\nPID = os.getpid()\n{start}\ndef pid(): return globals()['P' + 'ID']",
        "helper.py",
    )
    lab.script(
        "import helper\nprint('RESULT', [hpcrun.map(lambda n: helper.pid() == os.getpid(), [n]) for n in (1, 2)])"
    )
    assert lab.start("--backend", "spawn").ends(0).result == "[[True], [True]]"


def test_a_module_that_the_script_reloads_is_imported_anew(lab):
    lab.script("""
        import importlib, pathlib
        answer = []
        for text in ("1", "22"):
            pathlib.Path("helper.py").write_text(f"def value(): return {text}")
            importlib.invalidate_caches()
            helper = importlib.reload(importlib.import_module("helper"))
            answer += hpcrun.map(lambda n: helper.value(), [1])
        print("RESULT", answer)
    """)
    assert lab.start("--backend", "spawn").ends(0).result == "[1, 22]"


@pytest.mark.parametrize("backend", ["spawn", "dask"])
def test_what_the_script_has_set_in_its_modules_and_environment_travels(lab, backend):
    (lab.path / "held.py").write_text("RATE = 0")
    (lab.path / "looked_up.py").write_text("WIDTH = 0")
    model = """
        import threading
        class Simulator:
            def __init__(self):
                self.lock, self.options = threading.Lock(), {"scale": 0, "lock": threading.Lock()}
            def method(self):
                return 0
        SIMULATOR = Simulator()
        def score():
            return SIMULATOR.options["scale"], SIMULATOR.method()
    """
    lab.script(model, "model.py")
    lab.script("""
        import types, held, looked_up, model
        holder = types.SimpleNamespace(module=held)
        model.SIMULATOR.options["scale"], held.RATE, looked_up.WIDTH, os.environ["SIZE"] = 1, 3, 4, "5"
        model.Simulator.method = lambda self: 2
        def evaluate(name):
            return *model.score(), holder.module.RATE, getattr(looked_up, name), int(os.environ["SIZE"])
        print("RESULT", hpcrun.map(evaluate, ["WIDTH"]))
    """)
    assert lab.start("--backend", backend).ends(0).result == "[(1, 2, 3, 4, 5)]"


def test_deaps_classes_reach_a_fresh_worker(lab):
    script = LOOPS / "deap_gp_snapshot.py"
    assert lab.unbroken("--backend", "spawn", script=script) == lab.unbroken(
        "--workers", 4, script=script
    )


def test_a_global_that_cannot_travel_is_named(lab):
    lab.script("import threading\nLOCK = threading.Lock()\nhpcrun.map(lambda x: LOCK, [1])")
    assert "LOCK, which the function reads," in lab.start("--backend", "spawn").ends(1).err


def test_a_function_gets_the_sys_module_where_numpy_is_not_imported(lab):
    lab.script("print('RESULT', hpcrun.map(lambda _: sys.__name__, [0]), 'numpy' in sys.modules)")
    assert lab.start("--backend", "spawn").ends(0).result == "['sys'] False"


def test_the_scripts_builtins_are_the_module_in_a_fresh_worker(lab):
    lab.script("""
        def size(items):
            return __builtins__.len(items)
        with hpcrun.Executor() as executor:
            submitted = executor.submit(size, [1]).result()
        print("RESULT", submitted, hpcrun.map(lambda n: __builtins__.abs(n), [-2]))
    """)
    assert lab.start("--backend", "spawn").ends(0).result == "1 [2]"


def test_the_options_of_sklearn_and_pandas_reach_a_fresh_worker(lab):
    lab.script("""
        import pandas, sklearn
        from sklearn.preprocessing import StandardScaler
        def evaluate(n):
            scaled = StandardScaler().fit_transform([[0], [n]])
            return type(scaled).__name__, pandas.get_option("compute.use_bottleneck")
        sklearn.set_config(transform_output="pandas")
        pandas.set_option("compute.use_bottleneck", False)
        print("RESULT", hpcrun.map(evaluate, [1]))
    """)
    assert lab.start("--backend", "spawn").ends(0).result == "[('DataFrame', False)]"


def test_an_option_of_jax_that_is_an_enum_reaches_a_fresh_worker(lab):
    jax = pytest.importorskip("jax", reason="JAX is large, so only .ci/run installs it")
    if "jax_explicit_x64_dtypes" not in jax.config.values:
        pytest.skip("this version of JAX lacks the option")
    lab.script("""
        import jax
        jax.config.update("jax_explicit_x64_dtypes", "allow")
        print("RESULT", hpcrun.map(lambda n: str(jax.numpy.ones(n, "float64").dtype), [1]))
    """)
    command = lab.start("--backend", "spawn", env={"JAX_PLATFORMS": "cpu"}).ends(0)
    assert command.result == "['float64']"
    assert "no support" not in command.err


def test_the_scripts_options_win_over_those_that_a_workers_import_sets(lab):
    # With a file left open, each worker imports the module for itself.
    helper = """
        import numpy
        numpy.seterr(divide="raise")
        LOG = open("log", "w")
        def on_division(_):
            return numpy.geterr()["divide"]
    """
    lab.script(helper, "helper.py")
    lab.script("""
        import helper, numpy
        numpy.seterr(divide="ignore")
        print("RESULT", hpcrun.map(helper.on_division, [1]))
    """)
    assert lab.start("--backend", "spawn").ends(0).result == "['ignore']"
