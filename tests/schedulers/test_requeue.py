"""Requeueing with stand-ins, for the failures that the test bed cannot make."""

import pytest

from support.lab import ROOT
from support.stand_ins import stand_ins


@pytest.mark.parametrize(
    ("accounts", "outputs"),
    [
        ("exit 1", ["Leaving", ""]),
        ("echo '41|CANCELLED by 7'", ["", ""]),
        ("echo '41|NODE_FAIL'", ["Submitted"] * 2),
    ],
)
def test_a_job_that_the_controller_has_forgotten(lab, accounts, outputs):
    stand_ins(lab, sbatch="echo '41;cluster'", squeue="true", sacct=accounts)
    for run in "abc":
        lab.hpcrun("submit", f"runs/{run}", "--", ROOT / "slurm" / "job.sbatch").ends(0)
    lab.witness.write_text("")
    assert [lab.hpcrun("requeue", "runs").ends(0).out.split(" ")[0] for _ in outputs] == outputs
    assert lab.notes()["squeue"] == len(outputs)


def test_the_scrontab_line_is_the_crontab_line():
    cron, scron = (
        (ROOT / "slurm" / name).read_text().splitlines()[-1] for name in ("crontab", "scrontab")
    )
    assert cron == scron


@pytest.mark.slow
def test_a_slow_controller_does_not_hold_up_the_run(lab):
    stand_ins(lab, squeue='while [ -e "$LAB/hold" ]; do sleep 0.1; done', scontrol="exit 1")
    lab.raise_flag()
    lab.script("print('RESULT', hpcrun.map(abs, [-1]))")
    assert lab.start(env={"SLURM_JOB_ID": "5"}).ends(0, timeout_s=30).result == "[1]"
    lab.drop_flag()


@pytest.mark.slow
def test_a_limit_that_is_lowered_is_noticed(lab):
    end = '$(($(date +%s) + $([ -e "$LAB/lowered" ] && echo 2 || echo 3600)))'
    stand_ins(
        lab, squeue=f'echo "5|RUNNING|None|N/A|0|{end}|1|/|job.sh|(null)|"', scontrol="exit 1"
    )
    lab.script("hpcrun.map(lambda x: hold(), [1])")
    lab.raise_flag()
    command = lab.start(env={"SLURM_JOB_ID": "5"}).until(lambda: lab.notes()["holding"])
    lab.raise_flag("lowered")
    command.ends(75, timeout_s=60)
    assert lab.status()["reason"] == "walltime"


def test_slurms_word_frees_the_claim_of_a_dead_job_on_another_host(lab):
    stand_ins(lab, squeue='echo "9|NODE_FAIL|None|N/A|0|1|1|/|job.sh|(null)|"')
    lab.script("")
    lab.start().ends(0)
    (lab.path / "run/attempts/000002").write_text('[2, "node7", "another machine", 1, 0.0, "9", 0]')
    assert "Watching" not in lab.resume(env={"HPCRUN_TAKEOVER_SECONDS": "600"}).ends(0).err


@pytest.mark.parametrize(
    ("refusal", "is_given_up"),
    [("QOSMaxSubmitJobPerUserLimit", False), ("AssocMaxSubmitJobLimit", False), ("bad QOS", True)],
)
def test_a_limit_on_queued_jobs_does_not_count_toward_giving_up(lab, refusal, is_given_up):
    sbatch = f'[ ! -e "$LAB/hold" ] || {{ echo "sbatch: error: {refusal}" >&2; exit 1; }}; echo 41'
    stand_ins(lab, sbatch=sbatch, squeue="true", sacct="echo '41|NODE_FAIL'")
    lab.hpcrun("submit", "run", "--", ROOT / "slurm" / "job.sbatch").ends(0)
    lab.raise_flag()
    for _ in range(4):
        lab.hpcrun("requeue", "run").ends(0, 1)
        assert refusal in lab.status()["detail"]
    lab.drop_flag()
    assert lab.hpcrun("requeue", "run").ends(0).out.startswith("Submitted") != is_given_up


def make_errored_run_whose_next_job_is_refused(lab, *flags):
    stand_ins(lab, scontrol="exit 1", scancel="exit 1", srun="exit 1", sinfo="exit 1")
    sbatch = '[ ! -e "$LAB/hold" ] || { echo "sbatch: error: bad QOS" >&2; exit 1; }; echo 41'
    stand_ins(lab, sbatch=sbatch, squeue="true", sacct="echo '41|NODE_FAIL'")
    lab.script("hpcrun.map(int, ['x'])")
    lab.start(*flags).ends(3)
    assert lab.status()["state"] == "errored"
    lab.hpcrun("submit", "run", "--", ROOT / "slurm" / "job.sbatch").ends(0)
    lab.raise_flag()


@pytest.mark.slow
def test_an_errored_run_whose_job_is_refused_is_given_up_only_once(lab):
    make_errored_run_whose_next_job_is_refused(lab)
    options = ("--resume", "ERRORED", "--max-stalls", "2", "--on-end", 'echo told >> "$WITNESS"')
    for exit_code in (1, 0, 0):
        lab.hpcrun("requeue", "run", *options).ends(exit_code)
    assert lab.notes()["told"] == 1


@pytest.mark.slow
def test_the_runs_own_on_end_runs_in_its_working_directory_when_cron_gives_it_up(lab):
    make_errored_run_whose_next_job_is_refused(lab, "--on-end", "echo $HPCRUN_STATE >> ended")
    (lab.path / "home").mkdir()
    for exit_code in (1, 0):
        line = "requeue", "../run", "--resume", "ERRORED", "--max-stalls", "2"
        lab.hpcrun(*line, cwd=lab.path / "home").ends(exit_code)
    assert (lab.path / "ended").read_text().split() == ["errored", "suspended"]
