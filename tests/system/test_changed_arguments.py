"""`hpcrun run` with another command than in the attempt before."""

import shutil

import pytest

from support.solver import starts, write_programs


def run(lab, *words):
    return lab.hpcrun("run", "--dir", "run", "--resume", "AUTO", *words)


def begin(lab, *words):
    write_programs(lab.path, "md", "other")
    lab.raise_flag()
    lab.interrupt(run(lab, *words))


@pytest.mark.slow
def test_an_unfinished_run_goes_on_in_its_folder_and_a_complete_one_is_refused(lab):
    begin(lab, "--", "./md", "8")
    lab.interrupt(second := run(lab, "--", "./md", "16"), holding=2)
    assert "Warning: The arguments changed: `8` is now `16`." in second.err
    lab.drop_flag()
    lab.resume("--", "./md", "4").ends(0)
    assert "Warning" not in run(lab, "--", "./md", "4").ends(0).err
    assert len(lab.status()["warnings"]) == 2

    assert "It is complete" in run(lab, "--", "./md", "8").ends(2).err
    assert "It is complete" in lab.resume("--", "./md", "8").ends(4).err
    assert starts(lab) == ["8 after ", "16 after 8", "4 after 16"]

    anew = lab.resume("--on-divergence", "recompute", "--", "./md", "2").ends(0)
    assert "evaluations/0 is kept, but not used" in anew.err
    assert starts(lab)[-1] == "2 after "
    assert (lab.path / "run/evaluations/0/state").read_text() == "16\n"


@pytest.mark.slow
def test_another_program_is_refused_until_the_user_vouches_for_it(lab):
    begin(lab, "--", "env", "A=1", "./md", "8")
    lab.drop_flag()
    assert "--ignore program" in run(lab, "--", "env", "A=1", "./other", "8").ends(2).err
    assert (
        "was `./md`, and would be `./other`"
        in lab.resume("--", "env", "A=1", "./other", "8").ends(4).err
    )
    assert starts(lab) == ["8 after "]
    run(lab, "--ignore", "program", "--", "env", "A=1", "./other", "9").ends(0)
    assert starts(lab) == ["8 after ", "9 after 8"]


@pytest.mark.slow
def test_a_refused_program_does_not_get_in_by_a_kill_before_its_refusal(lab):
    begin(lab, "--", "./md", "8")
    lab.drop_flag()
    lab.resume("--", "./other", "8").ends(4)
    journal = lab.path / "run/journal/000002.log"
    records = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join(record for record in records if '"Ended"' not in record))
    (lab.path / "run/summary").unlink(missing_ok=True)
    assert "would be `./other`" in lab.resume().ends(4).err
    assert starts(lab) == ["8 after "]


@pytest.mark.slow
def test_a_run_that_has_errored_goes_on_from_its_mirror_with_other_arguments(lab):
    mirror = ["--remote", lab.path / "mirror"]
    begin(lab, *mirror, "--", "./md", "8")
    lab.drop_flag()
    run(lab, "--", "./md", "busy").ends(3)
    shutil.rmtree(lab.path / "run")
    assert (
        "`busy` is now `free`"
        in run(lab, *mirror, "--errored", "resume", "--", "./md", "free").ends(0).err
    )
    assert starts(lab) == ["8 after ", "busy after 8", "free after 8"]
