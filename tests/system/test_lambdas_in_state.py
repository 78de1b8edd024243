"""A lambda in a checkpoint goes on reading the script's own globals, as a named function does."""

import textwrap

import hpcrun
import pytest

PRELUDE = """
def fail_once(step):
    if step == 3 and flag("fail"):
        raise SystemExit(1)
"""
SCRIPTS = {
    "a global that a loop has in its state": """
        class Model: time = total = 0
        model = Model()
        model.force = lambda: model.time
        for step in hpcrun.loop(range(6), model=model):
            fail_once(step)
            model.time += 1
            model.total += model.force()
        print("RESULT", model.total)
    """,
    "a global that is bound anew in each pass": """
        step, total, double = hpcrun.restore((0, [1], lambda: 2 * total[0]))
        while step < 6:
            fail_once(step)
            step, total = step + 1, [double()]
            hpcrun.checkpoint((step, total, double))
        print("RESULT", total)
    """,
    "a part of the state that only the lambda names": """
        rows = []
        state = hpcrun.restore({"rows": rows, "count": lambda: len(rows)})
        while state["count"]() < 6:
            fail_once(len(state["rows"]))
            state["rows"].append(state["count"]())
            hpcrun.checkpoint(state)
        print("RESULT", state["rows"])
    """,
    "a global that only the loop assigns": """
        state = {"last": lambda: 0, "total": 0}
        for step in hpcrun.loop(range(6), state=state):
            fail_once(step)
            state["total"] += state["last"]()
            square = step**2
            state["last"] = lambda: square
        print("RESULT", state["total"])
    """,
    "a global that the loop has made and put in its state": """
        state = {"total": 0}
        for step in hpcrun.loop(range(6), state=state):
            if step == 0:
                rows = []
                state.update(rows=rows, count=lambda: len(rows))
            fail_once(step)
            state["rows"].append(step)
            state["total"] += state["count"]()
        print("RESULT", state["total"])
    """,
}
CARRIED = """
    RATE = {"now": 0}
    state = hpcrun.restore({"step": 0, "total": 0, "rate": lambda: RATE["now"]})
    while state["step"] < 6:
        fail_once(state["step"])
        RATE["now"] = state["step"]
        state["total"] += state["rate"]()
        state["step"] += 1
        hpcrun.checkpoint(state)
    print("RESULT", state["total"])
"""


def resume_to_the_same_answer(lab, script):
    lab.script(PRELUDE + textwrap.dedent(script))
    expected = lab.unbroken()
    lab.raise_flag("fail")
    lab.start("--checkpoint-every", "0.000001s").ends(1)
    lab.drop_flag("fail")
    assert lab.resume().ends(0).result == expected
    return [text for text in lab.status()["warnings"] if "lambda" in text]


@pytest.mark.slow
@pytest.mark.parametrize("case", SCRIPTS)
def test_it_resumes_exactly(lab, case):
    assert resume_to_the_same_answer(lab, SCRIPTS[case]) == []


@pytest.mark.slow
def test_a_global_that_has_another_value_after_the_resume_is_named(lab):
    (warning,) = resume_to_the_same_answer(lab, CARRIED)
    assert "reads RATE" in warning


@pytest.mark.slow
def test_a_program_that_reads_the_checkpoint_gets_the_globals_as_they_were(lab):
    lab.script(PRELUDE + textwrap.dedent(CARRIED))
    lab.start().ends(0)
    assert hpcrun.open_run(lab.path / "run").checkpoint()["rate"]() == 5
