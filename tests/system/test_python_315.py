"""Lazy imports. Older Pythons do not collect this file."""

import pytest

from support.scripts import edited

SCRIPT = """
    lazy import settings
    lazy from noise import generator
    lazy from fractions import Fraction
    lazy import not_installed

    def never_called():
        return not_installed.anything

    def evaluate(n):
        return float(Fraction(n, 2)) * settings.SCALE + generator.random()

    state = hpcrun.restore({"values": [], "half": lambda n: Fraction(n, 2)})
    for round in range(2):
        state["values"] += hpcrun.map(evaluate, range(4))
        hpcrun.checkpoint(state)
    print("RESULT", state["values"])
"""


@pytest.fixture
def with_modules(lab):
    (lab.path / "settings.py").write_text("SCALE = 10\n")
    (lab.path / "noise.py").write_text("import random\ngenerator = random.Random(1)\n")


@pytest.mark.parametrize("backend", ["local", "spawn"])
def test_lazy_imports_give_the_answer_of_ordinary_ones(lab, with_modules, backend):
    lab.script(edited(SCRIPT, "lazy import not_installed", "", "lazy ", ""), "eager.py")
    lab.script(SCRIPT)
    lazy = lab.start("--backend", backend, "--workers", 2).ends(0)
    assert lazy.result == lab.start("--workers", 1, script="eager.py", run="eager").ends(0).result
    assert lab.status()["warnings"] == lab.status("eager")["warnings"]


def test_a_lazy_library_is_left_for_the_workers_to_import(lab):
    lab.script("""
        lazy import colorsys
        def evaluate(n):
            return colorsys.rgb_to_hsv(n, n, n)[2]
        print("RESULT", hpcrun.map(evaluate, [1]), "colorsys" in sys.modules)
    """)
    assert lab.start().ends(0).result == "[1] False"


def test_an_edit_of_a_lazily_imported_module_is_noticed(lab, with_modules):
    lab.script("""
        lazy import settings
        print("RESULT", hpcrun.map(lambda n: n * settings.SCALE, [1]))
        sys.exit(9)
    """)
    lab.start().ends(1)
    lab.edit("10", "200", "settings.py")
    assert "The code was edited between attempts: settings.py" in lab.resume().ends(1).err
