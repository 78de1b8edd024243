"""`hpcrun check` compares what a script prints and writes, and leaves the user's files alone."""

import pytest

from support.scripts import edited

pytestmark = pytest.mark.slow


def check(lab, *words, code):
    return lab.hpcrun("check", "--time", "100s", *words).ends(code).out


TRAINING = """
    best = 9.0
    first, x, SAVED = hpcrun.restore((0, 0, best))
    for epoch in range(first, 8):
        x += 1
        loss = abs(x - 3)
        print("epoch", epoch, "loss", loss, "took", random.SystemRandom().random(), "s")
        if loss < best:
            best = loss
            open("best.txt", "w").write(f"epoch {epoch}")
        hpcrun.checkpoint((epoch + 1, x, KEPT))
    print("process", os.getpid())
"""


def test_a_best_model_that_a_resume_overwrites_is_found(lab):
    lab.script(edited(TRAINING, "SAVED", "_", "KEPT", "0"))
    assert "other lines in best.txt.\n  unbroken: epoch 2\n  resumed:  epoch 7" in check(
        lab, "script.py", code=4
    )
    lab.script(edited(TRAINING, "SAVED", "best", "KEPT", "best"))
    assert "Checked with 3 stops: whether it prints and writes" in check(lab, "script.py", code=0)


def test_rows_that_a_program_appends_and_the_script_clears_are_found(lab):
    lab.script("""
        open("table.csv", "w").close()
        hpcrun.map(lambda n: os.system(f"echo {n} >> table.csv"), range(6))
        print("rows", len(open("table.csv").readlines()))
    """)
    assert "unbroken: rows 6\n  resumed:  rows 1" in check(lab, "script.py", code=4)


def test_it_goes_past_large_batches(lab):
    lab.script("""
        for generation in range(4):
            hpcrun.map(abs, [n + (generation == 3) * time.time() for n in range(300)])
    """)
    assert "Evaluation 900 is not the one" in check(lab, "script.py", code=4)


@pytest.mark.parametrize(
    "work",
    [
        "print('round', n, hpcrun.map(time.sleep, [0.05]))",
        "time.sleep(0.05); hpcrun.checkpoint(n + 1)",
    ],
    ids=["evaluations", "checkpoints"],
)
def test_a_script_that_cannot_end_in_time_is_compared_as_far_as_it_got(lab, work):
    lab.script(f"for n in range(hpcrun.restore(0), 10**9):\n    {work}")
    said = check(lab, "script.py", "--time", "20s", code=0)
    assert "(no time)" in said
    assert "resumes exactly" not in said


def test_an_evaluation_that_errors_only_at_times_is_named(lab):
    lab.script("""
        def task(_):
            return 1 / (int(subprocess.getoutput("echo >> $LAB/tries; wc -l < $LAB/tries")) - 1)
        hpcrun.map(task, [0], on_error=type)
    """)
    (lab.path / "work").mkdir()
    said = lab.hpcrun("check", "../script.py", cwd=lab.path / "work").ends(4).out
    assert "It errored (ZeroDivisionError: division by zero), and then finished." in said


OWN_MEANS = """
    import pickle
    random.seed(0)
    first, x, state = 0, 0.0, random.getstate()
    if os.path.exists("own.pkl"):
        first, x, state = pickle.load(open("own.pkl", "rb"))
    RESTORE
    for epoch in range(first, 40):
        x += random.random()
        time.sleep(0.1)
        with open("own.tmp", "wb") as file:
            pickle.dump((epoch + 1, x, random.getstate()), file)
        os.replace("own.tmp", "own.pkl")
    print("RESULT", x)
"""


@pytest.mark.parametrize(("restore", "code"), [("random.setstate(state)", 0), ("pass", 4)])
def test_a_script_that_saves_by_its_own_means(lab, restore, code):
    lab.script(edited(OWN_MEANS, "RESTORE", restore))
    said = check(lab, "script.py", code=code)
    assert ("missing from what it saves" if code else "whether it prints and writes") in said
    assert list(lab.path.glob("own*")) == []


PROGRAM = """
step=0 sum=0
[ -e state ] && . ./state
trap 'echo "step=$step KEPT" > state; exit 1' TERM
while [ $step -lt 40 ]; do sleep 0.1; step=$((step + 1)) sum=$((sum + 2)); done
echo "sum $sum"
"""


