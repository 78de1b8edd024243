"""Real time limits, from the real scheduler."""

import pytest

from support.cluster import await_end, copy_job_script, sbatch
from support.lab import Lab
from support.unattended import EVOLVE

pytestmark = [pytest.mark.slurm, pytest.mark.usefixtures("testbed")]


def test_the_job_script_is_suspended_and_a_second_submission_finishes(tmp_path):
    ways = {
        "signal": ["USR1@300", "USR1@30"],
        "silent": ["#SBATCH --signal=B:USR1@300\n", "", "exec hpcrun", "hpcrun"],
    }
    labs, jobs = {}, {}
    for way, edits in ways.items():  # side by side, since each takes a minute
        (tmp_path / way).mkdir()
        lab = labs[way] = Lab(tmp_path / way)
        lab.script(EVOLVE, "evolve.py")
        copy_job_script(
            lab, "4:00:00", "1", "task=8", "task=2", "AUTO --requeue", "AUTO --seed 7", *edits
        )
        lab.raise_flag("slow")
        jobs[way] = sbatch(lab, "job.sbatch")
    for way, lab in labs.items():
        await_end(jobs[way])
        status = lab.status("runs/a")
        assert (status["state"], status["reason"]) == ("suspended", "walltime")
        assert ("SIGUSR1" in (lab.path / f"slurm-{jobs[way]}.out").read_text()) == (way == "signal")
        lab.drop_flag("slow")
        await_end(second := sbatch(lab, "job.sbatch"))
        assert (
            f"RESULT {lab.unbroken(script='evolve.py')}"
            in (lab.path / f"slurm-{second}.out").read_text()
        )
        assert len(lab.notes()) == 200
        assert len(lab.lines()) <= 200 + status["attempts"][0]["cut"]
        lab.close()
