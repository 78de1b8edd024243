"""The commands as users type them, rightly and wrongly."""

import csv
import io
import shutil
import sys

import pytest

from support.lab import ROOT


def snapshot(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and "output" not in path.parts
    }


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("start missing.py --dir new", "missing.py"),
        ("start script.py --dir theirs", "thesis.tex"),
        ("start script.py --dir theirs/thesis.tex", "Choose another --dir"),
        ("start script.py --dir run", "--resume AUTO"),
        (
            "start script.py --dir run --resume AUTO -- other",
            "hpcrun resume run --script script.py -- other",
        ),
        ("start script.py --dir new --resume LOCAL", "does not exist"),
        ("start script.py --dir new --walltime soon", "1h30m"),
        ("start script.py --dir new --grace 30", "Give it a unit"),
        ("start script.py --dir new --resume ERORRED", "RESTART_ERRORED_ONLY"),
        ("start script.py --dir new --generations 5", "goes after --"),
        ("resume run --resume LOCAL+REMOTE", "both LOCAL and REMOTE"),
        ("resume run --resume ERRORED --errored restart", "contradicts"),
        ("resume theirs", "holds no run"),
        ("status theirs", "holds no run"),
        ("results new", "hpcrun start"),
        ("stop new", "does not exist"),
        ("logs run 9", "hpcrun results run"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(lab, line, expected):
    lab.script("hpcrun.map(abs, [1])")
    if " run" in line:
        lab.start().ends(0)
    (lab.path / "theirs").mkdir()
    (lab.path / "theirs" / "thesis.tex").write_text("precious")
    before = snapshot(lab.path)
    error = lab.hpcrun(*line.split()).ends(2).err
    assert expected in " ".join(error.split())
    assert snapshot(lab.path) == before
    assert not (lab.path / "new").exists()


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("hpcrun.map(id, [{'log': open(__file__)}])", "candidate['log'] cannot be pickled"),
        (
            "hpcrun.restore(0); hpcrun.checkpoint([1, (x for x in ())])",
            "state[1] cannot be pickled",
        ),
        ("hpcrun.checkpoint(1)", "hpcrun.restore(default)"),
        ("hpcrun.current()", "only inside an evaluation"),
        ("hpcrun.map(abs, [1], cost=lambda x: 'big')", "cost() gave 'big'"),
    ],
)
def test_a_wrong_call_names_its_cause_and_loses_nothing(lab, call, expected):
    lab.script(f"hpcrun.map(note, ['once'])\n{call}")
    error = lab.start().ends(1).err
    assert expected in error
    assert "hpcrun resume run" in error
    lab.edit(call, "pass")
    lab.resume().ends(0)
    assert lab.lines() == ["once"]


def test_a_second_attempt_on_a_live_run_is_refused(lab):
    lab.script("print('RESULT', hpcrun.map(lambda x: hold(), [1]))")
    lab.raise_flag()
    first = lab.start().until(lambda: lab.notes()["holding"])
    assert "hpcrun stop run" in lab.resume().ends(5).err
    lab.start("--resume", "AUTO").ends(5)
    lab.drop_flag()
    assert first.ends(0).result == "[None]"
    assert len(lab.status()["attempts"]) == 1


def test_a_moved_run_resumes_elsewhere_without_its_script(lab):
    home = lab.path / "project"
    home.mkdir()
    (home / "helper.py").write_text("FACTOR = 3\n")
    lab.script(
        """
        import helper
        def train(x):
            path = hpcrun.restore(None)
            if path is None:
                note("began", x)
                path = hpcrun.current().directory / "weights"
                path.write_text(str(x * helper.FACTOR))
                hpcrun.checkpoint(path)
            if x == 2:
                hold()
            return path
        first = hpcrun.map(train, [1])
        read = hpcrun.map(lambda path: path.read_text(), first)
        print("RESULT", read, [path.read_text() for path in first + hpcrun.map(train, [2])])
        """,
        name="project/script.py",
    )
    lab.raise_flag()
    lab.interrupt(lab.start("--grace", "1s", cwd=home))
    lab.drop_flag()
    (lab.path / "elsewhere").mkdir()
    (home / "run").rename(lab.path / "new name")
    shutil.rmtree(home)

    assert (
        lab.resume(run="../new name", cwd=lab.path / "elsewhere").ends(0).result
        == "['3'] ['3', '6']"
    )
    assert (lab.notes()["began 1"], lab.notes()["began 2"]) == (1, 1)
    assert not home.exists()


