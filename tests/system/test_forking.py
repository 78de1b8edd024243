"""What forked workers share with the script: its open files, and the runtimes that it has started."""

import subprocess

import pytest

from support.scripts import edited

LARGE = "large libraries are installed by .ci/run, or by make large-libraries"


@pytest.mark.parametrize(
    "opening", ["open('table', 'rb')", "open('table', 'a+b')", "tempfile.TemporaryFile()"]
)
def test_each_worker_reads_from_its_own_position(lab, opening):
    lab.script(f"""
        import tempfile
        rows = b"".join(bytes([n]) * 10_000 for n in range(4))
        open("table", "wb").write(rows)
        table = {opening}
        if not table.seek(0, os.SEEK_END):
            table.write(rows)
        def read(n):
            table.seek(n * 10_000)
            note("sought")
            while open(os.environ["WITNESS"]).read().count("sought") < 4:
                time.sleep(0.01)
            return set(table.read(10_000))
        print("RESULT", hpcrun.map(read, range(4)), table.tell())
    """)
    assert lab.start("--workers", 4).ends(0).result == "[{0}, {1}, {2}, {3}] 40000"
    assert lab.status()["warnings"] == []


@pytest.mark.parametrize("mode", ["w", "a", "w+"])
def test_buffered_writes_arrive_once_and_before_the_result(lab, mode):
    lab.script(f"""
        import threading
        threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
        out, kept = open("table", "{mode}"), None
        out.write("header\\n")
        def evaluate(n):
            global kept
            kept = kept or open("kept", "a")
            print(n, file=out)
            print(n, file=kept)
        with hpcrun.Executor() as executor:
            for n in range(3):
                executor.submit(evaluate, n).result()
                assert str(n) in open("table").read().split()
        hpcrun.map(evaluate, range(3, 200))
        out.write("footer\\n")
        out.close()
    """)
    lab.start("--workers", 3).ends(0)
    header, *rows, footer = (lab.path / "table").read_text().split()
    assert (header, sorted(map(int, rows)), footer) == ("header", list(range(200)), "footer")
    assert sorted(map(int, (lab.path / "kept").read_text().split())) == list(range(200))


@pytest.mark.parametrize("closes", ["None", "source.close()"])
def test_a_file_that_an_evaluation_keeps_open_is_flushed_whichever_descriptor_it_gets(lab, closes):
    lab.script(f"""
        sources, kept = [open(__file__) for _ in range(12)], []
        def evaluate(n):
            source = sources[n]
            {closes}
            kept.append(open(f"kept-{{n}}", "w"))
            kept[-1].write("written")
        with hpcrun.Executor(1) as executor:
            for n in range(12):
                executor.submit(evaluate, n).result()
                assert open(f"kept-{{n}}").read() == "written", n
    """)
    lab.start().ends(0)


@pytest.mark.parametrize(
    "wraps", ["os.fdopen(raw.fileno(), 'w')", "io.TextIOWrapper(io.BufferedWriter(raw))"]
)
def test_a_buffer_that_an_evaluation_puts_round_the_scripts_descriptor_is_flushed(lab, wraps):
    lab.script(f"""
        import io
        raw, kept = open("table", "wb", buffering=0), []
        def evaluate():
            kept.append({wraps})
            kept[-1].write("written")
        with hpcrun.Executor(1) as executor:
            executor.submit(evaluate).result()
            print("RESULT", open("table").read())
    """)
    assert lab.start().ends(0).result == "written"


def test_no_worker_holds_a_lock_once_map_has_returned(lab):
    lab.script("""
        import fcntl
        for _ in range(10):
            with open("lock", "w") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                hpcrun.map(abs, range(4))
    """)
    lab.start().ends(0)


def test_an_hdf5_file_can_be_read_back(lab):
    pytest.importorskip("h5py", reason=LARGE)
    lab.script("""
        import h5py
        with h5py.File("out.h5", "w") as out:
            out["squares"] = hpcrun.map(lambda x: x * x, range(3))
        with h5py.File("out.h5") as saved:
            print("RESULT", hpcrun.map(lambda n: int(saved["squares"][n]), range(3)))
    """)
    assert lab.start().ends(0).result == "[0, 1, 4]"


