"""A script of which nothing is recorded is told so early, with what would record it."""

from textwrap import dedent

import pytest

STEPS = """
import os, time
def step():
    time.sleep(0.03)
def simulate(n):
    for _ in range(3):
        step()
    return n
def rounds():
    while os.path.exists("hold"):
        yield 1
"""
CASES = {
    "add --record simulate.": "def main():\n    for n in rounds():\n        simulate(n)\nmain()",
    "add --record steps:simulate.": "import steps\nfor n in rounds():\n    steps.simulate(n)",
    "the loop at line 13 of script.py": (
        "def main():\n    for n in rounds():\n        time.sleep(0.1)\nmain()"
    ),
    "may be in quick. To record each call, add --record quick.": (
        "import sched\ndef quick(): return 0\n"
        "timer = sched.scheduler()\ntimer.enter(600, 0, quick)\ntimer.run()"
    ),
    "add --adopt": "import multiprocessing\nmultiprocessing.Pool(1).map(time.sleep, [600])",
    "give it n_jobs=-1 and add --adopt": (
        "from joblib import Parallel, delayed\n"
        "Parallel(1)(delayed(time.sleep)(0.1) for n in rounds())"
    ),
}


def write(lab, advice):
    (lab.path / "steps.py").write_text(STEPS)
    (lab.path / "script.py").write_text(STEPS + CASES[advice])
    lab.raise_flag()


@pytest.mark.parametrize("advice", CASES)
def test_the_advice_comes_long_before_the_limit_and_status_keeps_it(lab, advice):
    write(lab, advice)
    first = lab.start("--walltime", "15s", "--grace", "1s")
    first.until(lambda: "Warning: Nothing has been recorded" in first.err)
    first.until(lambda: any(advice in text for text in lab.status()["warnings"]))
    said = first.signal(15).ends(75).err
    assert ("Go on with" in said, "time limit" in said) == (False, False)
    assert advice in said.partition("Nothing was recorded")[2]
    assert "--record main" not in said


def test_once_it_is_followed_it_is_gone(lab):
    write(lab, "add --record simulate.")
    first = lab.start("--walltime", "10s", "--grace", "1s")
    first.until(lambda: "Warning" in first.err).signal(15).ends(75)
    second = lab.resume("--record", "simulate")
    second.until(lambda: lab.counts().get("finished"))
    lab.drop_flag()
    second.ends(0)
    assert lab.status()["warnings"] == []


@pytest.mark.slow
def test_check_gives_the_same_advice(lab):
    write(lab, "add --record simulate.")
    assert "add --record simulate." in lab.hpcrun("check", "script.py", "--time", "16s").ends(1).out


BRIEF = {
    "deap.benchmarks:sphere": """
        from deap import base, benchmarks
        toolbox = base.Toolbox()
        toolbox.register("evaluate", benchmarks.sphere)
    """,
    "leap_ec.binary_rep.problems:MaxOnes.evaluate": """
        from leap_ec.problem import ScalarProblem
        from leap_ec.binary_rep.problems import MaxOnes
    """,
    "pymoo.core.problem:Problem.do": """
        from pymoo.core.problem import ElementwiseProblem
        class Sphere(ElementwiseProblem):
            def _evaluate(self, x, out):
                out["F"] = x @ x
    """,
    "square": """
        def items(): return [1, 2]
        def square(x): return x * x
        for x in items():
            square(x)
    """,
    "misfit": """
        import types
        def show(x): print(x)
        def misfit(x): return x * x
        problem = types.SimpleNamespace(callback=show)
        problem.function = misfit
    """,
}


@pytest.mark.parametrize("name", BRIEF)
def test_an_objective_that_is_too_quick_to_be_sampled_is_named(lab, name):
    (lab.path / "script.py").write_text(dedent(BRIEF[name]) + "import time; time.sleep(600)")
    command = lab.start("--walltime", "15s", "--grace", "1s")
    command.until(lambda: "Warning" in command.err).signal(15).ends(75)
    assert f"add --record {name}." in command.err


def test_a_function_that_works_by_its_side_effects_is_not_advised(lab):
    lab.script("""
        def assign_fitness(genome):
            genome["fitness"] = fitness(genome)
        def fitness(genome):
            time.sleep(0.01)
            return 1
        while True:
            assign_fitness({})
    """)
    command = lab.start("--walltime", "15s", "--grace", "1s")
    command.until(lambda: "Warning" in command.err).signal(15).ends(75)
    assert "add --record fitness." in command.err


def test_a_script_that_ends_at_once_gets_none(lab):
    lab.script("")
    said = lab.start().ends(0).err
    assert ("Nothing was recorded" in said, "--" in said) == (True, False)