@pytest.mark.parametrize(("kept", "code"), [("sum=$sum", 0), ("", 4)])
def test_a_program(lab, kept, code):
    (lab.path / "solver.sh").write_text(edited(PROGRAM, "KEPT", kept))
    said = check(lab, "--", "sh", "solver.sh", code=code)
    assert ("unbroken: sum 80" if code else "whether it prints and writes") in said


def test_it_leaves_nothing_and_destroys_nothing_here_or_elsewhere(lab):
    work = lab.path / "work"
    for folder in (work, lab.path / "elsewhere"):
        (folder / "old").mkdir(parents=True)
        (folder / "old" / "result").write_text("of a real run")
        (folder / "table").write_text("of a real run")
    lab.script(
        """
        import pathlib, shutil, tempfile
        tempfile.TemporaryFile()
        here = pathlib.Path(__file__).parent
        for folder in (here, pathlib.Path("../elsewhere"), pathlib.Path(os.environ["LAB"], "work")):
            shutil.rmtree(folder / "old", ignore_errors=True)
            (folder / "new" / "below").mkdir(parents=True, exist_ok=True)
            (folder / "table").write_text("of the check")
            hpcrun.map(lambda n: (folder / "new" / "below" / str(n)).write_text("x"), range(2))
        subprocess.run("echo 1 > by_a_program; rm table", shell=True)
        """,
        "work/script.py",
    )

    def files():
        found = [*work.rglob("*"), *(lab.path / "elsewhere").rglob("*")]
        return {path: path.is_file() and path.read_text() for path in found}

    before = files()
    said = lab.hpcrun("check", "script.py", cwd=work).ends(0).out
    assert files() == before
    assert said.startswith("It runs in a copy of this folder.")


@pytest.mark.parametrize(
    ("script", "advice"),
    [
        ("time.sleep(3600)", "--time"),
        ("print(1)", "use hpcrun.map"),
        ("import multiprocessing; multiprocessing.Pool(1).map(abs, [1])", "add --adopt"),
    ],
)
def test_if_it_could_check_nothing_it_says_what_would_help(lab, script, advice):
    lab.script(script)
    flags = ["--time", "4s"] if advice == "--time" else []
    assert advice in check(lab, "script.py", *flags, code=1).partition("Nothing was checked")[2]


# Evaluation 0 ends after the others in every unbroken run, and before them when they are held back.
AS_THEY_COME = """
    from concurrent.futures import as_completed
    open("table.csv", "w").close()
    def task(n):
        patience = time.monotonic() + 2
        while n == 0 and "2" not in open("table.csv").read() and time.monotonic() < patience:
            time.sleep(0.01)
        os.system(f"echo {n} >> table.csv")
        return n
    with hpcrun.Executor(2) as executor:
        futures = [executor.submit(task, n) for n in range(3)]
        print("order", [future.result() for future in as_completed(futures)])
    ENDING
"""


@pytest.mark.parametrize(("ending", "code"), [("os.remove('table.csv')", 0), ("pass", 4)])
def test_another_order_of_results_is_no_difference_and_hides_none(lab, ending, code):
    lab.script(edited(AS_THEY_COME, "ENDING", ending))
    said = check(lab, "script.py", "--workers", 2, code=code)
    assert "with results in the order of the resumed run" in said
    assert ("other lines in table.csv" if code else "whether it prints and writes") in said


def test_a_file_that_only_a_resume_writes_is_found(lab):
    lab.script("""
        first = hpcrun.restore(0)
        if first:
            open("extra.csv", "w").write("again")
        for step in range(first, 3):
            hpcrun.checkpoint(step + 1)
    """)
    assert "it wrote extra.csv, which an unbroken run does not" in check(lab, "script.py", code=4)


def test_files_that_were_not_compared_are_gaps(lab):
    lab.script("""
        for step in range(first := hpcrun.restore(0), 3):
            open(f"began-at-{first}", "w").close()
            hpcrun.checkpoint(step + 1)
        for n in range(2001):
            open(f"row-{n:04}", "w").close()
    """)
    said = check(lab, "script.py", code=0)
    assert (
        "Not checked: what only the resumed run wrote, which a stop may explain: began-at-2" in said
    )
    assert "Not checked: the contents of 3 files" in said
