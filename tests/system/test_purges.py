"""A run that has lost some of its files, as to a purge of scratch space."""

import random
import shutil
import signal

import pytest
from hpcrun.mirror.reconciling import reconcile
from hpcrun.mirror.remote import Remote
from hpcrun.store.layout import RunDirectory

from support.lab import Lab

SCRIPT = """
    def evaluate(n):
        note(n)
        for name in ("deck", "weights"):
            (hpcrun.current().directory / name).write_text(f"{name} {n}")
        return bytes(70_000)
    for step in range(hpcrun.restore(0), int(sys.argv[1])):
        hpcrun.map(evaluate, [2 * step, 2 * step + 1])
        hpcrun.checkpoint(step + 1)
    print("RESULT", step if "step" in dir() else None)
"""
MIRRORED = ("run.json", "journal", "values", "checkpoints", "evaluations", "script")


def contents(run, tops=MIRRORED):
    paths = [path.relative_to(run) for path in run.rglob("*") if path.is_file()]
    return {str(path): (run / path).read_bytes() for path in paths if path.parts[0] in tops}


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """A run of three attempts, with copies of its mirror from after the second and the third."""
    lab = Lab(tmp_path_factory.mktemp("made"))
    lab.script(SCRIPT)
    lab.start("--remote", "mirror", "--", 1).ends(0)
    lab.resume("--", 2).ends(0)
    shutil.copytree(lab.path / "mirror", lab.path / "earlier-mirror")
    shutil.copytree(lab.path / "run", lab.path / "earlier-run")
    lab.resume("--", 3).ends(0)
    yield lab.path
    lab.close()


def copy(made, lab, run="run", mirror="mirror"):
    shutil.copytree(made / mirror, lab.path / "mirror")
    return shutil.copytree(made / run, lab.path / "run")


def mend(run, mirror):
    said = []
    reconcile(RunDirectory(run), str(mirror), "AUTO", True, said.append)
    return "\n".join(said)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_any_files_come_back_from_a_mirror_that_is_up_to_date(made, tmp_path, seed):
    run = shutil.copytree(made / "run", tmp_path / "run")
    rng = random.Random(seed)
    share = (0.2, 0.5, 0.8, 1)[seed % 4]
    for path in sorted(run.rglob("*")):
        if path.is_file() and rng.random() < share:
            path.unlink()
    for path in sorted(run.glob("*/*"), reverse=True):  # some purges take empty folders too
        if seed % 3 == 0 and path.is_dir() and not any(path.iterdir()):
            path.rmdir()
    mend(run, made / "mirror")
    assert contents(made / "run").items() <= contents(run).items()
    assert not (run / "set-aside").exists()


@pytest.mark.slow
def test_a_purged_run_is_called_that_and_goes_on_without_repeating_work(made, lab):
    run = copy(made, lab)
    for path in ("run.json", "journal/000001.log", "values/000001-0.bin", "evaluations/0/deck"):
        (run / path).unlink(missing_ok=True)
    assert "Files are missing from the run in run" in lab.hpcrun("status", "run").ends(1).err
    assert "Files are missing" in lab.hpcrun("status", ".").ends(1).err
    assert "Files are missing" in lab.resume("--remote", "mirror", "--", 4).ends(0).err
    assert sorted(lab.lines()) == ["6", "7"]
    assert (run / "evaluations/0/deck").read_text() == "deck 0"
    lab.hpcrun("verify", "run").ends(0)


@pytest.mark.slow
def test_a_purged_directory_that_is_ahead_keeps_what_only_it_has(made, lab):
    run = copy(made, lab, mirror="earlier-mirror")
    for path in ("run.json", "journal/000001.log", "evaluations/0/deck", "evaluations/2/weights"):
        (run / path).unlink()
    mend(run, lab.path / "mirror")
    assert contents(run) == contents(made / "run")


@pytest.mark.slow
def test_work_beyond_the_mirror_is_set_aside_if_the_journal_is_gone(made, lab):
    run = copy(made, lab, mirror="earlier-mirror")
    shutil.rmtree(run / "journal")
    assert "set-aside" in mend(run, lab.path / "mirror")
    (aside,) = run.glob("set-aside/*")
    assert (aside / "evaluations/5/weights").read_text() == "weights 5"
    assert list(aside.glob("checkpoints/000003-*"))
    assert not (run / "evaluations/5").exists()


@pytest.mark.slow
def test_a_fetch_sets_aside_only_what_the_mirror_lacks(made, lab):
    run = copy(made, lab, run="earlier-run")
    (run / "evaluations/0/plot.svg").write_text("by hand")
    (run / "evaluations/1/weights").write_text("edited")
    mend(run, lab.path / "mirror")
    (aside,) = run.glob("set-aside/*")
    assert contents(aside) == {
        "evaluations/0/plot.svg": b"by hand",
        "evaluations/1/weights": b"edited",
    }
    assert contents(made / "run").items() <= contents(run).items()