def test_resume_keeps_arguments_and_directory(lab):
    lab.script("print('RESULT', sys.argv[1:], __name__, os.getcwd())")
    first = lab.start("--", "a b", "--workers", "--").ends(0)
    assert first.out == f"RESULT ['a b', '--workers', '--'] __main__ {lab.path}\n"
    assert lab.resume(run=lab.path / "run", cwd="/").ends(0).out == first.out
    assert "arguments changed" in lab.resume("--", "c").ends(0).err


def test_plain_python_works_and_records_nothing(lab):
    lab.script("""
        from concurrent.futures import wait
        def train(x):
            hpcrun.checkpoint(hpcrun.restore(0))
            assert hpcrun.current().directory.is_dir() and not hpcrun.current().stop_requested
            return x + hpcrun.current().id
        class Search(list):
            def ask(self):
                return 10 if len(self) < 2 else None
            def tell(self, x, y):
                self.append(y)
        hpcrun.checkpoint(hpcrun.restore(0))
        mapped, told = hpcrun.map(train, [10, 10]), hpcrun.drive(Search, train)
        with hpcrun.Executor() as executor:
            (future,) = wait([executor.submit(train, x=10)]).done
        print("RESULT", mapped, told, future.result(), hpcrun.replaying())
    """)
    plain = lab.shell(sys.executable, "script.py", env={"TMPDIR": str(lab.path / "output")}).ends(0)
    assert plain.result == "[10, 11] [12, 13] 14 False" == lab.unbroken("--workers", 1)
    assert plain.err.count("nothing recorded") == 1


def run_with_odd_results(lab):
    lab.script("""
        import numpy as np
        values = [float("nan"), -float("inf"), np.arange(3), {1, 2}, bytes(200_000), "=cmd()", -1.5, "\\x1b[2J"]
        print("RESULT", len(hpcrun.map(lambda row: values[row["n"]], [{"n": n} for n in range(8)])[4]))
    """)
    return lab.start().ends(0).result


def test_a_large_result_comes_back_and_needs_no_folder(lab):
    assert run_with_odd_results(lab) == "200000" == lab.resume().ends(0).result
    assert not list((lab.path / "run" / "evaluations").iterdir())


def test_results_are_strict_json(lab):
    run_with_odd_results(lab)
    rows = lab.results()
    assert [row["result"] for row in rows[:5]] == ["NaN", "-Infinity", [0, 1, 2], None, None]
    assert rows[3]["result_repr"] == "{1, 2}"
    assert set(rows[0]) >= {
        "id",
        "state",
        "candidate",
        "result",
        "metrics",
        "steps",
        "error",
        "tries",
        "seconds",
    }


def test_results_stay_text_in_a_spreadsheet_and_a_terminal(lab):
    run_with_odd_results(lab)
    table = list(
        csv.DictReader(io.StringIO(lab.hpcrun("results", "run", "--format", "csv").ends(0).out))
    )
    assert [row["result"] for row in table[5:7]] == ["'=cmd()", "-1.5"]
    assert "\x1b" not in lab.hpcrun("results", "run").ends(0).out


@pytest.mark.slow
def test_the_demo(lab):
    demo = lab.shell("sh", ROOT / "examples" / "demo.sh").ends(0)
    assert "time limit reached" in demo.err
    assert "run is complete" in demo.out


def test_the_child_of_a_program_that_has_ended_in_silence_gets_the_stop_signal(lab):
    child = "trap 'touch {eval.dir}/saved; exit' TERM; touch waiting; while :; do sleep 0.01; done"
    command = lab.hpcrun(
        "sweep", "--dir", "run", "--grid", "a=1", "--", "sh", "-c", f"({child}) 2>&- &"
    )
    command.until((lab.path / "waiting").exists).signal(15).ends(75)
    assert (lab.path / "run/evaluations/0/saved").exists()
