"""`@hpcrun.recorded` and `--record`: calls that the script runs itself."""

import json
import signal
import sys

import pytest

from support.scripts import edited

DRAWING = """
    import numpy as np
    random.seed(1); np.random.seed(2)
    own, given = np.random.default_rng(3), random.Random(4)

    @hpcrun.recorded
    def simulate(n, rng):
        if n == 6:
            hold()
        note(n)
        value = random.random() + np.random.normal() + own.random() + rng.random()
        if n % 4 == 3:
            raise KeyError(value)
        return value

    values = []
    for n in range(10):
        try:
            values.append(simulate(n, given))
        except KeyError as error:
            values.append(-error.args[0])
        values.append(random.random() + np.random.normal())
    print("RESULT", values, own.random(), given.random())
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_with_draws_and_errors_it_gives_plain_pythons_answer_and_runs_no_call_twice(lab, number):
    lab.script(DRAWING)
    plain = lab.shell(sys.executable, "script.py", env={"WITNESS": "/dev/null"}).ends(0).result
    assert lab.unbroken() == plain
    lab.raise_flag()
    first = lab.start("--grace", "1s")
    first.until(lambda: lab.notes()["holding"] and lab.counts().get("running") == 1)
    first.until(lambda: lab.counts().get("finished") == 5).signal(number).ends(-9, 75)
    lab.assert_no_process()
    lab.drop_flag()
    assert lab.resume().ends(0).result == plain
    assert [lab.notes()[str(n)] for n in range(10)] == [1] * 10
    assert lab.status()["warnings"] == []


def test_a_call_gets_the_very_objects_and_shows_by_its_parameters_names(lab):
    lab.script("""
        @hpcrun.recorded
        def choose(options, index=0, **more):
            hpcrun.report(loss=index)
            return options[index]
        options = [[1], [2]]
        assert choose(options, 1, depth=3) is options[1]
    """)
    lab.start().ends(0)
    (row,) = lab.results()
    assert row["candidate"] == {"options": [[1], [2]], "index": 1, "depth": 3}
    assert (row["result"], row["metrics"]) == ([2], {"loss": 1})


def test_a_first_parameter_named_cls_or_self_may_be_none(lab):
    lab.script("""
        by_cls = hpcrun.recorded(lambda cls, n: n)
        by_self = hpcrun.recorded(lambda self, n: n)
        print("RESULT", by_cls(None, 1), by_self(None, 2))
    """)
    assert lab.start().ends(0).result == "1 2"
    assert lab.counts()["finished"] == 2


def test_generators_that_come_late_or_through_an_arguments_code_are_replayed(lab):
    lab.script("""
        shared, config = random.Random(1), {}
        @hpcrun.recorded
        def simulate(step):
            return step() + (config["rng"].random() if config else 0)
        simulate(lambda: shared.random())
        config["rng"] = random.Random(2)
        simulate(lambda: 0)
        print("RESULT", shared.random(), config["rng"].random())
    """)
    assert lab.start().ends(0).result == lab.resume().ends(0).result


def test_a_generator_that_only_a_later_call_is_given_is_replayed_beside_much_data(lab):
    lab.script("""
        table, rng = [[[n] for n in range(200)] for _ in range(200)], random.Random(1)
        @hpcrun.recorded
        def simulate(given):
            return len(table) + (given.random() if given else 0)
        simulate(None)
        simulate(rng)
        print("RESULT", rng.random())
    """)
    assert lab.start().ends(0).result == lab.resume().ends(0).result


def test_a_normal_variate_that_a_call_has_drawn_ahead_is_replayed(lab):
    lab.script("""
        import numpy as np
        @hpcrun.recorded
        def simulate(count):
            np.random.seed(0)
            return np.random.randn(count)  # NumPy draws them in pairs
        simulate(2)
        simulate(1)
        print("RESULT", np.random.randn())
    """)
    assert lab.start().ends(0).result == lab.resume().ends(0).result


def test_the_wait_after_a_program_does_not_count_toward_the_scripts_alarm(lab):
    lab.script("""
        @hpcrun.recorded
        def solve():
            global ended
            subprocess.run("true")
            signal.setitimer(signal.ITIMER_REAL, 600)
            ended = time.monotonic()
        solve()
        counted = 600 - signal.getitimer(signal.ITIMER_REAL)[0]
        print("RESULT", counted < time.monotonic() - ended - 0.3)
    """)
    assert lab.start().ends(0).result == "True"


def test_the_option_leaves_a_callable_object_and_other_uses_of_the_name_as_they_are(lab):
    lab.script("""
        import dataclasses
        @dataclasses.dataclass
        class Scale:
            factor: int = 1
            def __call__(self, n):
                return self.factor * n
        scale = Scale()
        scale.factor = 5
        def other():
            scale = abs
            return scale(-1)
        print("RESULT", scale(2), other())
    """)
    assert lab.start("--record", "scale").ends(0).result == "10 1"
    assert lab.counts() == {"finished": 1}


def test_brief_calls_are_all_recorded_and_a_stop_reaches_them(lab):
    lab.script("""
        square = hpcrun.recorded(lambda n: n * n)
        total = n = 0
        while n < 2000 or flag("endless"):
            total, n = total + square(n), n + 1
        print("RESULT", total)
    """)
    lab.raise_flag("endless")
    first = lab.start()
    first.until(lambda: (lab.path / "run/journal").exists() and "Starting" in first.err)
    first.until(lambda: lab.counts().get("finished", 0) > 2000).signal(signal.SIGUSR1).ends(75)
    (attempt,) = lab.attempts()
    assert attempt.cut == 0
    lab.drop_flag("endless")
    assert lab.resume().ends(0).result == str(sum(n * n for n in range(2000)))


PAUSING = """
    random.seed(0)
    @hpcrun.recorded
    def train(seed):
        step, x = hpcrun.restore((0, 0.0))
        while step < 4:
            if (seed, step) == (1, 2):
                hold()
            note(seed, step)
            step, x = step + 1, x + random.random()
            hpcrun.checkpoint((step, x))
        return x
    print("RESULT", [train(seed) for seed in range(3)], random.random())