OPENMP = """
    import numpy as np
    from sklearn.cluster import KMeans
    X = np.repeat([[0.0], [9.0]], 2000, axis=0)
    def fit(k):
        return round(KMeans(k, n_init=1).fit(X).inertia_)
    fit(2)
    print("RESULT", hpcrun.map(fit, [1]), hpcrun.Executor().submit(fit, 2).result())
"""


@pytest.mark.slow
def test_a_script_with_openmp_threads_goes_over_to_spawn_and_says_so_once(lab):
    lab.script(OPENMP)
    command = lab.start("--cpus-per-eval", 2).ends(0)
    assert command.result == "[81000] 0"
    assert command.err.count("OpenMP") == command.err.count("spawn") == 1


@pytest.mark.slow
def test_a_function_that_cannot_travel_is_forked_once_openmp_has_no_threads(lab):
    lab.script(
        edited(
            OPENMP, "def fit(k):", "log = open('log', 'w')\n    def fit(k):\n        log.write('.')"
        )
    )
    command = lab.start("--cpus-per-eval", 2).ends(0)
    assert (command.result, (lab.path / "log").read_text()) == ("[81000] 0", "...")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "start"),
    [
        (
            "torch",
            "torch.set_default_dtype(torch.float64); X = torch.ones(2000, 500) * 2; third = lambda: torch.ones(1)",
        ),
        (
            "jax",
            "jax.config.update('jax_enable_x64', True); X = jax.numpy.ones(9) * 2; third = lambda: jax.numpy.ones(1)",
        ),
    ],
)
def test_fresh_workers_get_the_librarys_precision(lab, library, start):
    pytest.importorskip(library, reason=LARGE)
    lab.script(
        f"import {library}\n{start}\nprint('RESULT', hpcrun.map(lambda n: (third() / n * X.mean()).item(), [3]))"
    )
    command = lab.start("--cpus-per-eval", 2, env={"JAX_PLATFORMS": "cpu"}).ends(0)
    assert (command.result, command.err.count("spawn")) == (str([2 / 3]), 1)


def test_a_started_cuda_driver_is_not_forked(lab):
    """With a stand-in that answers as the driver does: "not initialised" until `cuInit`."""
    (lab.path / "cuda.c").write_text(
        "int code = 3; void cuInit() { code = 0; } int cuDeviceGetCount() { return code; }"
    )
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", "cuda.so", "cuda.c"],
        cwd=lab.path,
        check=True,
    )
    lab.script("""
        import ctypes, threading, types
        def is_forked(_):
            return "cuda.so" in open("/proc/self/maps").read()
        driver, lock, cupy = ctypes.CDLL("./cuda.so"), threading.Lock(), types.ModuleType("cupy")
        before = hpcrun.map(is_forked, [0])
        driver.cuInit()
        print("RESULT", before, hpcrun.map(is_forked, [0]), hpcrun.map(lambda _: lock and is_forked(0), [0]))
        hpcrun.map(lambda _: lock and cupy, [0])
    """)
    command = lab.start().ends(1)
    assert command.result == "[True] [False] [True]"
    assert (
        "started CUDA, so workers cannot be forked from it, and lock, which the function reads,"
        in command.err
    )


@pytest.mark.slow
def test_blas_pandas_and_tqdm_leave_the_fork_alone(lab):
    lab.script("""
        import numpy as np, pandas as pd, sklearn.cluster, tqdm
        X = np.ones((900, 900))
        frame, bar = pd.DataFrame(X @ X), tqdm.tqdm(total=4)
        def evaluate(n):
            bar.update()
            return (X @ frame.to_numpy())[n, n].item()
        print("RESULT", hpcrun.map(evaluate, range(4)))
    """)
    command = lab.start("--cpus-per-eval", 2).ends(0)
    assert (command.result, "spawn" in command.err, lab.status()["warnings"]) == (
        str([810000.0] * 4),
        False,
        [],
    )


@pytest.mark.slow
def test_what_the_script_has_set_reaches_the_function_after_openmp(lab):
    (lab.path / "helper.py").write_text("class Config:\n    scale = 1")
    calls = """
    import decimal, helper
    helper.Config.scale, decimal.getcontext().prec = 10, 3
    print("RESULT", hpcrun.map(lambda k: fit(k) + helper.Config.scale, [2]), end=" ")
    print(hpcrun.map(lambda n: str(decimal.Decimal(1) / n), [3]))
    """
    lab.script(OPENMP.partition("    print")[0] + calls)
    assert lab.start("--cpus-per-eval", 2).ends(0).result == "[10] ['0.333']"
