"""What differs between sites and versions, on the test bed."""

import json
import os
import re
import shlex
import sys
import time
from pathlib import Path

import pytest
from hpcrun import schedulers
from hpcrun.schedulers.slurm import description
from hpcrun.schedulers.slurm.queue import SqueueLine

from support.cluster import await_end, copy_job_script, sbatch, slurm, version
from support.lab import ROOT, until
from support.scripts import edited
from support.slurm_requests import WAYS, record
from support.stand_ins import stand_ins
from support.unattended import await_attempt, await_work, finish, jobs_of, kill_attempt, prepare

pytestmark = [pytest.mark.slurm, pytest.mark.usefixtures("testbed")]

SHOWN = re.compile(
    r"Num|CPUs/|Min|Tres|\w+PerTres|Ntasks|OverS|Excl|Features|JobName|TimeLimit|Partition|ArrayTaskId|Std|WorkDir"
)
SAVE_FACTS = """
    import json
    job = os.environ["SLURM_JOB_ID"]
    shown = subprocess.run(["scontrol", "show", "job", job], capture_output=True, text=True).stdout
    variables = {name: value for name, value in os.environ.items() if name.startswith("SLURM_")}
    note(json.dumps({"shown": shown, "variables": variables, "args": sys.argv[1:]}))
    os.kill(os.getpid(), signal.SIGKILL) if not flag("again") else None
"""


def squeue(lab, *selection):
    columns = ",".join(f"{name}:0|" for name in SqueueLine._fields)
    listed = slurm(
        "squeue", "-h", "-r", *selection, "-O", columns, env=lab.env | {"SLURM_TIME_FORMAT": "%s"}
    )
    return listed.replace(str(lab.path), "/work")


def as_shown(facts):
    fields, job = (
        description.parse(facts["shown"].replace("365-00:00:00", "UNLIMITED")),
        facts["variables"]["SLURM_JOB_ID"],
    )
    shown = {
        name: value for name, value in fields.items() if SHOWN.match(name) and name != "ExcNodeList"
    }
    return shown | {
        name: re.sub(rf"\b{job}(?!\d)", "ID", value)
        for name, value in shown.items()
        if name.startswith("Std")
    }


@pytest.mark.parametrize("way", WAYS)
def test_a_killed_job_is_submitted_again_as_it_was(lab, way):
    in_script, on_line, args = WAYS[way]
    if os.environ.get("WITHOUT_SACCT"):  # as on a site that keeps no accounts
        stand_ins(lab, sacct="exit 1", witness=os.devnull)
    lab.script(SAVE_FACTS)
    start = 'exec hpcrun start script.py --dir run --workers 1 --resume AUTO -- "$@"'
    script = f"#!/bin/bash\n#SBATCH {in_script}\n{start}\n"
    (lab.path / "job.sh").write_text(script)
    await_end(sbatch(lab, *shlex.split(on_line), "job.sh", *shlex.split(args)))
    lab.raise_flag("again")
    again = lab.hpcrun("requeue", "run").ends(0)
    await_end(again.out.split()[2])
    first, second = map(json.loads, lab.lines())
    assert (as_shown(second), second["args"], again.err) == (as_shown(first), shlex.split(args), "")
    del first["args"]
    first["variables"] = {
        name: one for name, one in first["variables"].items() if not name.endswith(("CONF", "HOST"))
    }
    first["options"] = json.loads((lab.path / "run/slurm/submission.json").read_text())["options"]
    record(
        version(),
        way,
        json.loads(json.dumps(first | {"script": script}).replace(str(lab.path), "/work")),
    )