@pytest.mark.slow
def test_a_fetch_keeps_a_file_that_is_damaged_in_the_mirror(made, lab):
    run = copy(made, lab, run="earlier-run")
    (part, *_) = Remote(str(lab.path / "mirror")).newest().files["journal/000001.log"].parts
    (lab.path / "mirror" / "objects" / part.object).unlink()
    mend(run, lab.path / "mirror")
    assert contents(run, ["journal"]) == contents(made / "run", ["journal"])


@pytest.mark.slow
def test_an_upload_from_a_purged_directory_takes_nothing_from_the_mirror(made, lab):
    run = copy(made, lab)
    before = set(Remote(str(lab.path / "mirror")).newest().files)
    (run / "evaluations/0/deck").unlink()
    lab.resume("--remote", "mirror", "--resume", "LOCAL").ends(0)
    after = set(Remote(str(lab.path / "mirror")).newest().files)
    assert ("journal/000004.log" in after, "evaluations/0/deck" in before & after) == (True, True)


@pytest.mark.slow
def test_a_file_that_an_evaluation_has_deleted_does_not_come_back(lab):
    lab.script("""
        def evaluate(n):
            lock = hpcrun.current().directory / "lock"
            (lock.parent / "weights").write_text("1")
            if flag("fail"):
                lock.touch()
                raise ValueError
            lock.unlink()
        hpcrun.map(evaluate, [0])
    """)
    lab.raise_flag("fail")
    lab.start("--remote", "mirror").ends(3)
    lab.drop_flag("fail")
    lab.resume("--remote", "", "--resume", "ERRORED").ends(0)
    (lab.path / "run/run.json").unlink()
    lab.resume("--remote", "mirror").ends(0)
    assert [path.parts[-5] for path in lab.path.glob("run/**/lock")] == ["set-aside"]
    assert "evaluations/0/lock" not in Remote(str(lab.path / "mirror")).newest().files


@pytest.mark.slow
def test_another_runs_mirror_mends_nothing(made, lab):
    lab.script(SCRIPT)
    lab.start("--remote", "other", "--", 1, run="theirs").ends(0)
    run = copy(made, lab)
    for path in ("run.json", "journal/000001.log"):
        (run / path).unlink()
    before = contents(run)
    assert "another run" in lab.resume("--remote", "other").ends(2).err
    assert contents(run) == before


@pytest.mark.slow
def test_without_a_mirror_what_is_left_goes_on_or_is_left_alone(lab):
    lab.script(SCRIPT)
    lab.start("--", 1).ends(0)
    (lab.path / "run/run.json").unlink()
    assert "verify run --repair" in lab.start("--resume", "AUTO", "--", 1).ends(1).err
    lab.hpcrun("verify", "run", "--repair").ends(0)
    lab.resume("--", 2).ends(0)
    assert sorted(lab.lines()) == list("0123")

    shutil.rmtree(lab.path / "run/journal")
    before = contents(lab.path / "run")
    assert "no journal is left" in lab.start("--resume", "AUTO", "--", 1).ends(1).err
    assert contents(lab.path / "run") == before


@pytest.mark.slow
def test_a_journal_whose_end_never_went_up_is_fetched_as_far_as_it_goes(lab):
    lab.script("hold('first'); hpcrun.map(note, [0]); hold('second'); hpcrun.map(note, [1])")
    lab.raise_flag("first")
    lab.raise_flag("second")
    command = lab.start("--remote", "mirror", "--mirror-lag", "1h")
    command.until(lambda: lab.notes()["holding"] and (lab.path / "run/mirror.json").exists())
    lab.drop_flag("first")
    command.until(lambda: lab.notes()["holding"] == 2).signal(signal.SIGKILL).ends(-9)
    lab.drop_flag("second")
    lab.resume("--remote", "").ends(0)
    for path in ("run.json", "journal/000001.log"):
        (lab.path / "run" / path).unlink()
    lab.resume("--remote", "mirror").ends(0)
    assert (lab.notes()["0"], lab.notes()["1"]) == (2, 1)
    assert lab.counts("mirror") == {"finished": 2}


@pytest.mark.slow
def test_a_script_that_only_the_mirror_still_has_is_fetched(lab):
    lab.script(SCRIPT)
    lab.start("--remote", "mirror", "--", 1).ends(0)
    for path in ("script.py", "run/script/script.py"):
        (lab.path / path).unlink()
    lab.resume("--", 2).ends(0)
    assert sorted(lab.lines()) == list("0123")
