"""The requeue policy, and stand-ins for the failures that the test bed cannot make."""

import pytest

from hpcrun.model.state import AttemptSummary
from hpcrun.requeue.policy import Fate, Limits, Tries, count_tries, decide
from hpcrun.requeue.tickets import Ticket

from lab import ROOT


@pytest.mark.parametrize(
    ("state", "reason", "fate", "plain", "with_errored", "forced"),
    [
        ("suspended", "walltime", Fate.ENDED, True, True, True),
        ("crashed", None, Fate.ENDED, True, True, True),
        ("errored", None, Fate.ENDED, False, True, True),
        *((state, None, Fate.ENDED, False, False, True) for state in ("complete", "failed", "diverged")),
        *(("suspended", reason, Fate.ENDED, False, False, True) for reason in ("user", "cancelled", "skipped")),
        *(("crashed", None, fate, False, False, True) for fate in (Fate.CANCELLED, Fate.VANISHED)),
        *(("crashed", None, fate, False, False, False) for fate in (Fate.ACTIVE, Fate.SUBMITTING, Fate.UNKNOWN)),
        ("running", None, Fate.ENDED, False, False, False),
    ],
)
def test_decisions(state, reason, fate, plain, with_errored, forced):
    flags = [(False, False), (True, False), (False, True)]
    decisions = [decide(state, reason, fate, Tries(1, 1), Limits(3, 9), *each) for each in flags]
    assert [decision.action == "submit" for decision in decisions] == [plain, with_errored, forced]


def test_tries_count_from_the_last_person_and_stalls_from_the_last_progress():
    attempts = [AttemptSummary(1), AttemptSummary(2), AttemptSummary(3, ticket=1, automatic=True, progressed=True)]
    tickets = [Ticket(1, "", 0, 2), Ticket(2, "", 0, 3), Ticket(3, "", 0, 3, undelivered=True), Ticket(4, "", 0, 3)]
    assert count_tries(attempts, tickets) == Tries(total=4, stalled=2)
    assert count_tries(attempts, [*tickets, Ticket(5, "", 0, 3, by_person=True)]) == Tries(1, 1)
    assert decide("crashed", None, Fate.ENDED, Tries(9, 0), Limits(3, 9), False, False).action == "give up"


def stand_ins(lab, witness="$WITNESS", **programs):
    (lab.path / "bin").mkdir(exist_ok=True)
    for name, body in programs.items():
        (lab.path / "bin" / name).write_text(f"#!/bin/sh\necho {name} >> {witness}\n{body}\n")
        (lab.path / "bin" / name).chmod(0o755)
    lab.env["PATH"] = f"{lab.path}/bin:{lab.env['PATH']}"


@pytest.mark.parametrize(
    ("accounts", "outputs"),
    [("exit 1", ["Leaving", ""]), ("echo '41|CANCELLED by 7'", ["", ""]), ("echo '41|NODE_FAIL'", ["Submitted"] * 2)],
)
def test_a_job_that_the_controller_has_forgotten(lab, accounts, outputs):
    stand_ins(lab, sbatch="echo '41;cluster'", squeue="true", sacct=accounts)
    for run in "abc":
        lab.hpcrun("submit", f"runs/{run}", "--", ROOT / "slurm" / "job.sbatch").ends(0)
    lab.witness.write_text("")
    assert [lab.hpcrun("requeue", "runs").ends(0).out.split(" ")[0] for _ in outputs] == outputs
    assert lab.notes()["squeue"] == len(outputs)


def test_the_scrontab_line_is_the_crontab_line():
    cron, scron = ((ROOT / "slurm" / name).read_text().splitlines()[-1] for name in ("crontab", "scrontab"))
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
    stand_ins(lab, squeue=f'echo "5|RUNNING|None|N/A|0|{end}|1|/|job.sh|(null)|"', scontrol="exit 1")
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