def test_a_job_that_would_ask_for_more_does_not_run_and_another_difference_is_reported(lab):
    prepare(lab)
    kill_attempt(lab, sbatch(lab, "job.sbatch"))
    path = lab.path / "runs/a/slurm/submission.json"
    saved = json.loads(path.read_text())
    path.write_text(json.dumps(saved | {"options": [*saved["options"], "--exclusive"]}))
    assert "Exclusive is node, and was none" in lab.hpcrun("requeue", "runs").ends(1).err
    status = lab.status("runs/a")
    assert (
        status["reason"],
        len(status["attempts"]),
        lab.hpcrun("requeue", "runs").ends(0).out,
    ) == (
        "not_submitted",
        1,
        "",
    )
    path.write_text(json.dumps(saved | {"options": [*saved["options"], "--time=9"]}))
    again = lab.hpcrun("requeue", "runs", "--force").ends(0)
    assert "TimeLimit is 00:09:00, and was 04:00:00" in again.err
    finish(lab, again.out.split()[2])


def test_a_job_that_is_preempted_by_cancelling_requeues_itself_unless_a_person_cancelled_it(
    lab, preempting
):
    prepare(lab)
    copy_job_script(lab, "task=8", "task=1", "runs/a", "runs/b", name="other.sbatch")
    job, other = (sbatch(lab, "-p", "cancel", name) for name in ("job.sbatch", "other.sbatch"))
    await_attempt(lab, 1, "runs/b")
    await_work(lab)
    sbatch(lab, "-p", "high", "--exclusive", "--wrap", "true")

    def is_in_grace():
        preempted, now = (
            slurm(
                "squeue",
                "-h",
                "-j",
                other,
                "-O",
                "PreemptTime",
                env=lab.env | {"SLURM_TIME_FORMAT": "%s"},
            ),
            time.time(),
        )
        return preempted.isdecimal() and now > int(preempted) + 1.5

    until(is_in_grace, "the grace time", pause_s=0.2)
    slurm("scancel", other)
    await_attempt(lab, 2)
    assert finish(lab, job) == ["preempted", None]
    assert (slurm("squeue", "-h", "-j", other), len(lab.status("runs/b")["attempts"])) == ("", 1)


def test_a_heterogeneous_job_knows_its_end_and_requeues_itself(lab):
    prepare(lab, "--open-mode=append\n", "--open-mode=append\n#SBATCH hetjob\n#SBATCH -c 1\n")
    job = sbatch(lab, "job.sbatch")
    await_work(lab)
    record(version(), "squeue", {"job": job, "output": squeue(lab, "-j", job)})
    slurm("scancel", "--batch", "--signal=USR1", f"{job}+0")
    await_attempt(lab, 2)
    assert finish(lab, job) == ["walltime", None]


def test_a_warning_whose_lead_is_most_of_the_limit_does_not_end_the_job(lab):
    prepare(lab, "USR1@20", "USR1@300")
    job = sbatch(lab, "--time=4", "job.sbatch")
    await_work(lab)
    until(
        lambda: "so work goes on" in (lab.path / f"slurm-{job}.out").read_text(),
        "the warning",
        pause_s=0.5,
    )
    await_work(lab)
    assert finish(lab, job) == [None]


def test_a_directory_named_after_the_time_stops_at_the_first_repeat(lab):
    prepare(lab, "runs/a", "runs/$(date +%s%N)/run", "--requeue\n", "--requeue --walltime 3s\n")
    await_end(job := sbatch(lab, "job.sbatch"))
    assert "stays the same" in (lab.path / f"slurm-{job}.out").read_text()
    assert len(list(lab.path.glob("runs/*"))) == 1


def test_requeue_with_sbatch_submits_one_successor(lab):
    prepare(lab, "--requeue\n", "--requeue-with 'sbatch job.sbatch' --walltime 6s\n")
    sbatch(lab, "job.sbatch")
    await_attempt(lab, 2)
    assert lab.hpcrun("requeue", "runs").ends(0).out == ""
    lab.drop_flag("slow")
    until(lambda: lab.status("runs/a")["state"] == "complete", "the last job", pause_s=1)
    await_end(",".join(jobs_of(lab)))
    assert sorted(attempt["job"] for attempt in lab.status("runs/a")["attempts"]) == jobs_of(lab)