"""


def test_a_call_goes_on_from_its_own_checkpoint(lab):
    lab.script(PAUSING)
    plain = lab.shell(sys.executable, "script.py", env={"WITNESS": "/dev/null"}).ends(0).result
    lab.raise_flag()
    lab.interrupt(lab.start("--grace", "1s"))
    lab.drop_flag()
    assert lab.resume().ends(0).result == plain
    assert set(lab.notes().values()) == {1}


def test_a_file_that_later_calls_have_overwritten_is_named_when_the_replay_reads_it(lab):
    lab.script("""
        import functools, pathlib
        @functools.cache
        def solve(n):
            pathlib.Path("scratch").write_text(str(n))
        for n in range(3):
            solve(n)
            if flag("reads"):
                open("scratch").read()
        solve.cache_clear()
    """)
    lab.start("--record", "solve").ends(0)
    assert "Warning" not in lab.resume().ends(0).err
    lab.raise_flag("reads")
    assert lab.resume().ends(0).err.count("reads scratch, which later evaluations have") == 1


def test_an_error_that_ends_the_script_is_tried_again_when_asked(lab):
    lab.script("""
        @hpcrun.recorded
        def divide(n):
            note(n)
            return 1 / (n + flag("mended"))
        print("RESULT", [divide(n) for n in (1, 0)])
    """)
    assert "evaluation 1 errored: ZeroDivisionError" in lab.start("--retries", 1).ends(3).err
    assert "1 / (n" in lab.read("logs", "run", "1")
    lab.raise_flag("mended")
    assert lab.resume("--resume", "ERRORED").ends(0).result == "[1.0, 1.0]"
    assert lab.lines() == ["1", "0", "0", "0"]


def test_an_exception_with_no_pickle_is_raised_by_running_the_call_again(lab):
    lab.script("""
        import threading
        @hpcrun.recorded
        def fail():
            raise KeyError(threading.Lock())
        try:
            fail()
        except KeyError:
            print("RESULT", hpcrun.map(abs, [-1]))
    """)
    assert lab.start().ends(0).result == lab.resume().ends(0).result == "[1]"


def test_a_result_that_a_signal_to_its_program_has_caused_is_not_recorded(lab):
    lab.script("""
        @hpcrun.recorded
        def solve():
            wait = "echo holding >> $WITNESS; exec sleep 600" if flag("hold") else "true"
            return subprocess.run(wait, shell=True).returncode
        print("RESULT", solve())
    """)
    lab.raise_flag()
    first = lab.start().until(lambda: lab.notes()["holding"])
    first.signal(signal.SIGTERM, everyone=True).ends(75)
    lab.drop_flag()
    assert lab.resume().ends(0).result == "0"


def test_a_command_in_a_call_is_told_to_save_and_goes_on(lab):
    (lab.path / "solver.sh").write_text(
        '[ -e "$1/saved" ] && echo loss=1 && exit\n'
        "trap 'touch \"$1/saved\"; exit' TERM\n"
        "echo holding >> $WITNESS\nwhile :; do sleep 0.05; done\n"
    )
    lab.script("""
        @hpcrun.recorded
        def solve():
            return hpcrun.Command(["sh", "solver.sh", "{eval.dir}"])({})
        print("RESULT", solve())
    """)
    lab.interrupt(lab.start())
    assert lab.resume().ends(0).result == "{'loss': 1}"


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("history.append(n)", "changes history"),
        ("record['score'] = n", "changes record"),
        ("global best; best = best or n + 1", "changes best"),
        ("return [n, record]", None),
    ],
)
def test_a_change_that_a_replay_would_leave_out_is_named(lab, body, named):
    lab.script(f"""
        history, best = [], None
        @hpcrun.recorded
        def score(n, record):
            {body}
        for n in range(3):
            score(n, {{"score": None}})
    """)
    lab.start().ends(0)
    assert [named in text for text in lab.status()["warnings"]] == [True] * bool(named)


@pytest.mark.parametrize("body", ["solution[0] = n", "solution.score = n"])
def test_a_change_that_an_argument_keeps_in_a_private_attribute_is_named(lab, body):
    lab.script(f"""
        class Solution:
            def __init__(self):
                self._values = [None]
            def __setitem__(self, index, value):
                self._values[index] = value
            score = property(fset=lambda self, value: self.__setitem__(0, value))
        @hpcrun.recorded
        def evaluate(n, solution):
            {body}
        evaluate(1, Solution())
    """)
    lab.start().ends(0)
    (warning,) = lab.status()["warnings"]
    assert warning.startswith("evaluate changes solution._values")


def test_inside_an_evaluation_and_on_a_thread_it_is_a_plain_call(lab):
    lab.script("""
        from concurrent.futures import ThreadPoolExecutor
        @hpcrun.recorded
        def factorial(n):
            return n * factorial(n - 1) if n else 1
        with hpcrun.Executor() as executor:
            waiting = executor.submit(factorial, 3)
            print("RESULT", factorial(4), waiting.result(), hpcrun.map(factorial, [5]), end=" ")
        print(ThreadPoolExecutor().submit(factorial, 2).result())
    """)
    assert lab.start("--workers", 1).ends(0).result == "24 6 [120] 2"
    assert lab.counts() == {"finished": 3}
    (warning,) = lab.status()["warnings"]
    assert warning.startswith("factorial was called on another thread")


MODELS = """
class Base:
    def run(self, n):
        return self.rate * n
    @staticmethod
    def half(n):
        return n / 2
