"""Solvers, and nodes that fail them, on the test bed."""

import shutil

import pytest

from support.cluster import await_end, sbatch, slurm
from support.lab import ROOT, until
from support.mpi import ON_LOOPBACK
from support.stand_ins import stand_ins

pytestmark = [pytest.mark.slurm, pytest.mark.usefixtures("testbed")]


@pytest.mark.skipif(not shutil.which("lmp"), reason="needs LAMMPS: lammps")
def test_lammps_crosses_three_allocations_by_its_recipe(lab):
    recipe = ROOT / "examples" / "solvers" / "lammps"
    shutil.copytree(recipe, lab.path, dirs_exist_ok=True)
    shutil.copytree(recipe, lab.path / "unbroken")
    lab.env |= ON_LOOPBACK
    # The first two jobs wait before their steps, until they have been told to stop.
    (lab.path / "wait.sh").write_text(
        'echo began >> "$WITNESS"\n'
        'while [ "$HPCRUN_EVAL_TRY" -lt 3 ] && [ ! -e STOP ]; do sleep 0.1; done\n'
    )
    lab.edit("run ${steps}", "shell sh wait.sh\nrun ${steps}", "run.in")
    job = sbatch(lab, "--time=20", "job.sbatch")
    for number in (1, 2):
        until(lambda n=number: lab.notes()["began"] == n, "LAMMPS to begin", 240, 0.1)
        slurm("scancel", "--batch", "--signal=USR1", job)
    await_end(job)
    attempts = lab.attempts("runs/a")
    assert [attempt.progressed for attempt in attempts[:2]] == [True, True]
    assert lab.notes()["began"] == 3
    assert lab.status("runs/a")["warnings"] == []
    lab.shell("lmp", "-in", "first.in", cwd=lab.path / "unbroken").ends(0)
    resumed, unbroken = (
        float((lab.path / name).read_text().removeprefix("energy="))
        for name in ("DONE", "unbroken/DONE")
    )
    assert resumed == pytest.approx(unbroken, rel=1e-10)


def test_a_node_on_which_all_fails_is_left_out_and_costs_no_retry(lab):
    bad = slurm("sinfo", "-h", "-N", "-p", "main", "-o", "%N").split()[1]
    (lab.path / "solve.sh").write_text(f'[ "$SLURMD_NODENAME" != {bad} ] || exit 1\nsleep 1\n')
    sweep = "--grid n=1,2,3,4,5,6 --ranks 1 --memory-per-eval 100M -- sh solve.sh {n}"
    line = f"exec hpcrun sweep --dir run {sweep}"
    stand_ins(lab, srun=f'echo "$@" >> "$LAB/steps"; exec {shutil.which("srun")} "$@"')
    await_end(sbatch(lab, "-N2", "--ntasks-per-node=1", "--mem=500M", "--time=20", "--wrap", line))
    rows = lab.results()
    assert [(row["state"], row["host"] != bad) for row in rows] == [("finished", True)] * 6
    assert "--mem=100M" in (lab.path / "steps").read_text()
    assert f"The node {bad} was left out" in lab.status()["warnings"][0]
