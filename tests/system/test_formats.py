"""Runs written by released formats must open whole, and resume, for ever.

Each folder in formats/ was made from formats/everything.py as it then was, and is never made again:

    sh -c 'FIRST_ATTEMPT=$$ exec hpcrun start everything.py --dir run --remote mirror --workers 1 --stop-rule "loss>8"'

Its `ranks` was made from formats/ranks.py, by `FIRST_ATTEMPT=1 hpcrun start ranks.py --dir ranks --script-ranks 2`.
Its `joined` was made from formats/joined.py, by two processes with `HOLD=1` and `--seed 7 --join --workers 1`,
and a SIGTERM for each.

`results.jsonl` is what `hpcrun results` printed then, and `answer` what an unbroken run with that seed did.
"""

import json
import shutil

import pytest
from hpcrun.store.layout import FORMAT

from support.lab import ROOT


@pytest.mark.parametrize(
    "fixture", sorted(ROOT.glob("tests/formats/*/answer")), ids=lambda path: path.parent.name
)
@pytest.mark.parametrize(("copy", "flags"), [("run", []), ("run", ["--from-top"]), ("mirror", [])])
def test_an_old_run_opens_and_resumes(lab, fixture, copy, flags):
    shutil.copytree(fixture.parent / copy, lab.path / copy)
    then = [
        json.loads(line) for line in (fixture.parent / "results.jsonl").read_text().splitlines()
    ]
    for old in then:
        old.pop("directory", None)  # which follows the run to wherever it is
    assert [
        {key: row[key] for key in old} for row, old in zip(lab.results(copy), then, strict=True)
    ] == then
    assert {row["state"] for row in then} == {
        "finished",
        "early_stopped",
        "errored",
        "paused",
        "pending",
    }
    lab.hpcrun("verify", copy).ends(0)

    remote = "mirror" if copy == "mirror" else ""
    flags = (
        [*flags, "--ignore", "process"] if fixture.parent.name != "1" else flags
    )  # which needs stored outlines
    assert (
        lab.resume("--remote", remote, "--resume", "ERRORED", *flags).ends(0).result
        == fixture.read_text().strip()
    )
    assert json.loads((lab.path / "run" / "run.json").read_text())["hpcrun_format"] == FORMAT
    assert not [text for text in lab.status()["warnings"] if "on trust" in text]
    assert lab.status()["attempts"][-1]["finished"] == 3


def test_a_new_run_gives_the_answer_that_format_1_gave_for_its_seed(lab):
    old = ROOT / "tests" / "formats" / "1"
    shutil.copytree(old / "run", lab.path / "old")
    seed, script = lab.status("old")["seed"], old / "run" / "script" / "everything.py"
    assert (
        lab.unbroken("--seed", seed, "--stop-rule", "loss>8", script=script)
        == (old / "answer").read_text().strip()
    )


@pytest.mark.parametrize(
    "fixture", sorted(ROOT.glob("tests/formats/*/ranks")), ids=lambda path: path.parent.name
)
def test_old_ranks_go_on_from_their_checkpoint(lab, fixture):
    shutil.copytree(fixture, lab.path / "run")
    resumed = lab.resume().ends(0)
    assert sorted(resumed.out.splitlines()) == [f"{rank} [1, 1, 0] 9000" for rank in (0, 1)]
    assert "other values" not in resumed.err


@pytest.mark.parametrize(
    "fixture", sorted(ROOT.glob("tests/formats/*/joined")), ids=lambda path: path.parent.name
)
def test_an_old_run_of_two_jobs_opens_and_resumes(lab, fixture):
    shutil.copytree(fixture, lab.path / "run")
    assert [(job["state"], job["finished"]) for job in lab.status()["jobs"]] == [
        ("signal", 4),
        ("signal", 0),
    ]
    assert lab.resume().ends(0).result == lab.unbroken(script=fixture / "script" / "joined.py")
