"""Whoever can write a pickle can run code, so nothing of hpcrun's is open to all."""

import stat

import pytest


@pytest.mark.slow
def test_under_an_open_umask_nothing_in_a_run_or_its_mirror_can_be_written_by_all(lab):
    lab.script("""
        def evaluate(x):
            print("for the log")
            os.umask(0o022)  # its own files are the user's affair
            (inner := hpcrun.current().directory / "inner").mkdir()
            (inner / "weights").write_text("1")
        hpcrun.map(evaluate, [1])
    """)
    commands = """
        hpcrun start script.py --dir made/runs/a --remote made/mirrors/a --backend spawn
        hpcrun resume made/fetched --remote made/mirrors/a
    """
    lab.shell("sh", "-ec", f"umask 000; {commands}").ends(0)
    made = [lab.path / "made", *lab.path.glob("made/**/*")]
    assert lab.path / "made/fetched/evaluations/0/inner/weights" in made
    assert [str(path) for path in made if path.stat().st_mode & stat.S_IWOTH] == []
