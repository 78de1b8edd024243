"""Libraries that are too old, or lack a name that hpcrun uses."""

import pytest


@pytest.mark.parametrize(
    ("library", "version", "reason"),
    [
        ("joblib", "1.1.1", "it is older than 1.2"),
        ("keras", "2.15.0", "it is older than 3.0"),
        ("optuna", "9.0.0", "it has no optuna.progress_bar._ProgressBar"),
        ("jax", "9.0.0", "it is not built as hpcrun expects (ModuleNotFoundError"),
    ],
)
def test_a_library_outside_its_range_gets_one_warning(lab, library, version, reason):
    (lab.path / f"{library}.py").write_text(f"__version__ = {version!r}")
    lab.script(f"""
        import {library}
        state = hpcrun.restore(0)
        hpcrun.checkpoint(state)
        print("RESULT", hpcrun.map(abs, [-1, -2]))
    """)
    ran = lab.start("--adopt").ends(0)
    assert (ran.result, ran.err.count("Warning")) == ("[1, 2]", 1)
    assert f"no support for {library} {version}: {reason}" in ran.err


@pytest.mark.parametrize("backend", ["local", "spawn"])
def test_so_does_one_that_only_the_workers_import(lab, backend):
    (lab.path / "torch.py").write_text("__version__ = '1.0'")
    lab.script("""
        def version(_):
            import torch
            return torch.__version__
        print("RESULT", *hpcrun.map(version, range(3)))
    """)
    ran = lab.start("--backend", backend, "--workers", 2).ends(0)
    assert (ran.result, ran.err.count("no support for torch 1.0")) == ("1.0 1.0 1.0", 1)


def test_an_import_survives_a_library_that_has_the_names_and_refuses_the_patch(lab):
    lab.script("""
        sys.modules["hpcrun.adopt.joblib"] = None
        from joblib import Parallel, delayed
        print("RESULT", Parallel(2, backend="multiprocessing")(delayed(abs)(-n) for n in range(3)))
    """)
    ran = lab.start("--adopt-only", "joblib").ends(0)
    assert (ran.result, ran.err.count("no support for joblib"), "Adopted" in ran.err) == (
        "[0, 1, 2]",
        1,
        False,
    )


def test_a_library_is_not_judged_while_it_is_being_imported(lab):
    (lab.path / "tqdm").mkdir()
    (lab.path / "tqdm" / "std.py").write_text(
        "import hpcrun\nhpcrun.map(abs, [-1])\nclass TMonitor: pass\nclass tqdm:\n    set_lock = classmethod(id)"
    )
    (lab.path / "tqdm" / "__init__.py").write_text("from tqdm.std import tqdm")
    lab.script("import tqdm")
    assert "no support" not in lab.start().ends(0).err


@pytest.mark.slow
def test_workers_can_use_joblib_after_the_script_has(lab):
    lab.script("""
        from joblib import Parallel, delayed
        def score(x):
            parallel = held if x == 1 else Parallel(2)
            return sum(parallel(delayed(abs)(x + n) for n in range(4)))
        with Parallel(2) as held:
            print("RESULT", score(1), hpcrun.map(score, [1, 2]), score(1))
    """)
    assert lab.start("--workers", 2).ends(0, timeout_s=90).result == "10 [10, 14] 10"


def test_an_error_that_says_nothing_of_the_library_is_not_taken_for_a_misfit(lab):
    lab.script("""
        from hpcrun import libraries
        def interrupted(library):
            raise TimeoutError
        libraries.on_import(interrupted)
        try:
            import tqdm
        except TimeoutError:
            print("RESULT raised")
    """)
    ran = lab.start().ends(0)
    assert (ran.result, "no support" in ran.err) == ("raised", False)


def test_an_import_survives_a_numpy_that_does_not_call_its_hook_for_seeds(lab):
    lab.script("""
        import types
        from hpcrun.system import patches
        patches.NUMPY_RANDBITS = types.SimpleNamespace(apply=lambda module, hook: None)
        import numpy.random
        print("RESULT", hpcrun.map(abs, [-1]))
    """)
    ran = lab.start().ends(0)
    assert (ran.result, ran.err.count("no support for numpy.random")) == ("[1]", 1)
    assert "does not take its seed from" in ran.err
