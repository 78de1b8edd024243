"""Each trainer on the page, unchanged under `--adopt`, ends as it does under plain Python."""

import re
import signal
import sys

import hpcrun
import pytest

from support.lab import ROOT
from support.training import require, until_checkpoints

TRAINERS = ROOT / "examples" / "gallery" / "trainers"
ROW = r"^\| `(\w+)` \| ([\d.]+) \| \[(\w+\.py)\]"
ROWS = re.findall(ROW, (ROOT / "docs" / "reference" / "gallery.md").read_text(), re.MULTILINE)


def test_the_page_has_every_trainer_with_the_version_that_is_installed_for_it():
    assert sorted(row[2] for row in ROWS) == sorted(path.name for path in TRAINERS.glob("*.py"))
    for package, version, _ in ROWS:
        assert f" {package}=={version} " in (ROOT / "Makefile").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("package", "version", "name"), ROWS)
def test_after_a_stop_and_a_kill_it_ends_bit_identical(lab, package, version, name):
    require(package)
    lab.env |= {"JAX_PLATFORMS": "cpu", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    (lab.path / "plain").mkdir()
    expected = lab.shell(sys.executable, TRAINERS / name, cwd=lab.path / "plain").ends(0).result

    def start():
        flags = ["--adopt", "--resume", "AUTO", "--checkpoint-every", "0.5s"]
        return lab.start(*flags, script=TRAINERS / name)

    until_checkpoints(lab, start(), 2).signal(signal.SIGTERM, everyone=True).ends(75)
    stopped_at = hpcrun.open_run(lab.path / "run").checkpoint()["step"]
    until_checkpoints(lab, start(), 3).signal(signal.SIGKILL).ends(-9)
    assert hpcrun.open_run(lab.path / "run").checkpoint()["step"] > stopped_at
    assert start().ends(0).result == expected
    status = lab.status()
    assert (status["warnings"], "loss" in str(status["curve"])) == ([], True)
    lab.hpcrun("verify", "run").ends(0)
    assert not list(lab.path.glob("run/checkpoints/.*"))


@pytest.mark.slow
def test_our_saves_do_not_take_the_place_of_hugging_faces_best_model(lab):
    require("transformers")
    lab.env |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    script = (TRAINERS / "transformers_trainer.py").read_text().replace("0.04", "0")
    best = 'save_strategy="best", load_best_model_at_end=True, metric_for_best_model="loss"'
    (lab.path / "script.py").write_text(script.replace('save_strategy="no"', best))
    expected = lab.shell(sys.executable, "script.py").ends(0).result
    assert lab.start("--adopt", "--checkpoint-every", "0.001s").ends(0).result == expected
