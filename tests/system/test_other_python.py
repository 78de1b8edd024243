"""A run that goes on under another minor version of Python.

The first attempt is made by the interpreter in OTHER_PYTHON, as .ci/platforms sets it. Without one, this Python makes
it, and records another version as its own.
"""

import os
import subprocess
import textwrap

import hpcrun
import pytest

from support.scripts import edited

pytestmark = pytest.mark.slow

OTHER = os.environ.get("OTHER_PYTHON")
PRETENDING = """
if "PRETEND" in os.environ:
    import platform
    platform.python_version = lambda: "3.9.1"
"""


@pytest.fixture(scope="module")
def version():
    if not OTHER:
        return "3.9"
    return subprocess.check_output([OTHER, "--version"], text=True).split()[1].rpartition(".")[0]


def as_other(lab, *args):
    if OTHER:
        return lab.shell(OTHER, "-m", "hpcrun", *args)
    return lab.hpcrun(*args, env={"PRETEND": "1"})


def begin(lab, script):
    """The other Python runs the script until it exits at `stop`."""
    lab.script(PRETENDING + textwrap.dedent(script))
    lab.raise_flag("stop")
    as_other(lab, "start", "script.py", "--dir", "run", "--seed", 7).ends(1)
    lab.drop_flag("stop")


def assert_refused(lab, version, what):
    before = lab.lines(), sorted(os.listdir(lab.path / "run" / "checkpoints")), lab.counts()
    said = lab.resume().ends(4).err
    assert what in said
    assert f"Resume with Python {version}." in said
    assert (
        lab.lines(),
        sorted(os.listdir(lab.path / "run" / "checkpoints")),
        lab.counts(),
    ) == before


def test_a_checkpoint_that_replay_can_make_again_is_passed_over(lab, version):
    begin(
        lab,
        """
        def evaluate(x):
            note(x)
            return x * x
        state = hpcrun.restore({"step": 0, "total": 0, "rate": lambda step: 2 * step + 1})
        while state["step"] < 7:
            if state["step"] == 5 and flag("stop"):
                sys.exit(9)
            state["total"] += sum(hpcrun.map(evaluate, [state["rate"](state["step"])]))
            state["step"] += 1
            hpcrun.checkpoint(state)
        print("RESULT", state["total"])
        """,
    )
    with pytest.raises(hpcrun.HpcrunError, match=f"Open it with Python {version}"):
        hpcrun.open_run(lab.path / "run").checkpoint()
    resumed = lab.resume().ends(0)
    assert resumed.result == "455"
    assert "replays from its top" in resumed.err
    assert set(lab.notes().values()) == {1}
    assert hpcrun.open_run(lab.path / "run").checkpoint()["rate"](3) == 7


OWN_WORK = """
    import cloudpickle
    class PicklesItself:
        def __getstate__(self):
            return cloudpickle.dumps(lambda: 1)
        def __setstate__(self, state):
            self.function = cloudpickle.loads(state)
    def local_object():
        class Local:
            def method(self):
                return 1
        return Local()
    state = hpcrun.restore({"step": 0, "part": PART})
    while state["step"] < 5:
        if state["step"] == 3 and flag("stop"):
            sys.exit(9)
        note(state["step"])
        state["step"] += 1
        hpcrun.checkpoint(state)
"""


@pytest.mark.parametrize("part", ["lambda: 1", "PicklesItself()"])
def test_a_checkpoint_of_own_work_waits_for_its_python(lab, version, part):
    begin(lab, edited(OWN_WORK, "PART", part))
    assert_refused(lab, version, "The checkpoint of stage 1")
    if OTHER:
        as_other(lab, "resume", "run").ends(0)
        assert lab.lines() == list("01234")
    else:
        lab.resume("--on-divergence", "recompute").ends(0)
        assert lab.lines() == list("01201234")


def test_a_checkpoint_whose_bytecode_is_not_needed_is_loaded(lab):
    begin(lab, edited(OWN_WORK, "PART", "local_object()"))
    lab.resume().ends(0)
    assert lab.lines() == list("01234")


@pytest.mark.parametrize(
    ("ending", "what"),
    [
        ("return lambda: n", "The result of evaluation 0"),
        ("raise ValueError(lambda: n)", "The exception of evaluation 0"),
    ],
)
def test_an_outcome_waits_for_its_python_or_is_computed_anew(lab, version, ending, what):
    begin(
        lab,
        f"""
        def evaluate(n):
            note(n)
            {ending}
        with hpcrun.Executor() as executor:
            first = executor.submit(evaluate, 5)
            function = first.exception().args[0] if first.exception() else first.result()
            executor.submit(abs, 1).result()
        print("RESULT", function())
        sys.exit(flag("stop"))
        """,
    )
    assert_refused(lab, version, what)
    if "result" in what:
        with pytest.raises(hpcrun.HpcrunError, match=f"Open it with Python {version}"):
            _ = hpcrun.open_run(lab.path / "run").evaluations()[0].result
    assert lab.resume("--on-divergence", "recompute").ends(0).result == "5"
    assert lab.lines() == ["5", "5"]


def test_an_evaluations_checkpoint_waits_for_its_python_or_a_restart(lab, version):
    script = """
        def evaluate(n):
            state = hpcrun.restore({"function": lambda: n})
            hpcrun.checkpoint(state)
            hold()
            return state["function"]()
        print("RESULT", hpcrun.map(evaluate, [5]))
    """
    lab.script(PRETENDING + textwrap.dedent(script))
    lab.raise_flag()
    lab.interrupt(as_other(lab, "start", "script.py", "--dir", "run", "--grace", "2s"))
    lab.drop_flag()
    assert_refused(lab, version, "The checkpoint of evaluation 0")
    assert lab.resume("--unfinished", "restart").ends(0).result == "[5]"


@pytest.mark.parametrize(
    "call",
    ["hpcrun.map(lambda f: f(1), [lambda x: x + 1])", "hpcrun.map(eval('lambda x: x + 1'), [1])"],
)
def test_a_difference_in_bytecode_is_put_down_to_the_python(lab, version, call):
    begin(
        lab,
        f"print('RESULT', {call})\nhpcrun.checkpoint(hpcrun.restore(0))\nsys.exit(flag('stop'))",
    )
    if not OTHER:
        lab.edit("x + 1", "1 + x")  # other bytecode, as another Python would make
    assert_refused(lab, version, "compared by its bytecode")
    if "eval" not in call:
        with pytest.raises(hpcrun.HpcrunError, match=f"Open it with Python {version}"):
            _ = hpcrun.open_run(lab.path / "run").evaluations()[0].candidate