def cube(n):
    return n ** 3
"""
NAMED = """
    import pickle, models
    from models import cube
    def simulate(n):
        return n + 1
    class Model(models.Base):
        rate = 2
        @classmethod
        def fit(cls, n):
            return cls.rate + n
    def main():
        def objective(n):
            return -n
        assert pickle.loads(pickle.dumps(cube)) is cube
        print("RESULT", simulate(1), Model().run(2), Model.fit(3), Model.half(4), cube(5), objective(6))
    main()
"""


@pytest.mark.parametrize(
    ("name", "n"),
    [
        ("simulate", 1),
        ("Model.run", 2),
        ("models:Base.run", 2),
        ("Model.fit", 3),
        ("models.Base.half", 4),
        ("cube", 5),
        ("models:cube", 5),
        ("objective", 6),
    ],
)
def test_the_option_finds_a_function_however_the_script_gets_it(lab, name, n):
    (lab.path / "models.py").write_text(MODELS)
    lab.script(NAMED)
    assert lab.start("--record", name).ends(0).result == "2 4 5 2.0 125 -6"
    assert [row["candidate"] for row in lab.results()] == [{"n": n}]


def test_a_name_that_matches_nothing_is_said_at_once(lab):
    (lab.path / "models.py").write_text(MODELS)
    lab.script(NAMED)
    assert "Did you mean simulate?" in lab.start("--record", "simulat").ends(2).err
    assert not (lab.path / "run").exists()
    assert (
        "models has no cub. Did you mean cube?" in lab.start("--record", "models:cub").ends(1).err
    )
    assert "no module modles" in lab.resume("--record", "modles:cube").ends(0).err


def test_a_method_whose_object_has_changed_diverges(lab):
    (lab.path / "models.py").write_text(MODELS)
    lab.script(edited(NAMED, "rate = 2", "def __init__(self): self.rate = 2\n        rate = 0"))
    lab.start("--record", "Model.run").ends(0)
    lab.edit("self.rate = 2", "self.rate = 3")
    assert "self.rate was 2, and is 3" in lab.resume().ends(4).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "code"),
    [
        (PAUSING, 0),
        (edited(PAUSING, "random.random()\n            h", "time.time()\n            h"), 4),
    ],
    ids=["sound", "clock"],
)
def test_check(lab, script, code):
    lab.script(script)
    lab.hpcrun("check", "script.py", "--time", "100s").ends(code)


def notebook(*cells, language="python"):
    listed = [{"cell_type": "markdown", "source": "# Prose"}]
    listed += [{"cell_type": "code", "source": [text], "outputs": []} for text in cells]
    return json.dumps({"cells": listed, "metadata": {"kernelspec": {"language": language}}})


@pytest.mark.parametrize("first_cell", ["import os", "%time import os\n!true\n%matplotlib inline"])
def test_a_notebook_resumes_and_only_a_change_of_its_code_is_an_edit(lab, first_cell):
    define = "def square(n):\n    print('ran')\n    return n * n"
    text = notebook(first_cell, define, "print('RESULT', square(3), os.sep)")
    (lab.path / "a.ipynb").write_text(text)
    assert lab.start("--record", "square", script="a.ipynb").ends(0).result == "9 /"
    (lab.path / "a.ipynb").write_text(edited(text, "# Prose", "# Other prose"))
    again = lab.resume().ends(0)
    assert (again.result, "ran" in again.out, "Warning" in again.err) == ("9 /", False, False)
    (lab.path / "a.ipynb").write_text(edited(text, "os.sep", "1 / 0"))
    error = lab.resume().ends(1).err
    assert ("a.ipynb, cell 4" in error, "code was edited" in error) == (True, True)


def test_postponed_annotations_hold_for_a_notebooks_later_cells(lab):
    define = "class Node:\n    def copy(self) -> Node: ..."
    text = notebook("from __future__ import annotations", define, "print('RESULT', 1)")
    (lab.path / "a.ipynb").write_text(text)
    assert lab.start(script="a.ipynb").ends(0).result == "1"


@pytest.mark.parametrize(
    ("text", "saying"), [("{", "not a notebook"), (notebook("1", language="R"), "notebook in R")]
)
def test_a_notebook_that_cannot_be_run_begins_no_run(lab, text, saying):
    (lab.path / "a.ipynb").write_text(text)
    assert saying in lab.start(script="a.ipynb").ends(2).err
    assert not (lab.path / "run").exists()


def test_a_keyword_that_hides_the_positional_arguments_gets_a_warning(lab):
    lab.script("""
        @hpcrun.recorded
        def solve(*args, **kwargs):
            return args
        solve(1, other=2)
        flag("hides") and solve(1, args=2)
    """)
    lab.start().ends(0)
    assert lab.status()["warnings"] == []
    lab.raise_flag("hides")
    assert "solve got the keyword args=" in lab.resume().ends(0).err
