"""MPI programs on the test bed's two nodes."""

import pytest

from support.cluster import await_end, copy_job_script, sbatch, slurm
from support.lab import until
from support.mpi import heat_after, needs_mpi, prepare_campaign, starts

pytestmark = [pytest.mark.slurm, pytest.mark.usefixtures("testbed")]


def in_job(lab, line, *resources):
    """Returns the job's output, which ends with the steps that are left."""
    job = sbatch(
        lab, *resources, "--wrap", f"{line}; echo STEPS $(squeue -h -s -j $SLURM_JOB_ID -o %j)"
    )
    await_end(job)
    return (lab.path / f"slurm-{job}.out").read_text()


@needs_mpi
def test_a_campaign_of_mixed_sizes_crosses_three_allocations(lab):
    prepare_campaign(lab)
    (lab.path / "rows.txt").write_text(
        "ranks rate steps pause_ms\n6 0.3 150 200\n1 0.1 100 200\n2 0.2 100 200\n"
    )
    copy_job_script(lab, "per-node=32", "per-node=4", source="campaign.sbatch")
    job = sbatch(lab, "job.sbatch")
    for attempt in (1, 2):
        until(
            lambda: starts(lab, "runs/a") >= 2 * attempt, "two programs to start", 240, pause_s=0.2
        )
        slurm("scancel", "--batch", "--signal=USR1", job)
    await_end(job)
    results = [row["result"] for row in lab.results("runs/a")]
    expected = [(heat_after(0.3, 150), 6), (heat_after(0.1, 100), 1), (heat_after(0.2, 100), 2)]
    assert [(one["heat"], one["size"]) for one in results] == expected
    status = lab.status("runs/a")
    assert (results[0]["first_step"] > 0, len(status["attempts"]), status["warnings"]) == (
        True,
        3,
        [],
    )


def test_ranks_are_packed_onto_both_nodes_and_no_step_waits_for_memory(lab):
    (lab.path / "rank").write_text(
        "echo $SLURMD_NODENAME >> $WITNESS; until [ $(wc -l < $WITNESS) = 8 ]; do sleep 0.1; done"
    )
    line = "hpcrun sweep --dir run --grid n=5,2,1 --ranks {n} --timeout 60s -- sh rank"
    in_job(lab, line, "-N2", "--ntasks-per-node=4", "--mem=1000")
    assert (lab.counts(), list(lab.notes().values())) == ({"finished": 3}, [4, 4])


@pytest.mark.parametrize(
    "wrapper", [[], ["sh", "-c", '"$@"; true', "sh"], ["sh", "-c", '"$@" > log 2>&1; true', "sh"]]
)
def test_the_ranks_of_the_users_own_srun_get_time_to_save(lab, wrapper):
    rank = 'trap "sleep 0.3; touch $0/saved-$SLURM_PROCID; exit" TERM; while :; do sleep 0.1; done'
    lab.script(
        f"hpcrun.map(hpcrun.Command({[*wrapper, 'srun', '-n2', 'sh', '-c', rank, '{eval.dir}']}), [{{}}])"
    )
    output = in_job(lab, "hpcrun start script.py --dir run --walltime 20s --margin 4s", "-N2")
    assert sorted(path.name for path in lab.path.glob("run/evaluations/0/*")) == [
        "saved-0",
        "saved-1",
    ]
    assert ("Warning: The job has" in output, output.splitlines()[-1]) == (False, "STEPS batch")


@pytest.mark.parametrize(
    ("flags", "first"), [("--timeout 8s", "errored"), ("--stop-rule 'x>9'", "early_stopped")]
)
def test_a_time_out_or_an_early_stop_ends_the_step(lab, flags, first):
    program = "srun --exact -n2 sh -c 'echo x=$0; sleep $0' {t}"
    output = in_job(
        lab, f"hpcrun sweep --dir run --grid t=100,1 --workers 1 {flags} -- {program}", "-N2"
    )
    assert ([row["state"] for row in lab.results()], output.splitlines()[-1]) == (
        [first, "finished"],
        "STEPS batch",
    )


def test_nodes_that_will_not_be_used_get_a_warning(lab):
    assert "The job has 2 nodes" in in_job(lab, "hpcrun sweep --dir run --grid x=1 -- true", "-N2")
