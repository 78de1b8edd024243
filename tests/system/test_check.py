"""`hpcrun check` finds what a resume would change, and vouches only for what it tried."""

import pytest

from support.lab import LOOPS, ROOT
from support.scripts import GENERATIONS, edited

pytestmark = pytest.mark.slow


def check(lab, *flags, code, script="script.py"):
    return lab.hpcrun("check", script, "--time", "100s", *flags).ends(code).out


@pytest.mark.parametrize(
    ("old", "new", "code", "saying"),
    [
        ("", "", 0, "It resumes exactly"),
        (
            "(generation, total, rng))",
            "(generation, total, np.random.default_rng(1)))",
            4,
            "is not the one",
        ),
        ("x + shift", "time.time()", 4, "run twice on the same candidate"),
        ("return x + shift", "return 1 / 0", 3, "ZeroDivisionError"),
    ],
)
def test_check(lab, old, new, code, saying):
    lab.script(edited(GENERATIONS, old, new))
    assert saying in check(lab, "--", 100, code=code)


def test_it_says_what_it_had_no_time_for(lab):
    lab.script(
        "hpcrun.map(lambda _: (hpcrun.checkpoint(hpcrun.restore(0)), time.sleep(3600)), [0])"
    )
    out = check(lab, "--time", "20s", code=0)
    assert "no evaluation finished in time" in out
    assert "resumes exactly" not in out
    gaps = [line for line in out.splitlines() if line.endswith("(no time).")]
    assert [
        sum(step in gap for gap in gaps) for step in ("new worker", "after others", "interrupted")
    ] == [1, 1, 1]


BY_CHECKPOINT = """
    def anneal(_):
        heat = 1.0
        step, x = hpcrun.restore((0, 0.0))
        while step < 6:
            step, x, heat = step + 1, x + heat * random.random(), heat / 2
            hpcrun.checkpoint((step, x))
        return {"best": [x]}
    hpcrun.map(anneal, range(2))
"""
BY_ITS_OWN_MEANS = """
    import json
    def anneal(_):
        heat, path = 1.0, hpcrun.current().directory / "state"
        step, x = json.loads(path.read_text()) if path.exists() else (0, 0.0)
        while step < 6 and not hpcrun.current().stop_requested:
            step, x, heat = step + 1, x + heat, heat / 2
        path.write_text(json.dumps((step, x)))
        return {"best": [x], "folder": str(path)}
    hpcrun.map(anneal, range(2))
"""


@pytest.mark.parametrize("script", [BY_CHECKPOINT, BY_ITS_OWN_MEANS], ids=["checkpoint", "folder"])
def test_state_that_an_evaluation_leaves_out_is_found(lab, script):
    lab.script(script)
    out = check(lab, code=4)
    assert "evaluation 0 of anneal gave another result after it was interrupted" in out
    assert "result['best'][0] was " in out
    lab.edit("step, x = ", "step, x, heat = ")
    lab.edit("(0, 0.0)", "(0, 0.0, 1.0)")
    lab.edit("((step, x))", "((step, x, heat))")
    assert "Checked on 2 evaluations: whether an evaluation that is interrupted" in check(
        lab, code=0
    )


def test_state_that_no_watch_can_see_is_found_and_the_options_of_an_attempt_apply(lab):
    lab.script("""
        def count(_):
            os.environ["CALLS"] = os.environ.get("CALLS", "") + "."
            return {"calls": len(os.environ["CALLS"]), "at": time.time()}
        hpcrun.map(count, range(4))
    """)
    assert "add --ignore result.at" in check(lab, code=4)
    assert "what its worker had run before" in check(
        lab, "--ignore", "result.at", "--workers", 4, code=4
    )
    out = check(
        lab, "--ignore", "at", "--isolate", "--remote", "mirror", "--on-end", "touch ended", code=0
    )
    assert "Not checked: --remote" in out
    assert not any((lab.path / name).exists() for name in ("mirror", "ended"))


def test_a_small_set_that_hashes_by_address_is_found(lab):
    lab.script("""
        class A: pass
        class B: pass
        class C: pass
        class D: pass
        KINDS = {A, B, C, D}
        hpcrun.map(len, [kind.__name__ for kind in KINDS])
    """)
    assert "KINDS is a set of objects that hash by address" in check(lab, code=4)


SCRIPTS = sorted({*ROOT.glob("examples/*.py"), *LOOPS.glob("*_*.py")} - {LOOPS / "cma_clock.py"})


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_a_sound_script_passes_with_no_warning(lab, script):
    out = check(
        lab,
        "--time",
        "45s",
        *["--adopt"] * (script.name in ("grid_search.py", "anneal.py")),
        code=0,
        script=script,
    )
    assert "Warning" not in out


def test_every_function_is_run_again_and_errors_are_not_passed_over(lab):
    lab.script("""
        def refine(n):
            return time.time() if flag("clock") else 1 / n
        hpcrun.map(abs, range(60))
        hpcrun.map(refine, range(3), on_error=str)
    """)
    out = check(lab, code=0)
    assert ("1 evaluation errored" in out, "resumes exactly" in out) == (True, False)
    lab.raise_flag("clock")
    assert "evaluation 60 of refine gave another result" in check(lab, code=4)


def test_the_note_that_an_evaluation_sets_a_handler_is_not_taken_for_its_output(lab):
    lab.script("""
        def evaluate(n):
            signal.signal(signal.SIGTERM, lambda *_: None)
            return n
        print(hpcrun.map(evaluate, range(3)))
    """)
    assert "Warning" not in check(lab, "--time", "20s", code=0)
