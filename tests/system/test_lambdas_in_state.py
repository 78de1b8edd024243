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
    "variables of main that stay as they are, or are in the state": """
        def main():
            scale, rows, size = [2], [], 0
            def adder(size):
                return lambda: size
            rows, count, add = hpcrun.restore((rows, lambda: scale[0] * len(rows), adder(1)))
            while len(rows) < 6:
                fail_once(len(rows))
                size = len(rows)
                rows.append(count() + add() + (lambda: size)())
                hpcrun.checkpoint((rows, count, add))
            print("RESULT", rows)
        main()
    """,
    "a variable of main, in a lambda that each pass makes anew": """
        def main():
            step, total, get = hpcrun.restore((0, 0, None))
            while step < 6:
                fail_once(step)
                step, get = step + 1, lambda: step
                total += get()
                hpcrun.checkpoint((step, total, get))
            print("RESULT", total)
        main()
    """,
}
CAPTURING = {
    "assigned": """
        def main():
            rate = 0
            state = hpcrun.restore({"step": 0, "rate": lambda: rate})
            while state["step"] < 6:
                fail_once(state["step"])
                rate = state["step"] = state["step"] + 1
                hpcrun.checkpoint(state)
        main()
    """,
    "changed in place": """
        def main():
            rate = {"now": 0}
            state = hpcrun.restore({"step": 0, "rate": lambda: rate["now"]})
            while state["step"] < 6:
                fail_once(state["step"])
                rate["now"] = state["step"] = state["step"] + 1
                hpcrun.checkpoint(state)
        main()
    """,
    "captured inside a loop": """
        def main():
            state = {}
            for rate in hpcrun.loop(range(6), state=state):
                fail_once(rate)
                state.setdefault("rate", lambda: rate)
        main()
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
@pytest.mark.parametrize("case", CAPTURING)
def test_a_captured_variable_that_its_copy_does_not_follow_is_named(lab, case):
    lab.script(PRELUDE + textwrap.dedent(CAPTURING[case]))
    lab.raise_flag("fail")
    lab.start("--checkpoint-every", "0.000001s").ends(1)
    lab.drop_flag("fail")
    lab.resume().ends(0)
    (warning,) = [text for text in lab.status()["warnings"] if "lambda" in text]
    assert "its own copy of main()'s variable rate," in warning


@pytest.mark.slow
def test_a_program_that_reads_the_checkpoint_gets_the_globals_as_they_were(lab):
    lab.script(PRELUDE + textwrap.dedent(CARRIED))
    lab.start().ends(0)
    assert hpcrun.open_run(lab.path / "run").checkpoint()["rate"]() == 5


def test_a_captured_object_that_is_in_the_state_gets_no_warning(lab):
    lab.script("""
        import types
        def main():
            search = types.SimpleNamespace(step=0)
            search.rate = lambda: 1 + search.step
            restored = hpcrun.restore(search)
            while restored.step < int(sys.argv[1]):
                restored.step += restored.rate()
                hpcrun.checkpoint(restored)
            print("RESULT", restored.step)
        main()
    """)
    lab.start("--", 3).ends(0)
    resumed = lab.resume("--", 10).ends(0)
    assert (resumed.result, "own copy" in resumed.err) == ("15", False)