@pytest.mark.parametrize("gpus", ["--gpus-per-task=1", "--gres=gpu:2"])
def test_each_nodes_engine_worker_gets_all_of_its_cpus_and_gpus(lab, gpus):
    program = 'echo "$SLURM_CPUS_ON_NODE $CUDA_VISIBLE_DEVICES" >> $WITNESS'
    lab.script(f"""
        from hpcrun import schedulers
        command, environment = schedulers.find_launcher().launch_on_each_node(["sh", "-c", {program!r}])
        subprocess.run(command, env=environment, check=True)
    """)
    await_end(sbatch(lab, "-N2", "--ntasks-per-node=2", "-c2", gpus, "--wrap", "python script.py"))
    assert [(line.split()[0], line.count(",")) for line in lab.lines()] == [("4", 1)] * 2


def test_ranks_get_gpus_of_their_own(lab):
    (lab.path / "rank").write_text(
        "echo $CUDA_VISIBLE_DEVICES >> $WITNESS; until [ $(wc -l < $WITNESS) = 2 ]; do sleep 0.1; done"
    )
    sweep = (
        "hpcrun sweep --dir run --grid n=1,2 --ranks 1 --gpus-per-eval 1 --timeout 60s -- sh rank"
    )
    await_end(sbatch(lab, "-N1", "-n2", "--gres=gpu:2", "--wrap", sweep))
    assert (lab.counts(), [len(line) for line in lab.notes()]) == ({"finished": 2}, [1, 1])


if os.environ.get("SLURM_TESTBED_ACCOUNTING"):  # CI has no database, and allows no skips

    def test_accounting_tells_how_forgotten_jobs_ended(lab):
        jobs = {
            "cancelled": sbatch(lab, "--wrap", "sleep 100"),
            "failed": sbatch(lab, "--wrap", "false"),
        }
        jobs |= {
            "array": sbatch(lab, "-H", "-a", "1-3", "--wrap", "true"),
            "parts": sbatch(lab, "-c1", ":", "-c1", "--wrap", "true"),
        }
        slurm("scancel", jobs["cancelled"], jobs["array"])
        jobs["array"] += "_2"
        queue = lambda: schedulers.find_queue_manager(lab.env).queue()  # noqa: E731
        until(
            lambda: all(queue().ending_of_forgotten(id) for id in jobs.values()),
            "the accounts",
            pause_s=1,
        )
        endings = {name: queue().ending_of_forgotten(id).name for name, id in jobs.items()}
        assert endings == {
            "cancelled": "CANCELLED",
            "failed": "ENDED",
            "array": "CANCELLED",
            "parts": "ENDED",
        }
        said = {
            id: [
                slurm("sacct", "-nXP", "-j", id.partition("_")[0], "-o", "JobID,State"),
                endings[name],
            ]
            for name, id in jobs.items()
        }
        record(version(), "sacct", said)

    def test_scrontab_submits_a_killed_job_again(lab):
        prepare(lab)
        kill_attempt(lab, first := sbatch(lab, "job.sbatch"))
        table = edited(
            (ROOT / "slurm" / "scrontab").read_text(),
            "*/4",
            "*",
            "hpcrun-requeue.log",
            f"{lab.path}/log",
        )
        table = edited(
            table, "$HOME/venv/bin", str(Path(sys.executable).parent), "$HOME", str(lab.path)
        )
        slurm("scrontab", "-", input=table)
        try:
            await_attempt(lab, 2)
            listed = squeue(lab, "-n", Path(sys.executable).with_name("hpcrun")).splitlines()[-1]
        finally:
            slurm("scrontab", "-r")
        listed = listed.replace(str(Path(sys.executable).parent), "/venv/bin")
        record(version(), "scrontab", {"job": listed.split("|")[0], "output": listed})
        (second,) = set(jobs_of(lab)) - {first}
        finish(lab, second)
